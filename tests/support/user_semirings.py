"""Semirings as users write them, and their products by broadcasting the same functions.

Each kernel takes seconds to compile, so the tests share these.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn.functional import softplus

import torch_tropical as tt
from tests.support.code_paths import AUTOMATIC, forcing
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
        return self.add in ("max", "min")

    def terms(self, a, b):
        """With k last."""
        x, y = torch.broadcast_tensors(a[..., :, None, :], b.mT[..., None, :, :])
        return self.multiply(x, y).to(a.dtype)

    def total(self, terms):
        """Along the last dimension, which is not empty."""
        if self.has_winner:
            return (terms.max(-1) if self.add == "max" else terms.min(-1)).values
        if self.add in ("sum", "logsumexp"):
            return getattr(terms, self.add)(-1).to(terms.dtype)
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
ADDER = Written("adder", "sum", lambda x, y: -_gap(x, y), 0)
# In these two the operands do not commute, and no derivative vanishes.
BENT = Written("bent", "sum", lambda x, y: x * torch.tanh(x - 2 * y), 0)
SOFT = Written("soft", "logsumexp", lambda x, y: x + softplus(y) * x.sigmoid() - y * y, -INF)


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


def with_gradients(product, inputs):
    leaves = [x.detach().requires_grad_() for x in inputs]
    values = product(*leaves)
    grad = (torch.arange(values.numel()) % 5 - 1).view(values.shape).to(values)
    return values.detach(), *torch.autograd.grad(values, leaves, grad)


def assert_sum_is_as_written(written, a, b, c, paths=(AUTOMATIC,)):
    """The values and gradients of "sum" or "logsumexp". Half precision is rounded once."""
    expected = with_gradients(written.product, [x.cpu().double() for x in (a, b, c)])
    error = 1e-12 if a.dtype == torch.float64 else 1e-5
    for path in paths:
        with forcing(a.device.type, path):
            actual = with_gradients(lambda a, b, c: tt.addmm(c, a, b, written.semiring), (a, b, c))
        for x, exact in zip(actual, expected, strict=True):
            assert x.dtype == a.dtype
            torch.testing.assert_close(
                x.cpu().double(),
                exact,
                rtol=error + torch.finfo(a.dtype).eps / 2,
                atol=error * max([1, *exact.nan_to_num(0, 0, 0).abs().flatten().tolist()]),
                msg=lambda text, path=path: f"{written.name}, {path}: {text}",
            )
