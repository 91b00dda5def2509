"""The sum over all paths through each of a batch of sequences."""

import torch
from torch import Tensor

from torch_tropical._library import MATMUL
from torch_tropical._log_chain import LOG_CHAIN
from torch_tropical._picking import widened
from torch_tropical._sequences import Lengths, checked_sequences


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
    # What all states of a step share would only take digits from their differences.
    offsets = widened(emissions.detach().amax(2)).nan_to_num(0, 0, 0)
    scores = emissions - offsets[..., None]
    first, last = (
        (scores.new_zeros(()) if x is None else widened(x)).expand(batch, states)
        for x in (initial, final)
    )
    moves = widened(transitions).expand(-1, -1, states, states)
    alphas, shifts, _ = LOG_CHAIN(first, scores, moves, False)

    ends = torch.full((batch,), time, device=scores.device) if lengths is None else lengths
    is_valid = (ends >= 1) & (ends <= time)
    steps = (ends - 1).clamp(0, time - 1)[None]
    alpha = alphas.gather(0, steps[..., None].expand(1, batch, states))[0]
    is_within = torch.arange(time, device=scores.device)[:, None] < ends
    lowered = shifts.nan_to_num(0, 0, 0).double() + offsets.T
    shift = torch.where(is_within, lowered, 0).sum(0)
    total = MATMUL(alpha[:, None], last[..., None], "log")[:, 0, 0] + shift
    return torch.where(is_valid, total, torch.nan).to(emissions.dtype)
