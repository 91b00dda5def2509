from functools import partial

import pytest

import torch_tropical as tt
from benchmarks import convolutions, report, sparse
from benchmarks.convolutions import WindowCase
from benchmarks.sparse import SparseCase

CASES = {
    "depthwise": ("conv2d", partial(convolutions.measure, WindowCase((2, 3, 9, 9), 3, stride=2))),
    "filters": ("conv2d", partial(convolutions.measure, WindowCase((2, 3, 9, 9), 3, 4))),
    "sparse": ("csr_matmul", partial(sparse.measure, SparseCase((50, 4, 3), sparse.POWER_LAW))),
    "log": ("csr_matmul", partial(sparse.measure, SparseCase((50, 4, 3), semiring="log"))),
}


@pytest.mark.parametrize(("name", "measure"), CASES.values(), ids=CASES)
def test_a_case_is_checked_and_then_timed(monkeypatch, few_repeats, name, measure):
    assert "gradient" in report.describe(measure("cpu"))
    right = getattr(tt, name)
    monkeypatch.setattr(tt, name, lambda *arguments, **options: right(*arguments, **options) + 1)
    with pytest.raises(AssertionError, match=r"not (close|equal)"):
        measure("cpu")


def test_a_power_law_spreads_the_same_entries():
    lengths = SparseCase((10**4, 16, 1), sparse.POWER_LAW).lengths()
    assert (lengths.sum(), lengths.max()) == (160_000, 10**4)
    assert lengths.median() < 4
