"""Float32 sequences give float64's results, however long they are and wherever their scores lie."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_tropical as tt
from tests.chain.test_log_partition import assert_matches
from tests.support.sequences import assert_same, moved, textbook, textbook_sum


def decode_in_numpy(emissions, transitions):
    """One sequence in float64. It keeps alphas and not predecessors, which is quicker in NumPy."""
    alphas, into = emissions[0].double().numpy(), transitions.double().numpy()
    for before, alpha in itertools.pairwise(alphas):
        alpha += np.maximum.reduce(before[:, None] + into)
    path, into = [alphas[-1].argmax()], into.T.copy()
    for before in alphas[-2::-1]:
        path.append((before + into[path[-1]]).argmax())
    return torch.tensor([alphas[-1].max()]).float(), torch.from_numpy(np.array([path[::-1]]))


def recording(time, states):
    torch.manual_seed(0)
    return torch.randn(1, time, states) - 40, (3 * torch.eye(states)).log_softmax(1)


def total_of(path, emissions, transitions):
    entries = emissions[0].gather(1, path[:, None]), transitions[path[:-1], path[1:]]
    return sum(x.double().sum() for x in entries)


@pytest.mark.parametrize(("time", "states"), [(10**5, 8), (10**6, 2), (10**6, 8), (10**6, 64)])
def test_a_long_recording(device, time, states):
    emissions, transitions = recording(time, states)
    result = tt.viterbi(emissions.to(device), transitions.to(device))
    assert_same(result, decode_in_numpy(emissions, transitions))


@pytest.mark.parametrize(("time", "states"), [(10**5, 65), (10**4, 200)])
def test_a_long_recording_of_many_states(device, time, states):
    emissions, transitions = recording(time, states)
    score, path = (x.cpu() for x in tt.viterbi(emissions.to(device), transitions.to(device)))
    best_score, best_path = decode_in_numpy(emissions, transitions)
    assert_same((score, path), tt.viterbi(emissions, transitions))
    assert score == best_score
    detours = ((path != best_path).int().diff() > 0).sum()
    loss = total_of(best_path[0], emissions, transitions) - total_of(
        path[0], emissions, transitions
    )
    assert detours <= 3
    assert loss <= (detours + 1) * 64 * torch.finfo(torch.float32).eps


def dead_end(time, states):
    """State 0 leads by ever more, but can be neither left nor ended in."""
    emissions, transitions = recording(time, states)
    emissions[..., 0] += 100
    transitions[0, 1:] = transitions[1:, 0] = -math.inf
    final = torch.zeros(states).index_fill(0, torch.tensor(0), -math.inf)
    return {
        "emissions": emissions,
        "transitions": transitions,
        "initial": -final.isinf().float(),
        "final": final,
    }


@pytest.mark.parametrize("states", [8, 40, 70, 1100])
def test_the_best_path_may_trail_a_dead_end(device, states):
    inputs = dead_end(3000 if states < 100 else 30, states)
    # Only the first of these trails.
    inputs["emissions"] = torch.cat([inputs["emissions"], inputs["emissions"].flip(2)])
    assert_same(tt.viterbi(**moved(inputs, device)), textbook(**inputs))


@given(
    states=st.sampled_from([3, 33, 65, 130]),
    scale=st.sampled_from([1e-20, 1, 1e6]),
    offset=st.sampled_from([0, -1e4, 1e7]),
    mask=st.sampled_from([-1e4, -1e9, torch.finfo(torch.float32).min]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
    seed=st.integers(0, 999),
)
def test_any_scale_offset_and_finite_mask(device, states, scale, offset, mask, dtype, seed):
    torch.manual_seed(seed)
    emissions, transitions = (
        torch.randn(3, 20, states) * scale + offset,
        torch.randn(states, states) * scale,
    )
    transitions[torch.rand(states, states) < 0.3] = mask
    emissions[0, 12:] = mask
    inputs = {"emissions": emissions.to(dtype), "transitions": transitions.to(dtype)}
    assert_same(tt.viterbi(**moved(inputs, device)), textbook(**inputs))


def test_the_rounding_mode_is_left_as_it_was():
    tt.viterbi(*(x.repeat(40, 1, 1) if x.dim() == 3 else x for x in recording(5, 300)))
    assert (torch.ones(10**6) + 1e-10 == 1).all()


def test_the_gradient_of_shared_transitions_does_not_drift(device):
    transitions = torch.eye(2, device=device, requires_grad=True)
    score = tt.viterbi(transitions.new_zeros(1, 10**6 + 1, 2), transitions).scores
    (gradient,) = torch.autograd.grad(score * 0.1, transitions)
    assert gradient.flatten().tolist() == pytest.approx([1e5, 0, 0, 0], rel=1e-6)


@pytest.mark.parametrize(("time", "states"), [(2000, 9), (300, 70), (256, 70), (20, 70)])
def test_marginals_behind_a_dead_end(device, time, states):
    emissions, transitions, initial, final = dead_end(time, states).values()
    tensors = [
        x.nan_to_num(neginf=-1e7).to(device) for x in (emissions, transitions, initial, final)
    ]
    assert_matches(textbook_sum, tensors, tolerance=1e-5)


def test_marginals_where_the_best_emissions_are_forbidden(device):
    emissions, transitions = recording(256, 70)
    emissions[:, 0, 0] += 1e4 / 3
    initial = torch.zeros(70).index_fill(0, torch.tensor(0), -1e7)
    tensors = [x.to(device) for x in (emissions, transitions, initial, torch.zeros(70))]
    assert_matches(textbook_sum, tensors, tolerance=1e-5)


def test_marginals_of_widely_spread_scores(device):
    torch.manual_seed(0)
    transitions = 31.9 * torch.eye(70)
    tensors = 31.9 * torch.rand(2, 256, 70), transitions, *31.9 * torch.rand(2, 70)
    assert_matches(textbook_sum, [x.to(device) for x in tensors], tolerance=1e-4)


@settings(max_examples=20)
@given(
    states=st.sampled_from([5, 70]),
    offsets=st.tuples(*[st.sampled_from([0, -1e3, 1e5])] * 4),
    lengths=st.tuples(*[st.integers(1, 30)] * 2),
)
def test_offsets_cost_the_marginals_no_accuracy(device, states, offsets, lengths):
    torch.manual_seed(0)
    shapes = (2, 30, states), (states, states), (states,), (2, states)
    tensors = [(torch.randn(x) + y).to(device) for x, y in zip(shapes, offsets, strict=True)]
    assert_matches(textbook_sum, [*tensors, list(lengths)], tolerance=2e-5)
    with torch.no_grad():
        tensors[1] = tensors[1].expand(2, 29, states, states)
        total = tt.log_partition(*tensors[:2], lengths=lengths)
        torch.testing.assert_close(total, textbook_sum(*tensors[:2], None, None, lengths).float())


def test_the_sum_over_paths_is_no_less_than_the_best(device):
    emissions, transitions = (x.to(device) for x in recording(10**5, 8))
    assert tt.viterbi(emissions, transitions).scores <= tt.log_partition(emissions, transitions)


@pytest.mark.parametrize("form", ["dense", "band"])
@pytest.mark.parametrize("time", [10, 10**6])
def test_sums_are_as_accurate_at_any_length(device, time, form):
    """Transitions that depend only on their target make the steps independent."""
    emissions, into = recording(time, 3)[0], torch.tensor([0.3, -1.1, 2.5])
    scores = emissions.double() + into
    transitions = into.expand(3, 3).to(device)
    if form == "band":
        transitions = tt.Banded(into.expand(5, 3).to(device), range(-2, 3))
    arguments, initial = (emissions.to(device), transitions), into.to(device)
    half_an_ulp = {"rtol": 2**-24 * 1.001, "atol": 0, "check_dtype": False, "check_device": False}
    for function, expected in [
        (tt.log_partition, scores.logsumexp(2).sum(1)),
        (tt.marginals, scores.softmax(2)),
    ]:
        torch.testing.assert_close(function(*arguments, initial=initial), expected, **half_an_ulp)
    found, paths = tt.viterbi(*arguments, initial=initial, k=2)
    assert_same(paths[:, 0], scores.argmax(2))
    assert (paths[0, 0] != paths[0, 1]).sum() == 1
    rescored = tt.path_score(*arguments, paths[:, 0], initial=initial)
    for total in found[:, 0], rescored:
        torch.testing.assert_close(total, scores.amax(2).sum(1), **half_an_ulp)
