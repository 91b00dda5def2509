"""Checks the lengths of the padded sequences in a batch."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor

from torch_tropical._arguments import check_dense, wrong_type
from torch_tropical._torch.modes import can_read

if TYPE_CHECKING:
    from numpy.typing import NDArray

Lengths: TypeAlias = "Tensor | Sequence[int] | NDArray[Any] | None"


def _check_range(name: str, lengths: Iterable[int], least: int, longest: int) -> None:
    for length in lengths:
        if not least <= length <= longest:
            raise ValueError(
                f"{name} holds {length}, but must be from {least} to the padded length, {longest}"
            )


def as_integers(name: str, given: Any) -> Tensor:
    """A tensor of any integer dtype. A list or a NumPy array goes to the CPU."""
    is_array = hasattr(given, "ndim") and hasattr(given, "copy")
    if not is_array and not isinstance(given, Tensor | list | tuple | range):
        raise wrong_type(name, given, "a tensor, a list or a NumPy array")
    try:
        if isinstance(given, Tensor):
            numbers = given
        elif is_array:  # A copy has no negative stride, and can be written to.
            numbers = torch.as_tensor(given.copy(), device="cpu")
        else:
            numbers = torch.tensor(given, device="cpu")
            numbers = numbers if numbers.numel() else numbers.long()
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must hold integers that fit int64, but: {error}") from None
    check_dense(name, numbers)
    if numbers.is_floating_point() or numbers.is_complex() or numbers.dtype == torch.bool:
        raise RuntimeError(f"{name} is {numbers.dtype}, but must have an integer dtype")
    return numbers


def checked_lengths(
    name: str, given: Any, batch: int, longest: int, device: torch.device, least: int = 1
) -> Tensor:
    """As int64 on that device. Where they cannot be read, the kernels must mind their range."""
    lengths = as_integers(name, given)
    if lengths.shape != (batch,):
        raise RuntimeError(f"{name} has shape {list(lengths.shape)}, but must have {[batch]}")
    if not can_read(lengths, device) or batch == 0:
        _check_range(name, given if isinstance(given, list | tuple | range) else (), least, longest)
        return lengths.to(device, torch.int64)
    # A copy is never pinned, so the caller's later edits cannot race with its transfer.
    on_host = lengths.to("cpu", torch.int64, copy=True)
    _check_range(name, map(int, on_host.aminmax()), least, longest)
    return on_host.to(device, non_blocking=True)
