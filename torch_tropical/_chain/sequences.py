"""Checks the arguments that describe a batch of sequences, and puts them in the operators' form."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from torch_tropical._arguments import check_alike, check_dense, check_dtype, wrong_type
from torch_tropical._dtypes import FLOATS
from torch_tropical._torch.autocast import autocast
from torch_tropical._torch.modes import can_read

if TYPE_CHECKING:
    from numpy.typing import NDArray

Lengths: TypeAlias = "Tensor | Sequence[int] | NDArray[Any] | None"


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


def _check_range(lengths: Iterable[int], time: int) -> None:
    for length in lengths:
        if not 1 <= length <= time:
            raise ValueError(f"lengths holds {length}, but must be from 1 to the time, {time}")


def _as_tensor(lengths: Any) -> Tensor:
    is_array = hasattr(lengths, "ndim") and hasattr(lengths, "copy")
    if not is_array and not isinstance(lengths, list | tuple | range):
        raise wrong_type("lengths", lengths, "a tensor, a list or a NumPy array")
    try:
        if is_array:  # A copy has no negative stride, and can be written to.
            return torch.as_tensor(lengths.copy(), device="cpu")
        return torch.tensor(lengths, dtype=None if lengths else torch.int64, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"lengths must hold integers that fit int64, but: {error}") from None


def _checked_lengths(given: Any, emissions: Tensor) -> Tensor:
    batch, time, _ = emissions.shape
    listed = given if isinstance(given, list | tuple | range) else ()
    lengths = given if isinstance(given, Tensor) else _as_tensor(given)
    check_dense("lengths", lengths)
    if lengths.is_floating_point() or lengths.is_complex() or lengths.dtype == torch.bool:
        raise RuntimeError(f"lengths is {lengths.dtype}, but must have an integer dtype")
    if lengths.shape != (batch,):
        raise RuntimeError(f"lengths has shape {list(lengths.shape)}, but must have {[batch]}")
    if not can_read(lengths, emissions.device) or batch == 0:
        _check_range(listed, time)
        return lengths.to(emissions.device, torch.int64)
    # A copy is never pinned, so the caller's later edits cannot race with its transfer.
    on_host = lengths.to("cpu", torch.int64, copy=True)
    _check_range(map(int, on_host.aminmax()), time)
    return on_host.to(emissions.device, non_blocking=True)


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
        None if lengths is None else _checked_lengths(lengths, emissions),
    )
