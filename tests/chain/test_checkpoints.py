"""The CPU's plain gradients through a narrow band: csrc/chain/cpu/checkpoints.h."""

import math
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_tropical as tt
from benchmarks.memory import peak_bytes
from tests.chain.test_log_partition import with_gradients
from tests.support.alignments import ctc_likelihood
from tests.support.code_paths import OPS, forcing
from tests.support.sequences import textbook_sum
from tests.support.transitions import make_patterned, on_dense, on_form
from torch_tropical._chain import totals
from torch_tropical._chain.sequences import checked_batch


def every(steps):
    return mock.patch.object(totals, "checkpoint_interval", return_value=steps)


def log_partition(emissions, transitions, initial, final, lengths):
    return tt.log_partition(emissions, transitions, initial=initial, final=final, lengths=lengths)


@settings(max_examples=60)
@given(
    shape=st.tuples(st.integers(1, 4), st.integers(2, 13), st.integers(1, 40)),
    interval=st.integers(1, 13),
    form=st.sampled_from(["stay_or_advance", "skipping", "band", "falling", "off_diagonal"]),
    sharing=st.sampled_from(["shared", "by_batch"]),
    kind=st.sampled_from(["normal", "forbidden"]),
    dtype=st.sampled_from([torch.float64, torch.float32, torch.bfloat16]),
)
def test_any_interval_gives_the_gradients_of_the_dense_matrix(
    shape, interval, form, sharing, kind, dtype
):
    *scores, lengths = make_patterned(shape, form, sharing, kind, dtype).values()
    if interval % 2:
        scores[0] = scores[0].transpose(0, 1).contiguous().transpose(0, 1)
    expected = with_gradients(
        on_dense(textbook_sum, form), [*(x.double() for x in scores), lengths]
    )
    tolerance = dict.fromkeys(["rtol", "atol"], max(8 * torch.finfo(dtype).eps, 1e-11))
    for isa in OPS._cpu_isas():
        with forcing("cpu", {"isa": isa}), every(min(interval, shape[1])):
            found = with_gradients(on_form(log_partition, form), [*scores, lengths])
        torch.testing.assert_close(found, expected, **tolerance, check_dtype=False)


@pytest.mark.parametrize("columns", [1, 21])
@pytest.mark.parametrize("kind", ["normal", "not_finite"])
def test_they_change_no_result_of_a_whole_trellis(kind, columns):
    """The steps of a window are enough to split the sum onto the arcs."""
    tensors = list(
        make_patterned((7, 400, 21), "skipping", kind=kind, dtype=torch.float64).values()
    )
    tensors[1] = tensors[1][..., :columns]
    tags = (torch.arange(400) // 20).expand(7, 1, 400)

    def likelihood(*arguments):
        return totals.totals_of(checked_batch(*arguments, None).sequences, tags)

    for function in log_partition, likelihood:
        results = []
        for interval in 0, 150:
            with every(interval):
                results.append(with_gradients(on_form(function, "skipping"), tensors))
        torch.testing.assert_close(*results, rtol=1e-12, atol=1e-12, equal_nan=True)


def test_a_long_transcript_needs_little_memory_beside_its_gradient():
    torch.manual_seed(0)
    logits = torch.randn(2, 20_000, 5, dtype=torch.float64, requires_grad=True)
    targets = torch.randint(1, 5, (2, 100))
    lengths = torch.tensor([20_000, 7001]), torch.tensor([100, 61])
    likelihood = ctc_likelihood(targets, *lengths, torch.float64)
    found = []

    def ours():
        found.extend(torch.autograd.grad(-likelihood(logits.log_softmax(2)).sum(), logits))

    # The emissions and their gradient take 16 bytes.
    assert peak_bytes(ours, "cpu") < 18 * math.prod([2, 20_000, 201])
    log_probs = logits.log_softmax(2).transpose(0, 1)
    loss = torch.nn.functional.ctc_loss(log_probs, targets, *lengths, reduction="sum")
    torch.testing.assert_close(found, list(torch.autograd.grad(loss, logits)))
