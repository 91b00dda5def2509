"""Turns weights into tensors, and picks the dtype in which they are summed."""

import functools
from collections.abc import Iterable, Mapping, Set
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from torch_tropical.problems._limits import MAX_WHOLE_SUM

Weights = Tensor | Iterable[float | Tensor]
_MOST_PLACES = 22  # A float holds no higher power of ten.
_MAX_COUNTED_SUM = 2**60
_TOO_LARGE = "whole weights must sum to less than 2**62, signs aside"


def as_vector(name: str, weights: Any) -> Tensor | list[Any]:
    """Numbers stay in a list, since the tensors beside them decide their dtype and device."""
    expected = f"{name} must be a 1-D tensor or a sequence of real numbers"
    if isinstance(weights, Tensor):
        if weights.ndim != 1:
            raise ValueError(f"{expected}, but has shape {tuple(weights.shape)}")
        if weights.is_complex() or weights.dtype == torch.bool or weights.layout != torch.strided:
            raise TypeError(f"{expected}, but is {weights.dtype} in layout {weights.layout}")
        return weights
    if isinstance(weights, Mapping | Set) or not isinstance(weights, Iterable):
        raise TypeError(f"{expected}, but is of type {type(weights).__name__}")
    items = list(weights)
    kinds = set(map(type, items))
    if strangers := [kind for kind in kinds if not issubclass(kind, Real | Tensor)]:
        raise TypeError(f"{expected}, but holds an item of type {strangers[0].__name__}")
    if not any(issubclass(kind, Tensor) for kind in kinds):
        return items
    # Stacking keeps the gradients of single weights.
    device = next(item.device for item in items if isinstance(item, Tensor))
    return as_vector(name, torch.stack([torch.as_tensor(item, device=device) for item in items]))


def as_tensors(
    vectors: Mapping[str, Tensor | list[Any]], default_device: torch.device | None
) -> tuple[dict[str, Tensor], torch.dtype]:
    """The vectors on one device, and the dtype of their sums. Tensors are not copied."""
    given = {name: x for name, x in vectors.items() if isinstance(x, Tensor)}
    devices = {x.device for x in given.values()}
    if len(devices) > 1:
        places = " and ".join(f"{name} on {x.device}" for name, x in given.items())
        raise ValueError(f"the weights must share a device, but there are {places}")
    device = devices.pop() if devices else default_device
    tensors = {
        name: x if isinstance(x, Tensor) else _tensor_of(x, device) for name, x in vectors.items()
    }
    dtype = _promoted((given or tensors).values())
    if not dtype.is_floating_point and any(x.is_floating_point() for x in tensors.values()):
        dtype = torch.float64
    return tensors, dtype


def working_dtype(weights: dict[str, Tensor], dtype: torch.dtype) -> torch.dtype:
    """The narrowest dtype of at least four bytes that holds every sum of the weights."""
    total = 0.0
    for name, x in weights.items():
        sizes = x.detach().double().abs()
        if not sizes.isfinite().all():
            at = int((~sizes.isfinite()).nonzero()[0])
            raise ValueError(f"{name} must be finite, but {name}[{at}] is {x[at].item()}")
        total += sizes.sum().item()
    if dtype.is_floating_point:
        dtype = torch.promote_types(dtype, torch.float32)
        if total > torch.finfo(dtype).max:
            raise OverflowError(f"the sum of the weights, signs aside, does not fit in {dtype}")
        return dtype
    if total >= MAX_WHOLE_SUM:
        raise OverflowError(_TOO_LARGE)
    return torch.int32 if total < torch.iinfo(torch.int32).max else torch.int64


def check_exponents(exponents: Tensor, tables: int) -> None:
    """Refuses those of which so many could add up to infinity."""
    if not (exponents.detach().abs() * tables).isfinite().all():
        raise OverflowError(f"beta times the weights does not fit in {exponents.dtype}")


def in_decimal_units(weights: dict[str, Tensor]) -> tuple[dict[str, Tensor], int]:
    """The weights times the least power of ten that makes them integers, and that power."""
    decimals = {name: _as_decimals(x.detach().cpu()) for name, x in weights.items()}
    most = max((int(places.max()) for _, places in decimals.values() if len(places)), default=0)
    total = sum(x.detach().double().abs().sum().item() for x in weights.values())
    if most > _MOST_PLACES:
        raise OverflowError(
            f"counting needs exact ties, but a weight has more than {_MOST_PLACES} places after "
            "the point. Round the weights, or scale them up"
        )
    if total * 10**most >= _MAX_COUNTED_SUM:
        raise OverflowError(
            "counting needs exact ties, but in units of their last decimal digit the weights sum "
            "to more than 2**60. Round them to fewer digits"
        )
    units = {
        name: (digits.long() * 10 ** (most - places)).to(weights[name].device)
        for name, (digits, places) in decimals.items()
    }
    return units, 10**most


def _as_decimals(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each number's digits, with the fewest places after the point that round to it."""
    if not x.is_floating_point():
        return x, torch.zeros_like(x, dtype=torch.int64)
    digits, places = x.double(), torch.full_like(x, _MOST_PLACES + 1, dtype=torch.int64)
    for count in range(_MOST_PLACES, -1, -1):
        rounded = (x.double() * float(10**count)).round()
        suffices = (rounded / float(10**count)).to(x.dtype) == x
        digits, places = torch.where(suffices, rounded, digits), places.masked_fill(suffices, count)
    return digits, places


def narrowed(value: Tensor, dtype: torch.dtype) -> Tensor:
    result = value.to(dtype)
    if not dtype.is_floating_point and result.item() != value.item():
        raise OverflowError(f"the best value, {value.item()}, does not fit in the weights' {dtype}")
    return result


def _promoted(tensors: Iterable[Tensor]) -> torch.dtype:
    return functools.reduce(torch.promote_types, (x.dtype for x in tensors))


def _tensor_of(numbers: list[Any], device: torch.device | None) -> Tensor:
    if not all(issubclass(kind, Integral) for kind in set(map(type, numbers))):
        return torch.tensor(list(map(float, numbers)), dtype=torch.float64, device=device)
    whole = list(map(int, numbers))
    if sum(map(abs, whole)) >= MAX_WHOLE_SUM:
        raise OverflowError(_TOO_LARGE)
    return torch.tensor(whole, dtype=torch.int64, device=device)
