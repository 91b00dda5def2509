"""The temperature of log_partition and marginals."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import func
from torch.autograd import gradcheck, gradgradcheck

import torch_tropical as tt


def make_scores(device, shape=(2, 4, 3), dtype=torch.float64, seed=0):
    torch.manual_seed(seed)
    states = shape[2]
    scores = [torch.randn(x).to(device, dtype) for x in (shape, (states, states), states, states)]
    scores[1][0, 1] = -math.inf
    return scores


def ours(emissions, transitions, initial, final, t, **options):
    options |= {"initial": initial, "final": final, "temperature": t}
    return tuple(f(emissions, transitions, **options) for f in (tt.log_partition, tt.marginals))


def unread(*arguments, **options):
    """As on a GPU, where the temperature's value cannot choose the way."""
    *scores, t = arguments
    return tuple(x[0] for x in func.vmap(lambda t: ours(*scores, t, **options))(t[None]))


def enumerated(emissions, transitions, initial, final, t):
    _, time, states = emissions.shape
    paths = torch.tensor(list(itertools.product(range(states), repeat=time)), device=final.device)
    paths = paths[transitions[paths[:, :-1], paths[:, 1:]].isfinite().all(1)]
    taken = torch.eye(states).to(emissions)[paths]
    steps = transitions[paths[:, :-1], paths[:, 1:]].sum(1)
    ends = initial[paths[:, 0]] + final[paths[:, -1]]
    scores = (torch.einsum("bts,pts->bp", emissions, taken) + steps + ends) / t
    return t * scores.logsumexp(1), torch.einsum("bp,pts->bts", scores.softmax(1), taken)


def step(function, *inputs):
    leaves = [x.detach().requires_grad_() if torch.is_tensor(x) else x for x in inputs]
    totals, probabilities = function(*leaves)
    loss = totals.sum() + probabilities.square().sum()
    return totals, probabilities, *torch.autograd.grad(loss, list(filter(torch.is_tensor, leaves)))


@given(
    shape=st.tuples(st.integers(1, 3), st.integers(2, 4), st.integers(2, 4)),
    t=st.floats(-2, 3).map(lambda x: 10**x),
    function=st.sampled_from([ours, unread, None]),
    seed=st.integers(0, 99),
)
def test_they_match_the_enumeration(device, shape, t, function, seed):
    scores = make_scores(device, shape, seed=seed)
    t = scores[0].new_tensor(t) if function else t
    torch.testing.assert_close(step(function or ours, *scores, t), step(enumerated, *scores, t))


@pytest.mark.parametrize("t", [0, 1e-7, 1e-30, 1e-300])
@pytest.mark.parametrize("function", [ours, unread, None])
@pytest.mark.parametrize("shape", [(3, 9, 4), (3, 200, 70)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_near_zero_they_follow_viterbi(device, dtype, shape, function, t):
    emissions, *others = make_scores(device, shape, dtype)
    mask = torch.ones(shape[:2], dtype=torch.bool, device=device)
    mask[0, 2] = mask[1, 5:] = False
    emissions[~mask], emissions[2, 3] = math.nan, -math.inf
    emissions.requires_grad_()
    best = tt.viterbi(emissions, others[0], initial=others[1], final=others[2], mask=mask).scores
    (taken,) = torch.autograd.grad(best.sum(), emissions)
    t = torch.tensor(t, dtype=torch.float64, device=device) if function else t
    totals, probabilities = (function or ours)(emissions, *others, t, mask=mask)
    (gradient,) = torch.autograd.grad(totals.sum(), emissions)
    torch.testing.assert_close((totals, probabilities, gradient), (best, taken, taken))


def test_marginals_at_zero_have_zero_gradient_and_keep_nan(device):
    scores = make_scores(device)
    scores[0][1, 2] = math.nan
    probabilities = ours(scores[0].requires_grad_(), *scores[1:], 0)[1]
    assert probabilities[1].isnan().all()
    assert not torch.autograd.grad(probabilities[0].sum(), scores[0])[0].any()


@pytest.mark.parametrize("t", [0, 0.4])
def test_bands_and_sparse_transitions(device, t):
    emissions, transitions, initial, final = make_scores(device)
    diagonal = transitions.diagonal()
    dense = diagonal.diag().masked_fill(diagonal.diag() == 0, -math.inf)
    expected = ours(emissions, dense, initial, final, t)
    for own in tt.Banded(diagonal[None], [0]), diagonal.diag().to_sparse():
        torch.testing.assert_close(ours(emissions, own, initial, final, t), expected)


def test_half_precision_is_rounded_once(device):
    scores = [40 * x for x in make_scores(device, dtype=torch.float16)]
    expected = [x.half() for x in enumerated(*(x.double() for x in scores), 1e-3)]
    torch.testing.assert_close(ours(*scores, 1e-3), expected)


def test_gradcheck(device):
    scores = make_scores(device, (1, 3, 2))
    inputs = [x.requires_grad_() for x in (*scores, scores[0].new_tensor(0.7))]
    assert gradcheck(ours, inputs, check_forward_ad=True)
    assert gradgradcheck(ours, inputs, check_fwd_over_rev=True, fast_mode=True)


def test_compiled_code_takes_any_temperature(device):
    torch.compiler.reset()
    scores, compiled = make_scores(device), torch.compile(ours, fullgraph=True, backend="aot_eager")
    for t in map(scores[0].new_tensor, (0.5, 0)):
        torch.testing.assert_close(step(compiled, *scores, t), step(ours, *scores, t))


@pytest.mark.parametrize("function", [tt.log_partition, tt.marginals])
def test_a_negative_one_is_refused(function):
    with pytest.raises(ValueError, match="temperature is -1, but must be finite and 0 or more"):
        function(*make_scores("cpu")[:2], temperature=-1)
