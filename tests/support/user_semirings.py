"""Semirings as users write them, and their products by broadcasting the same functions.

Each kernel takes seconds to compile, so the tests share these.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

import torch_tropical as tt
from tests.support.reference import assert_identical

INF = math.inf


@dataclass(frozen=True)
class Written:
    name: str
    add: str | Callable
    multiply: Callable
    zero: float
    one: float | None = None

    @functools.cached_property
    def semiring(self):
        return tt.define_semiring(self.name, self.add, self.multiply, self.zero, self.one)

    @property
    def has_winner(self):
        return isinstance(self.add, str)

    def terms(self, a, b):
        """With k last."""
        x, y = torch.broadcast_tensors(a[..., :, None, :], b.mT[..., None, :, :])
        return self.multiply(x, y).to(a.dtype)

    def total(self, terms):
        """Along the last dimension, which is not empty."""
        if self.has_winner:
            return (terms.max(-1) if self.add == "max" else terms.min(-1)).values
        sums = terms.double() if terms.is_floating_point() else terms
        while (count := sums.shape[-1]) > 1:
            pairs = self.add(sums[..., : count - 1 : 2], sums[..., 1::2])
            sums = torch.cat([pairs, sums[..., count // 2 * 2 :]], -1)
        return sums[..., 0].to(terms.dtype)

    def product(self, a, b, c=None):
        terms = self.terms(a, b)
        if c is not None:
            terms = torch.cat([c.expand(terms.shape[:-1])[..., None], terms], -1)
        return self.total(terms)

    def indices(self, a, b):
        terms, best = self.terms(a, b), self.product(a, b)
        first = ((terms == best[..., None]) | terms.isnan()).byte().argmax(-1)
        limits = (-INF, INF) if a.is_floating_point() else _limits(a.dtype)
        return first.masked_fill(best == limits[self.add == "min"], -1)


def _limits(dtype):
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max


def _gap(x, y):
    return (x - y).abs()


def _sum(s, t):
    return s + t


CHEBYSHEV = Written("chebyshev", "max", _gap, 0)
MANHATTAN = Written("manhattan", _sum, _gap, 0)
MAX_PLUS = Written("own max_plus", "max", _sum, -INF, 0)
# In these two neither the operands commute, nor does the zero absorb.
LOPSIDED = Written("lopsided", "min", lambda x, y: x * 2 - y, INF)
LOPSIDED_SUM = Written("lopsided sum", _sum, lambda x, y: x * 2 - y + 1, 0)
LUKASIEWICZ = Written("Łukasiewicz", "max", lambda x, y: (x + y - 1).clamp(min=0), 0, 1)
CAPPED = Written("capped", "min", lambda x, y: (x + y).clamp(max=12), INF, 0)
REAL = Written("real", _sum, lambda x, y: x * y, 0, 1)
BITS = Written("bits", lambda s, t: s | t, lambda x, y: x & y, 0, -1)


def whole_numbers(*shape, dtype=torch.float32, device="cpu", low=-9, high=10):
    """Their sums are exact in any order, and their terms often tie."""
    return torch.randint(low, high, shape).to(device, dtype)


def assert_is_as_written(written, a, b, c=None, context=""):
    x, y = a.cpu(), b.cpu()
    context = (
        f"{written.name}, {list(a.shape)} {a.stride()}, {list(b.shape)} {b.stride()} {context}"
    )
    expected = written.product(x, y)
    assert_identical(tt.matmul(a, b, written.semiring), expected, context)
    if c is not None:
        assert_identical(
            tt.addmm(c, a, b, written.semiring), written.product(x, y, c.cpu()), context
        )
    if written.has_winner:
        values, indices = tt.matmul_with_indices(a, b, written.semiring)
        assert_identical(values, expected, context)
        assert_identical(indices, written.indices(x, y), context)
