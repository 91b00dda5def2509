"""Integer arithmetic on tensors that stops at the dtype's extremes, as in csrc/jit/arithmetic.h."""

import torch
from torch import Tensor


def _saturated(overflows: Tensor, is_negative: Tensor, wrapped: Tensor) -> Tensor:
    limits = torch.iinfo(wrapped.dtype)
    saturated = wrapped.masked_fill(overflows, limits.max)
    return saturated.masked_fill(overflows & is_negative, limits.min)


def add(x: Tensor, y: Tensor) -> Tensor:
    wrapped = x + y
    return _saturated((x ^ wrapped) & (y ^ wrapped) < 0, x < 0, wrapped)


def sub(x: Tensor, y: Tensor) -> Tensor:
    wrapped = x - y
    return _saturated((x ^ wrapped) & (x ^ y) < 0, x < 0, wrapped)


def mul(x: Tensor, y: Tensor) -> Tensor:
    # Up to 1.5 times the maximum, an overflow shows as a wrong sign. Past that float64 tells.
    wrapped, rough = x * y, x.double() * y.double()
    is_far = rough.abs() > 1.5 * torch.iinfo(x.dtype).max
    return _saturated(is_far | ((wrapped < 0) != (rough < 0)), rough < 0, wrapped)


def neg(x: Tensor) -> Tensor:
    return -x.clamp(min=-torch.iinfo(x.dtype).max)


def absolute(x: Tensor) -> Tensor:
    return torch.maximum(x, neg(x))


def power(x: Tensor, y: Tensor) -> Tensor:
    wrapped, rough = torch.pow(x, y), x.double().abs() ** y.clamp(min=0).double()
    is_negative = (x < 0) & (y & 1 == 1)
    is_far = rough > 1.5 * torch.iinfo(x.dtype).max
    return _saturated((is_far | ((wrapped < 0) != is_negative)) & (y > 0), is_negative, wrapped)


def floordiv(x: Tensor, y: Tensor) -> Tensor:
    """A division by 0 gives the extreme that stands for the floats' infinity, and 0 // 0 is 0."""
    quotient = torch.where(y == -1, neg(x), x // y.masked_fill((y == 0) | (y == -1), 1))
    return _saturated((y == 0) & (x != 0), x < 0, quotient)


def lshift(x: Tensor, count: Tensor) -> Tensor:
    wrapped = x << count
    return _saturated((wrapped >> count != x) & (count >= 0), x < 0, wrapped)
