"""Gives a result the derivatives of the entries that it came from, through PyTorch's own operators.

Those have every mode and order. Indexing is written out here, because PyTorch's fails in a
vectorized Hessian whose outer Jacobian is in forward mode.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_tropical._dtypes import widened, widened_dtype
from torch_tropical._torch.modes import layers_of


def picked(x: Tensor, places: Sequence[Tensor], repeats: bool = True) -> Tensor:
    """x[places], widened to at least float32.

    Where places may repeat, a gradient goes through a float64 copy of x: PyTorch adds its parts one
    by one, which would drift in float32.
    """
    if not any(layer.requires_grad for layer in layers_of(x)):
        # Unlike [], this does not read a 0-d index on the host.
        return widened(torch.ops.aten.index(x, places))
    positions = _positions(places, x.shape)
    entries = _flat(x.double() if repeats else x).gather(0, _flat(positions))
    return entries.view(positions.shape).to(widened_dtype(x.dtype))


def summed_into(shape: Sequence[int], places: Sequence[Tensor], amounts: Tensor) -> Tensor:
    """Scatter-adds the amounts into zeros of that shape, in float64."""
    positions = _flat(_positions(places, shape).expand(amounts.shape))
    wide = _flat(amounts.double())
    return wide.new_zeros(math.prod(shape)).scatter_add(0, positions, wide).view(shape)


def _flat(x: Tensor) -> Tensor:
    """The older vmap lacks flatten, and a vmap over no samples cannot infer a size of -1."""
    return x.reshape(x.numel())


def _positions(places: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
    positions = places[0]
    for place, size in zip(places[1:], shape[1:], strict=True):
        positions = positions * size + place
    return positions


def link_sum(entries: Tensor, used: Tensor, dim: int = 1) -> Tensor:
    """Has the derivatives of the sum along dim, and a value that leaves the score as it is.

    That value is zero, unless an entry is infinite or NaN. Then the score already is.
    """
    entries = torch.where(used, entries, 0)
    return (entries - entries.detach().nan_to_num(0, 0, 0)).sum(dim)


def with_derivatives_of(similar: Tensor, values: Tensor) -> Tensor:
    """The values, with the derivatives of a tensor that equals them but for rounding."""
    return torch.where(similar.isfinite(), values + (similar - similar.detach()), similar)
