"""Reads PyTorch's sparse layouts, as lists of entries or as compressed rows.

The values are linked to the sparse tensor, whose gradient then has its layout and pattern.
Duplicates stay apart. PyTorch does not check indices by default, so none is trusted here.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torch_tropical._torch.internals import offsets_of_rows, stored_indices, stored_values
from torch_tropical._torch.modes import can_read, layers_of, records_graph

LAYOUTS = torch.sparse_csr, torch.sparse_csc, torch.sparse_coo


class CompressedRows(NamedTuple):
    """Row i has the entries from `row_offsets[i]` up to `row_offsets[i + 1]`.

    All three are vectors, with any stride. The indices are int32 or int64. The matrices of a batch
    follow each other as one block of rows, and their columns are not shifted.
    """

    row_offsets: Tensor
    columns: Tensor
    values: Tensor


def check_layout(name: str, matrix: Tensor) -> None:
    if matrix.layout not in LAYOUTS:
        raise RuntimeError(
            f"{name} has layout {matrix.layout}, but the accepted sparse layouts are CSR, CSC and "
            "COO. Convert it, and mind that each stored 0 counts as a weight"
        )
    if matrix.dense_dim() > 0 or matrix.dim() < 2:
        raise RuntimeError(
            f"{name} is sparse and has shape {list(matrix.shape)} with {matrix.dense_dim()} dense "
            "dimensions, but must be a matrix or a batch of them, with no dense dimension"
        )


def compressed_rows(
    name: str, matrix: Tensor, transposed: bool = False, guards_gradient: bool = True
) -> CompressedRows:
    """The rows of the matrix, or those of its transpose.

    A CSR matrix, or a transposed CSC one, gives its own tensors unchecked. So a kernel must mind
    offsets and columns that are out of range, and `check_rows` can then name the fault. The
    backward pass checks them and waits, unless the caller takes that over from `guards_gradient`.

    Any other matrix is checked and sorted here, which waits.
    """
    check_layout(name, matrix)
    if matrix.layout == (torch.sparse_csc if transposed else torch.sparse_csr):
        return _as_stored(name, matrix, guards_gradient)
    indices, values = entries_of(name, matrix)
    *batch, rows, columns = indices
    *batch_shape, height, width = matrix.shape
    if transposed:
        rows, columns, height, width = columns, rows, width, height
    for index, size in zip(batch[::-1], batch_shape[::-1], strict=True):
        rows, height = rows.add(index, alpha=height), height * size
    keys = columns.add(rows, alpha=width)

    is_sorted, is_checked = False, can_read(indices, indices.device)
    if is_checked:
        _check_range(name, indices, matrix.shape)
        is_sorted = bool((keys[1:] > keys[:-1]).all())
        if matrix.is_sparse and matrix.is_coalesced() and (transposed or not is_sorted):
            _check_coalesced(name, indices, matrix.shape)
    if not is_sorted:
        order = keys.argsort(stable=True)
        rows, columns, values = (x.index_select(0, order) for x in (rows, columns, values))
    if is_checked:  # This is quicker, but a row out of range would make it write out of bounds.
        return CompressedRows(offsets_of_rows(rows, height), columns, values)
    numbers = torch.arange(height + 1, device=rows.device)
    return CompressedRows(torch.searchsorted(rows, numbers), columns, values)


def entries_of(name: str, matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The int64 indices, with a row for each dimension, and the values. No range is checked."""
    if matrix.is_sparse:
        if not records_graph(*layers_of(matrix)):
            return stored_indices(matrix), stored_values(matrix)
        merged = matrix.coalesce()  # Only then do the values have a gradient.
        if len(stored_values(merged)) < len(stored_values(matrix)):
            _check_range(name, stored_indices(matrix), matrix.shape)
            raise _duplicates_error(name)
        return merged.indices(), merged.values()
    offsets, within, values = _as_stored(name, matrix, guards_gradient=True)
    if can_read(offsets, offsets.device):
        _check_offsets(name, offsets, len(values))
    numbers = torch.arange(len(values), dtype=offsets.dtype, device=offsets.device)
    lines = torch.searchsorted(offsets.contiguous(), numbers, right=True) - 1
    by_rows = matrix.layout == torch.sparse_csr
    batch: Sequence[Tensor] = ()
    if matrix.dim() > 2:
        shape = *matrix.shape[:-2], matrix.shape[-2 if by_rows else -1]
        *batch, lines = torch.unravel_index(lines, [max(size, 1) for size in shape])
    ends = (lines, within.long()) if by_rows else (within.long(), lines)
    return torch.stack([*batch, *ends]), values


def check_rows(
    name: str, row_offsets: Tensor, columns: Tensor, width: int, for_gradient: bool = False
) -> None:
    """Raises if they are malformed, or if PyTorch would misplace their gradient. Waits."""
    _check_offsets(name, row_offsets, len(columns))
    _check_range(name, columns[None], [width])
    if not for_gradient:
        return
    rises = columns.new_ones(len(columns) + 1, dtype=torch.bool)
    rises[1:-1] = columns[1:] > columns[:-1]
    if rises.index_fill_(0, row_offsets.long(), True).all():
        return
    rows = torch.repeat_interleave(row_offsets.diff().long())
    if len((rows * width + columns).unique()) < len(columns):
        raise _duplicates_error(name)
    raise RuntimeError(
        f"{name} has unsorted indices and needs a gradient, which PyTorch would hand to the wrong "
        "entries. Sort them, or use the COO layout"
    )


def _as_stored(name: str, matrix: Tensor, guards_gradient: bool) -> CompressedRows:
    """The rows of a CSR matrix, or the columns of a CSC one."""
    *batch, height, width = matrix.shape
    if matrix.layout == torch.sparse_csr:
        offsets, columns = matrix.crow_indices(), matrix.col_indices()
    else:
        offsets, columns, height, width = matrix.ccol_indices(), matrix.row_indices(), width, height
    values = matrix.values()
    if (
        offsets.shape != (*batch, height + 1)
        or columns.shape != values.shape
        or columns.shape[:-1] != tuple(batch)
        or columns.dim() == 0
        or not {offsets.dtype, columns.dtype} <= {torch.int32, torch.int64}
    ):
        raise RuntimeError(
            f"{name} has shape {list(matrix.shape)}, which does not fit its compressed indices "
            f"{list(offsets.shape)}, plain indices {list(columns.shape)} and values "
            f"{list(values.shape)}, or else its indices are neither int32 nor int64"
        )
    if batch:
        offsets = _as_one_block(offsets.reshape(math.prod(batch), height + 1), values.shape[-1])
        columns, values = columns.flatten(), values.flatten()

    def guard(_: Tensor) -> None:
        if can_read(offsets, offsets.device):
            check_rows(name, offsets, columns, width, for_gradient=True)

    if guards_gradient and records_graph(values):
        values.register_hook(guard)
    return CompressedRows(offsets, columns, values)


def _as_one_block(offsets: Tensor, entries: int) -> Tensor:
    """A matrix whose offsets miss its ends gets -1, so that the block is malformed too."""
    misses = (offsets[:, :1] != 0) | (offsets[:, -1:] != entries)
    matrices = torch.arange(len(offsets), device=offsets.device)[:, None]
    ends = offsets[:, 1:].add(matrices, alpha=entries).masked_fill_(misses, -1)
    return torch.constant_pad_nd(ends.flatten(), (1, 0))


def _check_offsets(name: str, offsets: Tensor, entries: int) -> None:
    if (offsets[0] != 0) | (offsets[-1] != entries) | (offsets[1:] < offsets[:-1]).any():
        raise RuntimeError(
            f"{name} has compressed indices that must rise from 0 to its {entries} entries, but "
            "do not"
        )


def _check_range(name: str, indices: Tensor, shape: Sequence[int]) -> None:
    if indices.numel() == 0:
        return
    # On the CPU, a reduction along one dimension would take three times as long.
    ends = torch.stack([end for index in indices for end in index.aminmax()]).tolist()
    for least, most, size in zip(ends[::2], ends[1::2], shape, strict=True):
        if least < 0 or most >= size:
            raise RuntimeError(f"{name} holds an index that is not from 0 to {size - 1}")


def _check_coalesced(name: str, indices: Tensor, shape: Sequence[int]) -> None:
    keys = indices[0]
    for index, size in zip(indices[1:], shape[1:], strict=True):
        keys = index.add(keys, alpha=size)
    if (keys[1:] <= keys[:-1]).any():
        raise RuntimeError(f"{name} is marked as coalesced, but has unsorted or duplicate indices")


def _duplicates_error(name: str) -> RuntimeError:
    return RuntimeError(
        f"{name} holds duplicate entries and needs a gradient, which PyTorch would hand to all of "
        "them. Keep only the best of each"
    )
