"""Indexing by one tensor for each dimension, and its transpose, in every mode of differentiation.

PyTorch's own indexing fails in a vectorized Hessian whose outer Jacobian is in forward mode.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor


def widened(x: Tensor) -> Tensor:
    """In the dtype in which its gradients are summed."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def picked(x: Tensor, places: Sequence[Tensor]) -> Tensor:
    """x[places], widened. Only the sums of its gradient are worth a copy of x."""
    if not _requires_grad(x):
        # Unlike [], this does not read a 0-d index on the host.
        return widened(torch.ops.aten.index(x, places))
    positions = _positions(places, x.shape)
    return widened(x).reshape(-1).gather(0, positions.reshape(-1)).view(positions.shape)


def summed_into(shape: Sequence[int], places: Sequence[Tensor], amounts: Tensor) -> Tensor:
    positions = _positions(places, shape).expand(amounts.shape).reshape(-1)
    sums = amounts.new_zeros(math.prod(shape)).scatter_add(0, positions, amounts.reshape(-1))
    return sums.view(shape)


def _positions(places: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
    positions = places[0]
    for place, size in zip(places[1:], shape[1:], strict=True):
        positions = positions * size + place
    return positions


def _requires_grad(x: Tensor) -> bool:
    """At any level of torch.func, or beneath it."""
    return x.requires_grad or (is_functorch_wrapped_tensor(x) and _requires_grad(get_unwrapped(x)))
