"""Checks the arguments that describe a batch of sequences, and puts them in the operators' form."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_tropical._arguments import check_dense, check_dtype
from torch_tropical._chain.transitions import Banded, checked_scores, checked_transitions
from torch_tropical._dtypes import FLOATS
from torch_tropical._lengths import Lengths, checked_lengths
from torch_tropical._torch import modes
from torch_tropical._torch.autocast import autocast


class Sequences(NamedTuple):
    """The SequenceTensors of csrc/torch/sequences.h, which every operator takes first."""

    emissions: Tensor
    transitions: Tensor
    initial: Tensor | None = None
    final: Tensor | None = None
    lengths: Tensor | None = None
    first_offset: int | None = None
    arcs: Tensor | None = None


class Batch(NamedTuple):
    """Sequences whose masked steps have been moved behind the others, where they are padding."""

    sequences: Sequences
    times: Tensor | None = None  # (batch, time): where each step came from, if any has moved.

    def moved(self, x: Tensor, dim: int) -> Tensor:
        """Moves the steps of another tensor, which has the batch first and time at dim."""
        return x if self.times is None else _taken_in_time(x, dim, self.times)

    def moved_back(self, x: Tensor, dim: int) -> Tensor:
        return x if self.times is None else _taken_in_time(x, dim, self.times.argsort(1))


def _taken_in_time(x: Tensor, dim: int, times: Tensor) -> Tensor:
    places = times[(slice(None), *[None] * (x.dim() - 2))].movedim(-1, dim)
    x = x.expand(times.shape[0], *x.shape[1:])
    return x.gather(dim, places.expand(x.shape))


def checked_steps(name: str, x: Tensor, axes: str) -> Tensor:
    """Checks a tensor that has a score for each sequence, step and state."""
    check_dense(name, x)
    if x.dim() != 3 or x.shape[1] == 0 or x.shape[2] == 0:
        raise RuntimeError(
            f"{name} has shape {list(x.shape)}, but must be ({axes}) with at least one step and "
            "one state"
        )
    check_dtype(f"{name} has", x.dtype, "", FLOATS)
    return autocast(x)


def _with_mask(sequences: Sequences, mask: Any) -> Batch:
    emissions, transitions = sequences.emissions, sequences.transitions
    batch, time, _ = emissions.shape
    check_dense("mask", mask)
    if mask.dtype != torch.bool or mask.shape != (batch, time):
        raise RuntimeError(
            f"mask is {mask.dtype} of shape {list(mask.shape)}, but must be torch.bool of shape "
            f"{[batch, time]}"
        )
    if modes.can_read(mask, emissions.device):
        on_host = mask.cpu()
        lengths = on_host.sum(1)
        if not lengths.all():
            raise ValueError(
                f"mask keeps no step of sequence {int(lengths.argmin())}, but must keep one"
            )
        if not (on_host[:, 1:] > on_host[:, :-1]).any():
            lengths = lengths.to(emissions.device, non_blocking=True)
            return Batch(Sequences(*sequences[:4], lengths, *sequences[5:]))
    mask = mask.to(emissions.device)
    times = (~mask).argsort(dim=1, stable=True)
    is_expanded = modes.can_skip_autograd(transitions) and transitions.stride(1) == 0
    if transitions.shape[1] != 1 and not is_expanded:
        transitions = _taken_in_time(transitions, 1, (times[:, 1:] - 1).clamp(min=0))
    moved = _taken_in_time(emissions, 1, times), transitions
    return Batch(Sequences(*moved, *sequences[2:4], mask.sum(1), *sequences[5:]), times)


def checked_batch(
    emissions: Tensor,
    transitions: Tensor | Banded,
    initial: Tensor | None,
    final: Tensor | None,
    lengths: Lengths,
    mask: Tensor | None,
) -> Batch:
    emissions = checked_steps("emissions", emissions, "batch, time, states")
    batch, time, states = emissions.shape
    arcs = checked_transitions(transitions, emissions)
    if lengths is not None and mask is not None:
        raise ValueError("lengths and mask are both given, but only one may be")
    sequences = Sequences(
        emissions,
        arcs.scores,
        None if initial is None else checked_scores(initial, "initial", emissions, (batch, states)),
        None if final is None else checked_scores(final, "final", emissions, (batch, states)),
        None
        if lengths is None
        else checked_lengths("lengths", lengths, batch, time, emissions.device),
        arcs.first_offset,
        arcs.lists,
    )
    return Batch(sequences) if mask is None else _with_mask(sequences, mask)
