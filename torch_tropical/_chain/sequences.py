"""Checks the arguments that describe a batch of sequences, and puts them in the operators' form."""

from typing import NamedTuple

from torch import Tensor

from torch_tropical._arguments import check_alike, check_dense, check_dtype
from torch_tropical._dtypes import FLOATS
from torch_tropical._lengths import Lengths, checked_lengths
from torch_tropical._torch.autocast import autocast


class Sequences(NamedTuple):
    """The SequenceTensors of csrc/torch/chain.h."""

    emissions: Tensor
    transitions: Tensor
    initial: Tensor | None
    final: Tensor | None
    lengths: Tensor | None


def _checked_emissions(emissions: Tensor) -> Tensor:
    check_dense("emissions", emissions)
    if emissions.dim() != 3 or emissions.shape[1] == 0 or emissions.shape[2] == 0:
        raise RuntimeError(
            f"emissions has shape {list(emissions.shape)}, but must be (batch, time, states) with "
            "at least one step and one state"
        )
    check_dtype("emissions has", emissions.dtype, "", FLOATS)
    return autocast(emissions)


def _checked_scores(x: Tensor, name: str, emissions: Tensor, shape: tuple[int, ...]) -> Tensor:
    """With as many dimensions as `shape`, but not expanded to it."""
    check_dense(name, x)
    x = autocast(x)
    check_alike(name, x, "emissions", emissions)
    missing = len(shape) - x.dim()
    if missing < 0 or any(n != 1 and n != shape[missing + dim] for dim, n in enumerate(x.shape)):
        raise RuntimeError(f"{name} has shape {list(x.shape)}, but must broadcast to {list(shape)}")
    return x[(None,) * missing] if missing else x


def _checked_transitions(transitions: Tensor, emissions: Tensor) -> Tensor:
    check_dense("transitions", transitions)
    batch, time, states = emissions.shape
    if transitions.dim() != 4 and transitions.shape != (states, states):
        hint = ". Three dimensions are ambiguous: add one for the batch or for time"
        raise RuntimeError(
            f"transitions has shape {list(transitions.shape)}, but must be {[states, states]}, or "
            f"have four dimensions and broadcast to {[batch, time - 1, states, states]}"
            f"{hint if transitions.dim() == 3 else ''}"
        )
    return _checked_scores(transitions, "transitions", emissions, (batch, time - 1, states, states))


def checked_sequences(
    emissions: Tensor,
    transitions: Tensor,
    initial: Tensor | None,
    final: Tensor | None,
    lengths: Lengths,
) -> Sequences:
    emissions = _checked_emissions(emissions)
    ends = emissions.shape[0], emissions.shape[2]
    return Sequences(
        emissions,
        _checked_transitions(transitions, emissions),
        None if initial is None else _checked_scores(initial, "initial", emissions, ends),
        None if final is None else _checked_scores(final, "final", emissions, ends),
        None
        if lengths is None
        else checked_lengths("lengths", lengths, *emissions.shape[:2], emissions.device),
    )
