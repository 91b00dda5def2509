"""A product to be timed, and its data."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from tests.support.layouts import LAYOUTS

Shape = tuple[int, int, int, int]  # batch, M, N, K

# Those of a and b.
CASE_LAYOUTS = {
    "contiguous": ("contiguous", "contiguous"),
    "a transposed": ("transposed", "contiguous"),
    "b transposed": ("contiguous", "transposed"),
    "both transposed": ("transposed", "transposed"),
    "batch innermost": ("batch_innermost", "batch_innermost"),
    "broadcast weight": ("contiguous", "contiguous"),
}


@dataclass(frozen=True)
class Case:
    shape: Shape
    semiring: str = "max_plus"
    data: str = "normal"
    dtype: str = "float32"
    layout: str = "contiguous"
    peers: tuple[str, ...] = ()

    @property
    def terms(self) -> int:
        return math.prod(self.shape)

    def tensor_bytes(self, with_indices: bool) -> int:
        """Those of the operands and the outputs."""
        batch, m, n, k = self.shape
        entries = batch * m * (k + n) + self._b_batches() * k * n
        return entries * getattr(torch, self.dtype).itemsize + with_indices * 8 * batch * m * n

    def operands(self, device: str) -> tuple[Tensor, Tensor]:
        torch.manual_seed(0)
        batch, m, n, k = self.shape
        a, b = self.entries((batch, m, k), device), self.entries((self._b_batches(), k, n), device)
        if self.data == "one winner":
            a[..., k // 2] += 100
        a_layout, b_layout = CASE_LAYOUTS[self.layout]
        return LAYOUTS[a_layout](a), LAYOUTS[b_layout](b)

    def entries(self, shape: tuple[int, ...], device: str) -> Tensor:
        dtype = getattr(torch, self.dtype)
        if dtype == torch.bool:
            # At the first share, about half of the outputs are true.
            shares = {"normal": 0.8 / math.sqrt(self.shape[3]), "half zero": 0.5}
            return torch.rand(shape, device=device) < shares[self.data]
        if dtype.is_floating_point:
            return self._floats(shape, device).to(dtype)
        limits = torch.iinfo(dtype)
        bound = limits.max if self.data == "saturating" else min(limits.max // 4, 1000)
        x = torch.randint(-bound, bound, shape, dtype=dtype, device=device)
        if self.data in ("half zero", "half no edge"):  # In int32 min_plus, the second is 2**30.
            missing = limits.min if self.data == "half zero" else limits.min // 2 - 1
            x = x.masked_fill(torch.rand(shape, device=device) < 0.5, missing)
        return ~x if self.semiring.startswith("min") else x

    def _floats(self, shape: tuple[int, ...], device: str) -> Tensor:
        x = torch.randn(shape, device=device)
        if self.data == "all negative":
            return -x.abs()
        if self.data.startswith("scaled by "):
            return float(self.data.removeprefix("scaled by ")) * x
        if self.data == "a few wide":  # In log, an output needs repair where two such lines meet.
            return x.masked_fill(torch.rand_like(x) < 0.005 / self.shape[3], 1000)
        if self.data == "all positive":
            return x.abs()
        if self.data == "half zero":
            x = x.masked_fill(torch.rand_like(x) < 0.5, -math.inf)
        if self.data == "results of both signs":
            # Centres the median of the largest of K sums on zero.
            quantile = torch.tensor(0.5 ** (1 / self.shape[3]), dtype=torch.float64)
            x = x - torch.special.ndtri(quantile).item() / math.sqrt(2)
        return -x if self.semiring.startswith("min") else x

    def _b_batches(self) -> int:
        return 1 if self.layout == "broadcast weight" else self.shape[0]
