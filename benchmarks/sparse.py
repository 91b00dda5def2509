"""Sparse times dense, beside a gather with scatter_reduce, and the ordinary sparse product."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

import torch_tropical as tt
from benchmarks.contenders import OURS
from benchmarks.measure import Record
from benchmarks.structured import ORDINARY, Product, timed

SCATTER = "scatter_reduce"
EVEN, POWER_LAW = "even", "power law"


@dataclass(frozen=True)
class SparseCase:
    """A square matrix with random columns."""

    shape: tuple[int, int, int]  # rows, mean entries in a row, dense columns
    spread: str = EVEN
    semiring: str = "max_plus"

    def described(self) -> dict[str, object]:
        names = {"semiring": self.semiring, "dtype": "float32", "data": "normal"}
        return {"shape": self.shape, **names, "layout": self.spread}

    def lengths(self) -> Tensor:
        """By Zipf's law, in a random order. No row is longer than the matrix is wide."""
        rows, mean, _ = self.shape
        if self.spread == EVEN:
            return torch.full((rows,), mean)
        shares = 1 / torch.arange(1, rows + 1, dtype=torch.float64)
        scale = float(mean)
        for _ in range(50):
            scale *= rows * mean / float((scale * shares).clamp(max=rows).sum())
        ends = (scale * shares).clamp(max=rows).cumsum(0).round().long()
        return ends.diff(prepend=ends.new_zeros(1))[torch.randperm(rows)]

    def operands(self, device: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The rows of the entries, their columns, their values and the dense matrix."""
        torch.manual_seed(0)
        size, _, width = self.shape
        rows = torch.repeat_interleave(self.lengths().to(device))
        columns = (rows * size + torch.randint_like(rows, size)).sort().values % size
        return rows, columns, *(torch.randn(x, device=device) for x in (len(rows), (size, width)))


_SHAPES = {
    "cuda": [(10**6, 16, 64), (10**5, 64, 256), (10**6, 16, 1), (10**7, 16, 1)],
    "cpu": [(10**5, 16, 64), (10**4, 64, 256), (10**5, 16, 1), (10**6, 16, 1)],
}


def scattered(rows: Tensor, columns: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    terms = values[:, None] + dense.index_select(0, columns)
    start = torch.full_like(dense, -math.inf)
    return start.scatter_reduce(0, rows[:, None].expand_as(terms), terms, "amax")


def measure(case: SparseCase, device: str) -> Record:
    rows, columns, values, dense = case.operands(device)
    offsets = torch.searchsorted(rows, torch.arange(len(dense) + 1, device=device))
    products: dict[str, Product] = {
        OURS: lambda *operands: tt.csr_matmul(offsets, columns, *operands, case.semiring)
    }
    best = scattered(rows, columns, values, dense)
    result = products[OURS](values, dense)
    if case.semiring == "log":
        weights = (values[:, None] + dense[columns] - best[rows]).exp()
        total = torch.zeros_like(dense).index_add(0, rows, weights)
        torch.testing.assert_close(result, best + total.log())
    else:
        torch.testing.assert_close(result, best, rtol=0, atol=0)
        shape = len(dense), len(dense)
        matrix = torch.sparse_csr_tensor(offsets, columns, values, shape, check_invariants=False)
        products[f"{OURS}, CSR tensor"] = lambda _, dense: tt.matmul(matrix, dense)
        products[SCATTER] = lambda *operands: scattered(rows, columns, *operands)
        products[ORDINARY] = lambda _, dense: matrix @ dense
    values_only = ORDINARY, f"{OURS}, CSR tensor"
    return {"case": case.described(), **timed(products, (values, dense), values_only)}


def sparse_products(device: str) -> Iterator[Record]:
    for shape in _SHAPES[device]:
        for spread in EVEN, POWER_LAW:
            yield measure(SparseCase(shape, spread), device)
    yield measure(SparseCase(_SHAPES[device][0], semiring="log"), device)
