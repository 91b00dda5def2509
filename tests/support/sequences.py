"""Seeded sequences, and references for their best paths and their sums."""

import itertools
import math

import torch

from tests.support.data_kinds import sprinkle

# Whether transitions vary by batch, and by time.
SHARINGS = {"shared": (0, 0), "by_batch": (1, 0), "by_time": (0, 1), "by_both": (1, 1)}
KINDS = {
    "normal": lambda x: x,
    "ties": lambda x: x.round(),
    "forbidden": lambda x: sprinkle(x.round(), 0.35, -math.inf),
    "not_finite": lambda x: sprinkle(
        sprinkle(sprinkle(x, 0.1, -math.inf), 1 / x.numel(), math.inf), 0.5 / x.numel(), math.nan
    ),
}


def make_sequences(shape, sharing="shared", kind="normal", dtype=torch.float32, seed=0):
    """Every argument of viterbi, on the CPU. Padding is NaN wherever no other sequence needs it."""
    torch.manual_seed(seed)
    batch, time, states = shape
    by_batch, by_time = SHARINGS[sharing]
    shapes = {
        "emissions": shape,
        "transitions": (batch**by_batch, (time - 1) ** by_time, states, states),
        "initial": (batch, states),
        "final": (states,),
    }
    inputs = {name: torch.randn(size).to(dtype) for name, size in shapes.items()}
    inputs = {name: KINDS[kind](x) if x.numel() else x for name, x in inputs.items()}
    lengths = torch.randint(1, time + 1, (batch,))
    lengths[batch // 2] = time
    padding = torch.arange(time) >= lengths[:, None]
    inputs["emissions"][padding] = math.nan
    if by_batch and by_time:
        inputs["transitions"][padding[:, 1:]] = math.nan
    return {**inputs, "lengths": lengths}


def moved(inputs, device):
    return {name: x.to(device) for name, x in inputs.items()}


def each_sequence(emissions, transitions, initial=None, final=None, lengths=None):
    batch, time, states = emissions.shape
    wide = torch.float64
    transitions = transitions.to(wide).expand(batch, time - 1, states, states)
    initial, final = (
        (emissions.new_zeros(()) if x is None else x).to(wide).expand(batch, states)
        for x in (initial, final)
    )
    for i in range(batch):
        length = time if lengths is None else int(lengths[i])
        yield emissions[i, :length].to(wide), transitions[i], initial[i], final[i]


def _for_each_sequence(decode, inputs):
    emissions = inputs["emissions"]
    scores, paths = [], torch.full(emissions.shape[:2], -1, device=emissions.device)
    for i, sequence in enumerate(each_sequence(**inputs)):
        score, path = decode(*sequence)
        scores.append(torch.where(score == -math.inf, score.detach(), score))
        if score != -math.inf:
            paths[i, : len(path)] = torch.as_tensor(path)
    return torch.stack(scores).to(emissions.dtype), paths


def _try_every_path(emissions, transitions, initial, final):
    length, states = emissions.shape
    # In the order of the tie rule: by last state, then by the one before it.
    paths = torch.tensor(list(itertools.product(range(states), repeat=length))).flip(1)
    totals = initial[paths[:, 0]] + emissions[0, paths[:, 0]]
    for t in range(1, length):
        totals = totals + transitions[t - 1, paths[:, t - 1], paths[:, t]]
        totals = totals + emissions[t, paths[:, t]]
    score, best = (totals + final[paths[:, -1]]).max(0)
    return score, paths[best]


def _follow_predecessors(emissions, transitions, initial, final):
    alpha, predecessors = initial + emissions[0], []
    for t in range(1, len(emissions)):
        best, before = (alpha[:, None] + transitions[t - 1]).max(0)
        alpha = best + emissions[t]
        predecessors.append(before)
    score, state = (alpha + final).max(0)
    path = [int(state)]
    for before in reversed(predecessors):
        path.append(int(before[path[-1]]))
    return score, path[::-1]


def brute_force(**inputs):
    return _for_each_sequence(_try_every_path, inputs)


def textbook(**inputs):
    return _for_each_sequence(_follow_predecessors, inputs)


def _log_sum(x):
    """Along the first dimension. Unlike in logsumexp, a sum of only -inf has the gradient 0."""
    is_possible = (x != -math.inf).any(0)
    return torch.where(is_possible, torch.where(is_possible, x, 0).logsumexp(0), -math.inf)


def textbook_sum(*tensors, **named):
    """The forward algorithm in float64."""
    totals = []
    for emissions, transitions, initial, final in each_sequence(*tensors, **named):
        alpha = initial + emissions[0]
        for emission, matrix in zip(emissions[1:], transitions.unbind(), strict=False):
            alpha = _log_sum(alpha[:, None] + matrix) + emission
        totals.append(_log_sum(alpha + final))
    return torch.stack(totals)


def assert_same(actual, expected):
    """Compares nests of tensors exactly."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, check_device=False)
