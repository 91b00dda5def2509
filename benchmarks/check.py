"""Compares results with the tests' definition of the product, on a sample of the outputs."""

import math

import torch
from torch import Tensor

from tests.support.definition import product

CHECKED_TERMS = 2**21


def _spread(size: int, count: int) -> Tensor:
    """Includes the first and the last."""
    return torch.linspace(0, size - 1, min(size, count), dtype=torch.float64).long()


def check_equal(name: str, actual: Tensor, expected: Tensor) -> None:
    if not torch.equal(actual.to(expected), expected):
        raise AssertionError(f"{name} gave a wrong result")


class Sample:
    """All tensors have three dimensions, and b may have one batch for all."""

    def __init__(self, a: Tensor, b: Tensor, semiring: str, c: Tensor | None = None) -> None:
        outputs = CHECKED_TERMS // a.shape[2]
        batches = _spread(len(a), 2 if outputs < 256 else 5)[:, None, None]
        side = min(max(math.isqrt(outputs // len(batches)), 2), 64)
        rows, columns = _spread(a.shape[1], side), _spread(b.shape[2], side)
        self._places = batches, rows[:, None], columns
        left = a[batches[..., 0], rows]
        right = b.mT[batches[..., 0] % len(b), columns].mT
        self._expected = product(left, right, semiring, None if c is None else c[self._places])

    def check(self, name: str, result: tuple[Tensor, ...]) -> None:
        """The result is the values, or the values and the indices."""
        for actual, expected in zip(result, self._expected, strict=False):
            check_equal(name, actual[self._places], expected)
