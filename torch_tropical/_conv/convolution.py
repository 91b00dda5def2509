"""The public convolutions."""

from typing import Any

import torch
from torch import Tensor

from torch_tropical._arguments import as_count, check_dtype, check_flag
from torch_tropical._conv.arguments import Sizes, Window, as_window, check_operands, check_ranks
from torch_tropical._conv.operators import CONV
from torch_tropical._matmul.product import ValuesAndIndices
from torch_tropical._matmul.structured import product
from torch_tropical._semiring.semiring import Semiring, as_text, find_semiring
from torch_tropical._semiring.temperature import Temperature
from torch_tropical._torch.autocast import autocast


def _has_channels_last(x: Tensor) -> bool:
    """Goes by the strides of dimensions of size 1 too, as PyTorch's convolution does."""
    return x.dim() > 3 and x.stride(1) == 1 and (x.stride(-1) > 1 or x.stride(0) > x.shape[1])


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    window: Window,
    groups: int,
    semiring: str,
    return_indices: bool = False,
    temperature: Temperature = None,
) -> Any:
    """For operands of the right ranks."""
    is_single = x.dim() < weight.dim()
    x, weight = autocast(x.unsqueeze(0) if is_single else x), autocast(weight)
    if x.dtype == torch.uint8:
        x = _from_bytes(x, weight.dtype)
    if isinstance(bias, Tensor):
        bias = autocast(bias)
    check_operands(x, weight, bias, window, groups)
    found = find_semiring(semiring)
    check_dtype("x and weight have", x.dtype, found.name, found.dtypes)
    addend = None if bias is None else bias.view(bias.shape[0], *[1] * (x.dim() - 2))
    pattern = *window, _has_channels_last(x) or _has_channels_last(weight)

    operators = CONV.values, CONV.with_indices if return_indices else None
    values, *indices = product(*operators, (addend, x, weight), pattern, semiring, temperature)
    if not return_indices:
        return values[0] if is_single else values
    k = (indices[0] if bias is None else indices[0].clamp(min=-1)).long()
    return ValuesAndIndices(values[0], k[0]) if is_single else ValuesAndIndices(values, k)


def _from_bytes(x: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype == torch.int8:
        raise RuntimeError(
            "x is uint8, which does not fit in the weight's int8. Use a wider weight"
        )
    return x.to(dtype)


def _checked(
    dims: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    steps: tuple[Any, Any, Any],
    groups: int,
    semiring: str | Semiring,
    return_indices: bool,
    temperature: Temperature,
) -> Any:
    check_ranks(x, weight, dims)
    check_flag("return_indices", return_indices)
    window, groups = as_window(weight.shape[2:], *steps), as_count("groups", groups, 1)
    return convolve(x, weight, bias, window, groups, as_text(semiring), return_indices, temperature)


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    semiring: str | Semiring = "max_plus",
    *,
    return_indices: bool = False,
    temperature: Temperature = None,
) -> Any:
    """Like :func:`conv2d`, for an ``x`` of shape ``(N, C, L)`` or ``(C, L)``."""
    steps = stride, padding, dilation
    return _checked(1, x, weight, bias, steps, groups, semiring, return_indices, temperature)


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    semiring: str | Semiring = "max_plus",
    *,
    return_indices: bool = False,
    temperature: Temperature = None,
) -> Any:
    """``y[o, i, j] = bias[o] ⊕ ⊕ x[c, i + u, j + v] ⊗ weight[o, c, u, v]``, over c, u and v.

    Shapes and arguments follow :func:`torch.nn.functional.conv2d`, so the window is not flipped.
    Padding adds no term. The result is channels-last if ``x`` or ``weight`` is.

    Args:
        x: Of shape ``(N, C, H, W)`` or ``(C, H, W)``, with any strides. It has the weight's dtype,
            or is uint8 and is converted to that.
        weight: Of shape ``(O, C // groups, kH, kW)``.
        bias: One more term for each filter, of shape ``(O,)``. It wins ties.
        stride: The step from one window to the next.
        padding: How far windows reach past each border, or ``"same"`` or ``"valid"``.
        dilation: The step between a window's entries.
        groups: Into how many separate convolutions the channels and filters fall.
        semiring: Any that :func:`matmul` takes.
        return_indices: Whether to return :class:`ValuesAndIndices`. An index is the winner's flat
            position in ``weight[o]``, or -1 where the bias or nothing wins.
        temperature: As in :func:`matmul`.
    """
    steps = stride, padding, dilation
    return _checked(2, x, weight, bias, steps, groups, semiring, return_indices, temperature)


def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    semiring: str | Semiring = "max_plus",
    *,
    return_indices: bool = False,
    temperature: Temperature = None,
) -> Any:
    """Like :func:`conv2d`, for an ``x`` of shape ``(N, C, D, H, W)`` or ``(C, D, H, W)``."""
    steps = stride, padding, dilation
    return _checked(3, x, weight, bias, steps, groups, semiring, return_indices, temperature)
