"""The private operators, which exported programs call without the functions' checks."""

import contextlib
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.alignments import make_transcripts
from tests.support.code_paths import OPS
from tests.support.sequences import make_sequences, moved, textbook_sum
from tests.support.transitions import in_form, make_patterned
from torch_tropical._chain.sequences import checked_batch

NAMES = ["_decode", "_score_paths", "_forward_algorithm", "_propagate", "_sum_arcs", "_draw_paths"]
NAMES += ["_align"]
FORMS = ["dense", "skipping", "gaps"]


def arguments_of(name, form, device, states=3):
    if name == "_align":
        scores, *rest = make_transcripts((2, 5, 2), dtype=torch.float64, classes=states)
        targets, *lengths = (x.to(device) for x in rest)
        return [scores.nan_to_num().to(device), None if form == "dense" else targets, *lengths, 0]
    inputs = moved(make_patterned((2, 5, states), form, dtype=torch.float64), device)
    inputs["emissions"].nan_to_num_()
    inputs["transitions"] = in_form(inputs["transitions"], form, states)
    sequences = checked_batch(**inputs, mask=None).sequences
    totals, endings, *trellis = OPS._forward_algorithm(*sequences, True)
    scores, paths = OPS._decode(*sequences, 1)
    amounts = torch.randn_like(trellis[0])
    if name == "_gradients_from_checkpoints":
        return [*sequences, 2, trellis[0][::2], endings, totals, paths, scores, True]
    own = {
        "_checkpoints": (2,),
        "_decode": (2,),
        "_score_paths": (OPS._decode(*sequences, 2)[1],),
        "_total_gradients": (*trellis, endings, totals, paths, scores, True),
        "_forward_algorithm": (True,),
        "_propagate": (*trellis, amounts, endings, True),
        "_sum_arcs": (*trellis, amounts, None, amounts.cos(), 1),
        "_draw_paths": (*trellis, endings, torch.rand(2, 4, 5, dtype=torch.float64, device=device)),
    }
    return [*sequences, *own[name]]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", NAMES)
def test_opcheck(device, name, form):
    arguments = arguments_of(name, form, device)
    count = 1 if name == "_align" else 2
    arguments[:count] = [x.detach().requires_grad_() for x in arguments[:count]]
    tests = ["test_schema", "test_autograd_registration", "test_faketensor"]
    torch.library.opcheck(getattr(OPS, name), arguments, test_utils=tests)


@pytest.mark.parametrize("states", [3, 37, 70])
def test_ordinary_scores_go_through_the_table(device, states):
    """Arc by arc the results are the same, but take many times as long."""
    emissions, transitions = (torch.randn(x).to(device) for x in [(5, 9, states), (states, states)])
    sequences = emissions, transitions[None, None], None, None, None, None, None
    *_, normalizers, shifts = OPS._forward_algorithm(*sequences, True)
    assert torch.equal(normalizers[1:, ..., 0], shifts[1:, :, None] + transitions.amax(0))


def spoiled(x, way):
    if not isinstance(x, torch.Tensor):
        return [None, -1, 0, 3, 2**31, -(2**63), 2**63 - 1, torch.zeros(2, 3).long()][way]
    if way >= 5:
        extremes = [-7, 10**6, 2**63 - 1] if x.dtype == torch.int64 else [math.nan, math.inf, -1e38]
        return x.masked_fill(torch.rand(x.shape, device=x.device) < 0.4, extremes[way - 5])
    return [x[..., :-1], x[:1], x[None], x.float(), x[:0]][way]


@settings(max_examples=400)
@given(
    name=st.sampled_from(
        [*NAMES, "_total_gradients", "_checkpoints", "_gradients_from_checkpoints"]
    ),
    form=st.sampled_from(FORMS),
    states=st.sampled_from([3, 70]),
    changes=st.lists(st.tuples(st.integers(0, 14), st.integers(0, 7)), min_size=1, max_size=2),
)
def test_malformed_arguments_raise_or_stay_in_range(device, name, form, states, changes):
    """The sanitizers watch the memory."""
    arguments = arguments_of(name, form, device, states)
    for position, way in changes:
        arguments[position % len(arguments)] = spoiled(arguments[position % len(arguments)], way)
    with contextlib.suppress(RuntimeError):
        results = getattr(OPS, name)(*arguments)
        if name in ("_decode", "_draw_paths", "_align"):
            paths = results if name == "_draw_paths" else results[1 if name == "_decode" else 0]
            assert ((paths >= -1) & (paths < states)).all()
    assert tt.viterbi(*(torch.ones(x, device=device) for x in [(1, 2, 1), (1, 1)])).scores == 3


@pytest.mark.parametrize("sharing", ["shared", "by_batch", "by_time"])
def test_the_sums_of_stored_programs(device, sharing):
    inputs = moved(make_sequences((3, 7, 4), sharing, dtype=torch.float64), device)
    leaves = [
        inputs[x].nan_to_num().requires_grad_() for x in ("initial", "emissions", "transitions")
    ]
    alphas, shifts, normalizers = OPS._log_chain(*leaves, True)
    totals, expected = alphas[-1].logsumexp(1) + shifts.sum(0), textbook_sum(*leaves[1:], leaves[0])
    torch.testing.assert_close(totals, expected)
    gradients = torch.autograd.grad(expected.sum(), leaves)
    torch.testing.assert_close(torch.autograd.grad(totals.sum(), leaves), gradients)

    grad = torch.zeros_like(alphas).index_put((torch.tensor(-1),), alphas[-1].softmax(1))
    of_alphas, of_arcs = OPS._log_chain_backward(grad, alphas, normalizers, leaves[2], True)
    torch.testing.assert_close((of_alphas[0], of_alphas.transpose(0, 1), of_arcs), gradients)
