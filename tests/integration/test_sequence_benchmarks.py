from functools import partial

import pytest

import torch_tropical as tt
from benchmarks import alignment, sequence_sums, viterbi
from benchmarks.contenders import OURS
from benchmarks.sequence_case import SequenceCase

SHAPE = 1, 30, 24
CASES = {
    "dense": ("viterbi", partial(viterbi.measure, SequenceCase((2, 5, 3), "by batch and time"))),
    "band": ("viterbi", partial(viterbi.measure_band, SHAPE)),
    "k best": ("path_score", partial(viterbi.measure_k_best, SequenceCase(SHAPE), 3)),
    "partition": ("log_partition", partial(sequence_sums.partition, SHAPE)),
    "loss": ("marginals", partial(sequence_sums.loss_on_marginals, SHAPE)),
    "ctc": ("log_partition", partial(sequence_sums.ctc, (2, 30, 5))),
    "posteriors": ("marginals", partial(sequence_sums.posteriors, SHAPE)),
    "forced": ("forced_align", partial(alignment.forced, (1, 30, 5))),
    "monotonic": ("monotonic_align", partial(alignment.monotonic, SHAPE)),
}


pytestmark = pytest.mark.usefixtures("few_repeats")


@pytest.mark.parametrize(("name", "measure"), CASES.values(), ids=CASES)
def test_a_case_is_checked_and_then_timed(monkeypatch, name, measure):
    assert all(times[OURS] > 0 for times in measure("cpu")["milliseconds"].values())
    right = getattr(tt, name)
    monkeypatch.setattr(tt, name, lambda x, *rest, **options: right(-x, *rest, **options))
    with pytest.raises(AssertionError, match=r"wrong result|disagree"):
        measure("cpu")


def test_the_crf_is_timed_beside_its_peers():
    times = sequence_sums.crf(SHAPE, "cpu")["milliseconds"][sequence_sums.BOTH]
    assert {OURS, "loop of real products"} <= set(times)
