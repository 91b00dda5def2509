"""Brings a product with a sparse operand to the operators of csr.py, and its results back."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_tropical._arguments import check_alike, check_dense, check_dtype
from torch_tropical._dtypes import dtype_name
from torch_tropical._matmul.checks import check_addend, check_shapes
from torch_tropical._matmul.csr import CSR, CSR_WITH_COLUMNS
from torch_tropical._matmul.structured import product
from torch_tropical._semiring.semiring import find_semiring
from torch_tropical._semiring.temperature import Temperature
from torch_tropical._sparse.layouts import CompressedRows, compressed_rows
from torch_tropical._torch import library
from torch_tropical._torch.autocast import autocast
from torch_tropical._torch.modes import uncompiled

Results = tuple[Tensor, ...]  # The values, and perhaps the indices.


def multiply_rows(
    c: Tensor | None,
    rows: CompressedRows,
    dense: Tensor,
    semiring: str,
    with_indices: bool,
    temperature: Temperature = None,
    sparse_is_a: bool = True,
) -> Results:
    """The values and the dense matrices have batches that broadcast. `c` has the result's shape."""
    row_offsets, columns, values = rows
    batch = dense.shape[:-2]
    if values.dim() > 1:
        batch = torch.broadcast_shapes(values.shape[:-1], batch)
    if batch:

        def in_one_batch(x: Tensor, dims: int) -> Tensor:
            shape = x.shape[-dims:]
            return x.expand(*batch, *shape).reshape(math.prod(batch), *shape)

        row_offsets, columns, values = [in_one_batch(x, 1) for x in rows]
        c, dense = None if c is None else in_one_batch(c, 2), in_one_batch(dense, 2)

    operators = CSR.values, CSR_WITH_COLUMNS if with_indices else None
    operands = (c, values, dense) if sparse_is_a else (c, dense, values)
    pattern = row_offsets, columns, sparse_is_a
    results = product(*operators, operands, pattern, semiring, temperature)[::2]
    return tuple(x.view(*batch, *x.shape[1:]) for x in results) if len(batch) > 1 else results


def multiply_csr(
    row_offsets: Tensor,
    columns: Tensor,
    values: Tensor,
    dense: Tensor,
    semiring: str,
    with_indices: bool,
    temperature: Temperature = None,
) -> Results:
    for name, x in ("row_offsets", row_offsets), ("columns", columns):
        check_dense(name, x)
        if x.dim() != 1 or x.dtype not in (torch.int32, torch.int64):
            raise RuntimeError(
                f"{name} must be a vector of int32 or int64, but is {dtype_name(x.dtype)} of "
                f"shape {list(x.shape)}"
            )
    check_dense("values", values)
    check_dense("dense", dense)
    values, dense = autocast(values), autocast(dense)
    _check_dtypes("values", values, "dense", dense, semiring)
    if values.dim() == 0 or dense.dim() == 0 or values.shape[-1] != columns.shape[0]:
        raise RuntimeError(
            f"values must end in a dimension of {columns.shape[0]} like columns, and dense must "
            f"have one, but their shapes are {list(values.shape)} and {list(dense.shape)}"
        )
    sizes = zip(values.shape[-2::-1], dense.shape[-3::-1], strict=False)
    if any(x != y and x != 1 and y != 1 for x, y in sizes):
        raise RuntimeError(
            f"the batches of values {list(values.shape)} and dense {list(dense.shape)} do not "
            "broadcast"
        )
    if row_offsets.shape[0] == 0:
        raise RuntimeError("row_offsets is empty, but must start with 0")
    rows, is_vector = CompressedRows(row_offsets, columns, values), dense.dim() == 1
    matrices = dense.unsqueeze(-1) if is_vector else dense
    results = multiply_rows(None, rows, matrices, semiring, with_indices, temperature)
    return tuple(x.squeeze(-1) for x in results) if is_vector else results


@uncompiled
def multiply_sparse(
    c: Tensor | None,
    a: Tensor,
    b: Tensor,
    semiring: str,
    with_indices: bool = False,
    temperature: Temperature = None,
) -> Results:
    """Dense times sparse runs as the transpose of the sparse matrix times that of the dense one."""
    sparse_is_a = a.layout != torch.strided
    (name, sparse), (dense_name, dense) = (("a", a), ("b", b))[:: 1 if sparse_is_a else -1]
    if dense.layout != torch.strided:
        raise RuntimeError("a and b are both sparse, but one must be dense")
    check_dense(dense_name, dense)
    row_offsets, columns, values = compressed_rows(name, sparse, transposed=not sparse_is_a)
    values, dense = autocast(values), autocast(dense)
    _check_dtypes(name, values, dense_name, dense, semiring)
    shape = check_shapes(a.shape, b.shape)
    is_vector = dense.dim() == 1

    def oriented(x: Tensor) -> Tensor:
        return x.unsqueeze(-1) if is_vector else x if sparse_is_a else x.mT

    if c is not None:
        check_dense("c", c)
        check_alike(dense_name, dense, "c", c := autocast(c))
        check_addend(c.shape, shape)
        c = oriented(c.expand(shape))
    rows, dense = CompressedRows(row_offsets, columns, values), oriented(dense)
    options = semiring, with_indices, temperature, sparse_is_a
    if sparse.dim() == 2:
        results = multiply_rows(c, rows, dense, *options)
    else:
        height = sparse.shape[-2 if sparse_is_a else -1]
        results = _multiply_block(c, rows, sparse.shape[:-2], height, dense, options)
    if is_vector:
        results = tuple(x.squeeze(-1) for x in results)
    return tuple((x if is_vector or sparse_is_a else x.mT).contiguous() for x in results)


def _multiply_block(
    c: Tensor | None,
    block: CompressedRows,
    sparse_batch: Sequence[int],
    height: int,
    dense: Tensor,
    options: tuple[Any, ...],
) -> Results:
    """A batch of sparse matrices is one block-diagonal matrix, times the dense ones in a column.

    The dimensions along which the sparse batch is broadcast move to the front, and stay a batch.
    """
    batch, (inner, width) = torch.broadcast_shapes(sparse_batch, dense.shape[:-2]), dense.shape[-2:]
    padded = *[1] * (len(batch) - len(sparse_batch)), *sparse_batch
    shared = [dim for dim, size in enumerate(padded) if size != batch[dim]]
    front, matrices = list(range(len(shared))), math.prod(sparse_batch)

    def in_a_column(x: Tensor) -> Tensor:
        moved = x.expand(*batch, *x.shape[-2:]).movedim(shared, front)
        return moved.reshape(*moved.shape[: len(shared)], matrices * x.shape[-2], width)

    row_offsets, columns, values = block
    entries = torch.arange(len(columns), device=columns.device)
    ends = row_offsets[height :: max(height, 1)].contiguous()
    shifted = torch.searchsorted(ends, entries, right=True) * inner + columns
    columns = torch.where((columns >= 0) & (columns < inner), shifted, -1)
    results, *k = multiply_rows(
        c if c is None else in_a_column(c),
        CompressedRows(row_offsets, columns, values),
        in_a_column(dense),
        *options,
    )
    own = [size for dim, size in enumerate(batch) if dim not in shared]
    shape = *results.shape[:-2], *own, height, width
    indices = [torch.where(x < 0, x, x % max(inner, 1)) for x in k]
    return tuple(x.view(shape).movedim(front, shared) for x in (results, *indices))


def _check_dtypes(name: str, values: Tensor, dense_name: str, dense: Tensor, text: str) -> None:
    check_alike(name, values, dense_name, dense)
    semiring = find_semiring(text)
    check_dtype(f"{name} and {dense_name} have", dense.dtype, semiring.name, semiring.dtypes)


def _csr_matmul(
    row_offsets: Tensor, columns: Tensor, values: Tensor, dense: Tensor, semiring: str = "max_plus"
) -> Tensor:
    return multiply_csr(row_offsets, columns, values, dense, semiring, False)[0]


def _csr_matmul_with_indices(
    row_offsets: Tensor,
    columns: Tensor,
    values: Tensor,
    dense: Tensor,
    semiring: str = "max_plus",
    return_indices: bool = True,
) -> Results:
    values, *indices = multiply_csr(row_offsets, columns, values, dense, semiring, return_indices)
    return values, indices[0] if indices else values.new_empty(0, dtype=torch.int64)


_ARGUMENTS = (
    'Tensor row_offsets, Tensor columns, Tensor values, Tensor dense, str semiring="max_plus"'
)
library.REGISTRATIONS.define(f"csr_matmul({_ARGUMENTS}) -> Tensor")
library.REGISTRATIONS.define(
    f"csr_matmul.indices({_ARGUMENTS}, bool return_indices=True) -> (Tensor, Tensor)"
)
for _key in "CompositeImplicitAutograd", "FuncTorchBatchedDecomposition":
    library.REGISTRATIONS.impl("csr_matmul", _csr_matmul, _key)
    library.REGISTRATIONS.impl("csr_matmul.indices", _csr_matmul_with_indices, _key)
