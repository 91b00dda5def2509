"""Checks the arguments that describe a batch of sequences, and puts them in the operators' form."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch._C import _functorch

from torch_tropical._arguments import check_tensor, wrong_type
from torch_tropical._dispatch import can_skip_autograd

if TYPE_CHECKING:
    from numpy.typing import NDArray

_HALVES = torch.float16, torch.bfloat16
_FLOATS = *_HALVES, torch.float32, torch.float64

Lengths: TypeAlias = "Tensor | Sequence[int] | NDArray[Any] | None"


class Sequences(NamedTuple):
    """The SequenceTensors of csrc/ops/sequences.h."""

    emissions: Tensor
    transitions: Tensor
    initial: Tensor | None
    final: Tensor | None
    lengths: Tensor | None


def without_repeats(x: Tensor) -> Tensor:
    """Undoes expand. Gradients must not pass through: the first repeat would get them all."""
    return x[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in x.stride())]


def entrywise(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """What is expanded stays so, unless each repeat has its own derivative or a trace is made."""
    return function(without_repeats(x)).expand(x.shape) if can_skip_autograd(x) else function(x)


def _check_dense(x: Tensor, name: str) -> None:
    check_tensor(name, x)
    if x.layout != torch.strided or x.is_nested:
        raise RuntimeError(f"{name} is sparse or nested, but only dense tensors are accepted")


def _autocast(x: Tensor) -> Tensor:
    device = x.device.type
    if x.dtype not in _HALVES or device == "meta" or not torch.is_autocast_enabled(device):
        return x
    return entrywise(Tensor.float, x)


def _checked_emissions(emissions: Tensor) -> Tensor:
    _check_dense(emissions, "emissions")
    if emissions.dim() != 3 or emissions.shape[1] == 0 or emissions.shape[2] == 0:
        raise RuntimeError(
            f"emissions has shape {list(emissions.shape)}, but must be (batch, time, states) with "
            "at least one step and one state"
        )
    if emissions.dtype not in _FLOATS:
        raise RuntimeError(
            f"emissions is {emissions.dtype}, but the accepted dtypes are float16, bfloat16, "
            "float32, float64"
        )
    return _autocast(emissions)


def _checked_scores(x: Tensor, name: str, emissions: Tensor, shape: tuple[int, ...]) -> Tensor:
    """With as many dimensions as `shape`, but not expanded to it."""
    _check_dense(x, name)
    x = _autocast(x)
    if x.device != emissions.device or x.dtype != emissions.dtype:
        raise RuntimeError(
            f"{name} is {x.dtype} on {x.device}, but must have the dtype and device of emissions: "
            f"{emissions.dtype} on {emissions.device}"
        )
    missing = len(shape) - x.dim()
    if missing < 0 or any(n != 1 and n != shape[missing + dim] for dim, n in enumerate(x.shape)):
        raise RuntimeError(f"{name} has shape {list(x.shape)}, but must broadcast to {list(shape)}")
    return x[(None,) * missing] if missing else x


def _checked_transitions(transitions: Tensor, emissions: Tensor) -> Tensor:
    _check_dense(transitions, "transitions")
    batch, time, states = emissions.shape
    if transitions.dim() != 4 and transitions.shape != (states, states):
        hint = ". Three dimensions are ambiguous: add one for the batch or for time"
        raise RuntimeError(
            f"transitions has shape {list(transitions.shape)}, but must be {[states, states]}, or "
            f"have four dimensions and broadcast to {[batch, time - 1, states, states]}"
            f"{hint if transitions.dim() == 3 else ''}"
        )
    return _checked_scores(transitions, "transitions", emissions, (batch, time - 1, states, states))


def _is_mapped(x: Tensor) -> bool:
    while _functorch.is_functorch_wrapped_tensor(x):
        if _functorch.is_batchedtensor(x):
            return True
        x = _functorch.get_unwrapped(x)
    return False


def can_read(x: Tensor, emissions: Tensor) -> bool:
    return not (
        torch.compiler.is_compiling()
        or x.is_meta
        or type(x) is not Tensor
        or torch._C._len_torch_dispatch_stack() > 0
        or _is_mapped(x)
        or (emissions.is_cuda and torch.cuda.is_current_stream_capturing())
    )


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
    _check_dense(lengths, "lengths")
    if lengths.is_floating_point() or lengths.is_complex() or lengths.dtype == torch.bool:
        raise RuntimeError(f"lengths is {lengths.dtype}, but must have an integer dtype")
    if lengths.shape != (batch,):
        raise RuntimeError(f"lengths has shape {list(lengths.shape)}, but must have {[batch]}")
    if not can_read(lengths, emissions) or batch == 0:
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
