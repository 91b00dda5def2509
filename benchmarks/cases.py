"""The products that are timed, and their data."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

Shape = tuple[int, int, int, int]  # batch, M, N, K


@dataclass(frozen=True)
class Case:
    shape: Shape
    semiring: str = "max_plus"
    data: str = "normal"
    dtype: str = "float32"
    transposed: str = ""  # Names the operands that are stored column by column.
    with_peers: bool = False

    @property
    def terms(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        parts = [" x ".join(map(str, self.shape)), self.semiring, self.dtype, self.data]
        return ", ".join(parts + [f"{name} transposed" for name in self.transposed])

    def operands(self, device: str) -> tuple[Tensor, Tensor]:
        torch.manual_seed(0)
        batch, m, n, k = self.shape
        a, b = self._entries((batch, m, k), device), self._entries((batch, k, n), device)
        return (
            a.mT.contiguous().mT if "a" in self.transposed else a,
            b.mT.contiguous().mT if "b" in self.transposed else b,
        )

    def _entries(self, shape: tuple[int, ...], device: str) -> Tensor:
        x = torch.randn(shape, dtype=getattr(torch, self.dtype), device=device)
        if self.data == "all negative":
            return -x.abs()
        if self.data == "all positive":
            return x.abs()
        if self.data == "half zero":
            x = x.masked_fill(torch.rand_like(x) < 0.5, -math.inf)
        if self.data == "results of both signs":
            # Centres the median of the largest of K sums on zero.
            quantile = torch.tensor(0.5 ** (1 / self.shape[3]), dtype=torch.float64)
            x = x - torch.special.ndtri(quantile).item() / math.sqrt(2)
        return -x if self.semiring == "min_plus" else x


def _cube(side: int, batch: int = 1) -> Shape:
    return batch, side, side, side


def _kinds_of_data(shape: Shape) -> list[Case]:
    kinds = ["all negative", "half zero"]
    return [
        *(Case(shape, "max_plus", kind) for kind in kinds),
        *(Case(shape, "min_plus", kind) for kind in ["normal", "all positive", *kinds]),
    ]


def _variations(side: int) -> list[Case]:
    shape = _cube(side)
    return [
        Case(shape, "max_plus", "results of both signs"),
        Case(shape, "min_plus", "results of both signs"),
        Case(shape, "max_times"),
        Case(shape, transposed="a"),
        Case(shape, transposed="b"),
        Case(_cube(side + 1)),
        Case(shape, dtype="float64"),
    ]


def cases_for(device: str) -> list[Case]:
    if device == "cuda":
        square = [_cube(4096), _cube(1024), _cube(256, batch=64)]
        narrow = [_cube(32, batch=4096), (1, 1, 8192, 8192)]
    else:
        square = [_cube(1024)]
        narrow = [_cube(256, batch=4), _cube(32, batch=256), (1, 1, 2048, 2048)]
    return [
        *(Case(shape, with_peers=True) for shape in square + narrow),
        *(case for shape in square for case in _kinds_of_data(shape)),
        *_variations(square[0][1]),
    ]
