"""Turns weights, in whatever form they are given, into tensors."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from fractions import Fraction
from numbers import Integral, Rational, Real
from typing import Any

import torch
from torch import Tensor

from torch_tropical.problems._limits import MAX_WHOLE_SUM

Weights = Tensor | Iterable[float | Tensor] | Mapping[Any, float | Tensor]
TOO_LARGE = "whole weights must sum to less than 2**62, signs aside"
_NARROW_NUMPY_FLOATS = {"float16": torch.float16, "float32": torch.float32}


class Vector:
    """Refers to the tensors among the weights, and copies the numbers.

    Attributes:
        tensor_dtype: That of the tensors, if there are any. `device` is theirs too.
        narrow: The positions of the single weights that came in each float narrower than float64.
    """

    def __init__(self, name: str, weights: Any) -> None:
        self._singles: dict[int, Tensor] = {}
        self.narrow: defaultdict[torch.dtype, list[int]] = defaultdict(list)
        if isinstance(weights, Tensor):
            self._base, tensors = _checked(name, weights, 1), [weights]
        else:
            self._base = self._take_items(name, weights)
            tensors = list(self._singles.values())
        self.tensor_dtype = promoted(x.dtype for x in tensors) if tensors else None
        self.device = tensors[0].device if tensors else None
        if self._singles and self.tensor_dtype and self.tensor_dtype.is_floating_point:
            self._base = as_float64(self._base)

    def __len__(self) -> int:
        return len(self._base)

    def read(self, device: torch.device | None) -> Tensor:
        """The weights as they are now, with the gradients of the tensors among them."""
        base = self._base.to(device)
        if not self._singles:
            return base
        positions = base.new_tensor(list(self._singles), dtype=torch.int64)
        return base.index_put(
            (positions,), torch.stack([x.to(base) for x in self._singles.values()])
        )

    def _take_items(self, name: str, weights: Any) -> Tensor:
        """Returns the numbers, with 0 in the place of each tensor."""
        is_sequence = isinstance(weights, Iterable) and getattr(weights, "ndim", None) != 0
        if not is_sequence or isinstance(weights, Mapping | Set | bytes | bytearray):
            raise TypeError(f"{_expected(name)}, but is of type {type(weights).__name__}")
        items = list(weights)
        if set(map(type, items)) <= {int, float}:
            return _tensor_of(items)
        for position, item in enumerate(items):
            if isinstance(item, Tensor):
                self._singles[position], items[position] = _checked(name, item, 0), 0
                if item.is_floating_point() and item.dtype != torch.float64:
                    self.narrow[item.dtype].append(position)
                continue
            if not isinstance(item, Real) and getattr(item, "shape", None) == ():
                item = items[position] = item[()]
            if not isinstance(item, Real):
                kind = type(item).__name__
                raise TypeError(f"{_expected(name)}, but holds an item of type {kind}")
            if dtype := _NARROW_NUMPY_FLOATS.get(type(item).__name__):
                self.narrow[dtype].append(position)
        return _tensor_of(items)


def shared_device(vectors: Mapping[str, Vector]) -> torch.device | None:
    devices = {name: x.device for name, x in vectors.items() if x.device is not None}
    if len(set(devices.values())) > 1:
        places = " and ".join(f"{name} on {device}" for name, device in devices.items())
        raise ValueError(f"the weights must share a device, but there are {places}")
    return next(iter(devices.values()), None)


def value_dtype(vectors: Iterable[Vector], weights: Iterable[Tensor]) -> torch.dtype:
    """The tensors decide, unless they are integers and the numbers beside them are not."""
    dtype = promoted(x.dtype for x in weights)
    given = promoted([x.tensor_dtype for x in vectors if x.tensor_dtype] or [dtype])
    return given if given.is_floating_point == dtype.is_floating_point else torch.float64


def promoted(dtypes: Iterable[torch.dtype]) -> torch.dtype:
    return functools.reduce(torch.promote_types, set(dtypes))


def as_float64(weights: Tensor) -> Tensor:
    """Refuses integers that would be rounded."""
    if weights.dtype == torch.int64:
        _check_digits(weights[weights.abs() > 2**53].tolist())
    return weights.double()


def _check_digits(numbers: Iterable[Any]) -> None:
    for x in numbers:
        whole = int(x.numerator) // int(x.denominator) if isinstance(x, Rational) else 0
        if whole != float(whole) and whole != Fraction(repr(float(whole))):
            raise OverflowError(
                f"the weight {whole!s:.40} would lose its last digits, since weights are added in "
                "float64 unless all are whole and sum to less than 2**62. Round it"
            )


def _expected(name: str) -> str:
    return f"{name} must be a 1-D tensor, or a sequence or dict of real numbers"


def _checked(name: str, x: Tensor, ndim: int) -> Tensor:
    if x.ndim != ndim:
        verb = "has" if ndim else "holds a tensor of"
        raise ValueError(f"{_expected(name)}, but {verb} shape {tuple(x.shape)}")
    if x.is_complex() or x.dtype == torch.bool or x.layout != torch.strided:
        raise TypeError(f"{_expected(name)}, but is {x.dtype} in layout {x.layout}")
    return x


def _tensor_of(numbers: list[Any]) -> Tensor:
    if all(issubclass(kind, Integral) for kind in set(map(type, numbers))):
        whole = list(map(int, numbers))
        if sum(map(abs, whole)) >= MAX_WHOLE_SUM:
            raise OverflowError(TOO_LARGE)
        return torch.tensor(whole, dtype=torch.int64)
    floats = list(map(float, numbers))
    if max(map(abs, floats)) >= 2**53:
        _check_digits(numbers)
    return torch.tensor(floats, dtype=torch.float64)
