"""The operators of csrc/torch/sparse.h under tracing, vmap and autograd."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_tropical._matmul.checks import check_has_indices
from torch_tropical._matmul.structured import Derivatives, Operators, empty_gradients
from torch_tropical._matmul.vmap import expanded, stacked
from torch_tropical._matmul.winning_terms import Winners, coordinates
from torch_tropical._semiring.shared_gradient import empty_normalizers, empty_weighed
from torch_tropical._torch.library import OPERATORS, REGISTRATIONS

REGISTRATIONS.define(
    "_csr_weights(Tensor normalizers, Tensor a, Tensor b, Tensor? x, Tensor? y, Tensor? z, "
    "int onto, str semiring, Tensor row_offsets, Tensor columns, bool sparse_is_a) -> Tensor"
)
CSR = Operators.named("_csr")
CSR_WITH_COLUMNS = OPERATORS._csr_with_columns.default


def _transposed(row_offsets: Tensor, columns: Tensor, inner: int) -> tuple[Tensor, ...]:
    """The transpose's offsets and columns, and the entry that each of its own came from."""
    if columns.dim() == 2 and len(columns) > 1 and row_offsets.stride(0) == columns.stride(0) == 0:
        shared = _transposed(row_offsets[0], columns[0], inner)
        return tuple(x.expand(len(columns), -1) for x in shared)
    sorted_columns, order = columns.contiguous().sort(stable=True)
    firsts = torch.arange(inner + 1, device=order.device).expand(*order.shape[:-1], -1)
    rows = torch.searchsorted(row_offsets.contiguous(), order, right=True) - 1
    return torch.searchsorted(sorted_columns, firsts.contiguous()), rows, order


@torch.library.impl(REGISTRATIONS, "_csr_weights", "CompositeExplicitAutograd")
def _weights(normalizers: Tensor, *arguments: Any) -> Any:
    """The kernel sums along rows, so for a sum onto the dense operand it gets the transpose."""
    *tensors, onto, semiring, row_offsets, columns, sparse_is_a = arguments
    sparse, dense = (0, 1) if sparse_is_a else (1, 0)
    if onto == dense:
        row_offsets, columns, order = _transposed(row_offsets, columns, tensors[dense].shape[-2])
        for i in sparse, 2 + sparse:  # The values, and their weights.
            tensors[i] = None if tensors[i] is None else tensors[i].gather(-1, order)
    pattern = row_offsets, columns, sparse_is_a
    return OPERATORS._csr_weights_by_row(normalizers, *tensors, onto, semiring, *pattern)


@torch.library.register_fake(CSR.values)
def _fake_values(_c: Tensor | None, a: Tensor, b: Tensor, *arguments: Any) -> Tensor:
    row_offsets, _, sparse_is_a, _ = arguments
    *batch, _, width = (b if sparse_is_a else a).shape
    return a.new_empty(*batch, row_offsets.shape[-1] - 1, width)


@torch.library.register_fake(CSR.with_indices)
def _fake_with_indices(*arguments: Any) -> tuple[Tensor, Tensor]:
    values = _fake_values(*arguments)
    check_has_indices(arguments[-1])
    return values, values.new_empty(values.shape, dtype=torch.int32)


@torch.library.register_fake(CSR_WITH_COLUMNS)
def _fake_with_columns(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    values, entries = _fake_with_indices(*arguments)
    return values, entries, values.new_empty(values.shape, dtype=torch.int64)


@torch.library.register_fake(CSR.with_normalizers)
def _fake_with_normalizers(*arguments: Any) -> tuple[Tensor, Tensor]:
    values = _fake_values(*arguments)
    return values, empty_normalizers(values, arguments[-1])


torch.library.register_fake(CSR.backward, empty_gradients)
torch.library.register_fake(CSR.weights, empty_weighed, lib=REGISTRATIONS)


def _as_batch(operator: Any, info: Any, dims: tuple[int | None, ...], *arguments: Any) -> Any:
    """vmap's rule: one call on a longer batch."""
    stacks = [
        expanded(stacked(x, dim), info.batch_size) if isinstance(x, Tensor) else x
        for x, dim in zip(arguments, dims, strict=True)
    ]
    columns = next(x for x in stacks[::-1] if isinstance(x, Tensor))
    batch = columns.shape[:-1]
    results = operator(
        *(x.flatten(0, len(batch) - 1) if isinstance(x, Tensor) else x for x in stacks)
    )
    if isinstance(results, Tensor):
        return results.unflatten(0, batch), 0
    return tuple(x.unflatten(0, batch) for x in results), (0,) * len(results)


for _operator in CSR.values, CSR.with_indices, CSR_WITH_COLUMNS, CSR.with_normalizers, CSR.weights:
    torch.library.register_vmap(_operator, partial(_as_batch, _operator), lib=REGISTRATIONS)


def _find_winners(
    indices: Tensor, a: Tensor, b: Tensor, _row_offsets: Tensor, columns: Tensor, sparse_is_a: bool
) -> Winners:
    *batch, _, lanes = coordinates(indices.shape, 0, indices.device)
    # A malformed matrix must not lead outside the tensors.
    won = (indices >= 0) & (indices < columns.shape[-1])
    entries = torch.where(won, indices, 0).long()
    k = columns[(*batch, entries)].long()
    won = won & (k >= 0) & (k < (b if sparse_is_a else a).shape[-2])
    places = (*batch, entries), (*batch, torch.where(won, k, 0), lanes)
    return Winners(won, places if sparse_is_a else places[::-1])


Derivatives(CSR, _find_winners).register_with_indices(CSR_WITH_COLUMNS)
