"""Checks the arguments of a convolution, for the functions and the layers alike."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from torch_tropical._arguments import as_count, check_alike, check_dense

Sizes = int | Sequence[int]
_LONGEST_STEP = 2**30  # As in csrc/conv/convolution.h.


def as_sizes(name: str, value: Any, dims: int, least: int = 1) -> tuple[int, ...]:
    """One number for each dimension, from as many or from one."""
    if type(value) is int and least <= value <= _LONGEST_STEP:  # The usual case, and quicker.
        return (value,) * dims
    given = value if isinstance(value, tuple | list) else (value,)
    if len(given) not in (1, dims):
        raise ValueError(f"{name} has {len(given)} numbers, but must have 1 or {dims}")
    sizes = tuple(as_count(name, x, least) for x in given)
    if max(sizes) > _LONGEST_STEP:
        raise ValueError(f"{name} is {max(sizes)}, but must be at most {_LONGEST_STEP}")
    return sizes if len(sizes) == dims else sizes * dims


class Window(NamedTuple):
    """How a window moves. `padding` lists what lies before each dimension, and then after each."""

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]


def as_window(taps: Sequence[int], stride: Any, padding: Any, dilation: Any) -> Window:
    dims = len(taps)
    stride, dilation = as_sizes("stride", stride, dims), as_sizes("dilation", dilation, dims)
    if not isinstance(padding, str):
        return Window(stride, as_sizes("padding", padding, dims, 0) * 2, dilation)
    if padding == "valid":
        return Window(stride, (0, 0) * dims, dilation)
    if padding != "same":
        raise ValueError(f"padding is {padding!r}, but must be 'same', 'valid' or numbers")
    if max(stride) > 1:
        raise ValueError(f"padding='same' needs a stride of 1, but stride is {stride}")
    totals = [step * (size - 1) for step, size in zip(dilation, taps, strict=True)]
    return Window(stride, (*[x // 2 for x in totals], *[x - x // 2 for x in totals]), dilation)


def check_ranks(x: Tensor, weight: Tensor, dims: int) -> None:
    check_dense("x", x)
    check_dense("weight", weight)
    if weight.dim() != dims + 2 or x.dim() not in (dims + 1, dims + 2):
        raise RuntimeError(
            f"conv{dims}d takes an x of {dims + 1} or {dims + 2} dimensions and a weight of "
            f"{dims + 2}, but their shapes are {list(x.shape)} and {list(weight.shape)}"
        )


def check_operands(
    x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int
) -> None:
    check_alike("x", x, "weight", weight)
    (_, inputs, *sizes), (filters, channels, *taps) = x.shape, weight.shape
    if inputs != channels * groups or filters % groups != 0:
        raise RuntimeError(
            f"with groups={groups}, a weight of shape {list(weight.shape)} needs a multiple of "
            f"{groups} filters and an x of {channels * groups} channels, but x has {inputs}"
        )
    for i, size in enumerate(taps):
        padded = sizes[i] + window.padding[i] + window.padding[len(taps) + i]
        if size == 0 or window.dilation[i] * (size - 1) >= padded:
            raise RuntimeError(
                f"the window {taps} with dilation {list(window.dilation)} must not be empty, nor "
                f"larger than the input {sizes} with its padding"
            )
    if bias is not None:
        check_dense("bias", bias)
        check_alike("x", x, "bias", bias)
        if bias.dim() != 1 or bias.shape[0] != filters:
            raise RuntimeError(f"bias must have shape [{filters}], but has {list(bias.shape)}")
