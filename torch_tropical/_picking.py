"""Indexing by one tensor for each dimension, and its transpose, in every mode of differentiation.

PyTorch's own indexing fails in a vectorized Hessian whose outer Jacobian is in forward mode.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor


def _widened_dtype(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def widened(x: Tensor) -> Tensor:
    """In the dtype in which its gradients are summed."""
    return x.to(_widened_dtype(x))


def picked(x: Tensor, places: Sequence[Tensor], repeats: bool = True) -> Tensor:
    """x[places], widened. Only the sums of its gradient are worth a copy of x.

    PyTorch adds those one by one, so where places repeat they would drift in float32.
    """
    if not _requires_grad(x):
        # Unlike [], this does not read a 0-d index on the host.
        return widened(torch.ops.aten.index(x, places))
    positions = _positions(places, x.shape)
    entries = (x.double() if repeats else x).reshape(-1).gather(0, positions.reshape(-1))
    return entries.view(positions.shape).to(_widened_dtype(x))


def summed_into(shape: Sequence[int], places: Sequence[Tensor], amounts: Tensor) -> Tensor:
    """In float64."""
    positions = _positions(places, shape).expand(amounts.shape).reshape(-1)
    wide = amounts.double().reshape(-1)
    return wide.new_zeros(math.prod(shape)).scatter_add(0, positions, wide).view(shape)


def _positions(places: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
    positions = places[0]
    for place, size in zip(places[1:], shape[1:], strict=True):
        positions = positions * size + place
    return positions


def _requires_grad(x: Tensor) -> bool:
    """At any level of torch.func, or beneath it."""
    return x.requires_grad or (is_functorch_wrapped_tensor(x) and _requires_grad(get_unwrapped(x)))
