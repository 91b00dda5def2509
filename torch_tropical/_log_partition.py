"""The sum over all paths through each of a batch of sequences."""

import torch
from torch import Tensor

from torch_tropical._dispatch import can_skip_autograd
from torch_tropical._library import MATMUL
from torch_tropical._log_chain import LOG_CHAIN
from torch_tropical._picking import widened
from torch_tropical._sequences import (
    Lengths,
    can_read,
    checked_sequences,
    entrywise,
    without_repeats,
)

_MOST_STATES_IN_FLOAT64 = 64
_MOST_STEPS_IN_FLOAT32 = 256
_WIDEST_SPREAD_IN_FLOAT32 = 32


def log_partition(
    emissions: Tensor,
    transitions: Tensor,
    *,
    initial: Tensor | None = None,
    final: Tensor | None = None,
    lengths: Lengths = None,
) -> Tensor:
    """The forward algorithm: for each sequence, the log of the sum of exp(score) over all paths.

    The arguments are those of :func:`viterbi`. The gradient in ``emissions`` holds the probability
    of each state at each step. An impossible sequence gives -inf, and zero gradient.
    """
    emissions, transitions, initial, final, lengths = checked_sequences(
        emissions, transitions, initial, final, lengths
    )
    batch, time, states = emissions.shape
    nothing = emissions.new_zeros(())
    first, last = (nothing if x is None else x for x in (initial, final))
    ends = torch.full((batch,), time, device=emissions.device) if lengths is None else lengths
    is_within = torch.arange(time, device=emissions.device) < ends[:, None]
    first, last = first.expand(batch, states), last.expand(batch, states)
    offset: Tensor | int = 0
    if _suits_float32(emissions, transitions, first, last):
        (scores, by_step), (moves, by_move) = _lowered(emissions, 1), _lowered(transitions, 2)
        (first, at_first), (last, at_last) = _lowered(first, 1), _lowered(last, 1)
        offset = (
            (by_step * is_within).sum(1) + (by_move * is_within[:, 1:]).sum(1) + at_first + at_last
        )
    else:
        scores, moves = emissions.double(), entrywise(Tensor.double, transitions)
        first, last = first.double(), last.double()
    alphas, shifts, _ = LOG_CHAIN(first, scores, moves.expand(-1, -1, states, states), False)

    steps = (ends - 1).clamp(0, time - 1)[None]
    alpha = alphas.gather(0, steps[..., None].expand(1, batch, states))[0]
    shift = (shifts.nan_to_num(0, 0, 0).T * is_within).sum(1, dtype=torch.float64) + offset
    total = MATMUL(alpha[:, None], last[..., None], "log")[:, 0, 0] + shift
    return torch.where((ends >= 1) & (ends <= time), total, torch.nan).to(emissions.dtype)


def _suits_float32(emissions: Tensor, transitions: Tensor, first: Tensor, last: Tensor) -> bool:
    """States that trail the best by far are rounded coarsely, yet may win in the end.

    None can where every transition is open and the scores lie close together. With few states
    float64 is as quick. A trace takes it always, so that it serves all sizes and entries.
    """
    if emissions.dtype == torch.float64 or torch.compiler.is_compiling() or torch._C._is_tracing():
        return False
    _, time, states = emissions.shape
    if states <= _MOST_STATES_IN_FLOAT64 or not 1 < time <= _MOST_STEPS_IN_FLOAT32:
        return False
    moves, *scores = (without_repeats(x.detach()) for x in (transitions, emissions, first, last))
    spreads = [x.amax(-1) - x.masked_fill(x.isneginf(), torch.inf).amin(-1) for x in scores]
    spreads.append(moves.amax((-2, -1)) - moves.amin((-2, -1)))
    is_wide = (torch.cat([x.flatten().float() for x in spreads]) > _WIDEST_SPREAD_IN_FLOAT32).any()
    return can_read(is_wide, emissions) and not is_wide


def _lowered(x: Tensor, dims: int) -> tuple[Tensor, Tensor]:
    """Splits off what the last dimensions share, which would take digits from their differences."""
    distinct = without_repeats(x) if can_skip_autograd(x) else x
    tops = distinct.detach().amax(tuple(range(-dims, 0)), keepdim=True)
    offsets = widened(tops).nan_to_num(0, 0, 0)
    return (distinct - offsets).expand(x.shape), offsets.flatten(-dims - 1).double()
