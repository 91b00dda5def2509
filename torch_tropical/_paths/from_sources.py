"""Shortest paths from chosen sources, in memory proportional to the edges and the result."""

import enum
import math
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_tropical._dtypes import HALVES
from torch_tropical._lengths import as_integers
from torch_tropical._paths.best_paths import infinity_error, nan_error, range_error
from torch_tropical._paths.cycles import cycle_among, cycle_error, endless_ancestors, worsened
from torch_tropical._paths.routes import sum_steps, with_derivatives_by_last_edges
from torch_tropical._semiring.semiring import Semiring, find_path_semiring
from torch_tropical._sparse.layouts import CompressedRows, check_rows, compressed_rows
from torch_tropical._torch.autocast import is_autocast
from torch_tropical._torch.autograd import beneath_transforms
from torch_tropical._torch.internals import is_batched
from torch_tropical._torch.library import SEARCH_FROM_SOURCES
from torch_tropical._torch.modes import below_autograd, layers_of, may_be_differentiated

_MIN_PLUS: Semiring = find_path_semiring("min_plus")
_MOST_VERTICES = 2_000_000_000  # As in csrc/paths/sources.h.


class _Flag(enum.IntEnum):
    """Those of Findings in csrc/paths/sources.h."""

    MALFORMED = 1
    BAD_SOURCE = 2
    NAN = 4
    MINUS_INFINITY = 8


class _Trees(NamedTuple):
    """The tensors have shape (graphs, sources, n)."""

    distances: Tensor
    predecessors: Tensor
    last_edges: Tensor
    with_cycle: int | None  # The first tree that has a negative cycle.


def from_sources(w: Tensor, sources: Any) -> tuple[Tensor, Tensor]:
    """The caller has checked the layout, shape and dtype of `w`."""
    if w.shape[-1] > _MOST_VERTICES:
        raise RuntimeError(f"w has {w.shape[-1]} vertices, but may have at most {_MOST_VERTICES}")
    if torch.compiler.is_exporting():
        raise RuntimeError("shortest_paths checks its data, so it cannot be exported")
    sources = _checked_sources(sources, w)
    shape = *sources.shape, w.shape[-1]
    dtype = torch.float32 if is_autocast(w) else w.dtype
    if w.is_meta:
        return sources.new_empty(shape, dtype=dtype), sources.new_empty(shape)
    if any(is_batched(layer) for x in (w, sources) for layer in layers_of(x)):
        raise RuntimeError("shortest_paths with sources does not support vmap. Pass a batch")
    if w.layout == torch.strided:
        row_offsets, columns, weights = _edges_of(w)
    else:
        row_offsets, columns, weights = compressed_rows("w", w, guards_gradient=False)
    if w.dtype in HALVES:
        weights = weights.float()
    elif not w.is_floating_point() and w.dtype != torch.int64:
        weights = _MIN_PLUS.converted(weights, torch.int64)

    differentiated = may_be_differentiated(weights)
    distances, predecessors, last_edges = beneath_transforms(
        partial(_best_trees, w.shape, w.dtype, differentiated),
        row_offsets.long(),
        columns.long(),
        weights,
        sources.reshape(math.prod(shape[:-2]), shape[-2]),
    )
    if differentiated:
        distances = with_derivatives_by_last_edges(distances, weights, predecessors, last_edges)
    if not w.is_floating_point() and dtype != torch.int64 and distances.numel() > 0:
        reached = distances.masked_fill(distances == _MIN_PLUS.zero_in(torch.int64), 0)
        _MIN_PLUS.check_fit(reached, dtype, "a best path in w has weight")
        distances = _MIN_PLUS.converted(distances, dtype)
    if len(shape) != 3:  # A needless view would be one more step of the backward pass.
        distances, predecessors = distances.view(shape), predecessors.view(shape)
    return distances.to(dtype), predecessors


def _checked_sources(given: Any, w: Tensor) -> Tensor:
    """With the batch dimensions and the device of `w`. The search checks their range."""
    *batch, _, n = w.shape
    if given is None:
        return torch.arange(n, device=w.device).expand(*batch, n)
    sources = as_integers("sources", given)
    pairs = zip(sources.shape[-2::-1], batch[::-1], strict=False)
    if not 0 < sources.dim() < w.dim() or any(size not in (1, wanted) for size, wanted in pairs):
        raise RuntimeError(
            f"sources has shape {list(sources.shape)}, but must have shape (..., sources), whose "
            f"leading dimensions broadcast to the batch of w, {batch}"
        )
    # The search waits for this copy, so the caller cannot change pinned memory beneath it.
    return sources.expand(*batch, -1).to(w.device, torch.int64, non_blocking=w.is_cuda)


def _edges_of(dense: Tensor) -> CompressedRows:
    n, entries = max(dense.shape[-1], 1), dense.flatten()
    places = (entries != _MIN_PLUS.zero_in(dense.dtype)).nonzero()[:, 0]
    firsts = torch.arange(0, len(entries) + 1, n, device=dense.device)
    row_offsets = torch.searchsorted(places, firsts)
    return CompressedRows(row_offsets, places % n, entries.index_select(0, places))


def _best_trees(
    shape: torch.Size,
    stored_as: torch.dtype,
    differentiated: bool,
    row_offsets: Tensor,
    columns: Tensor,
    weights: Tensor,
    sources: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """The distances, predecessors and last edges, checked, and without derivatives."""
    n = shape[-1]

    def search(lengths: Tensor, rounds_up: bool) -> _Trees:
        distances, predecessors, last_edges, findings = below_autograd(
            SEARCH_FROM_SOURCES, row_offsets, columns, lengths, sources, n, rounds_up
        )
        flags, unsorted, overflowed, cycle = findings.tolist()
        if flags & _Flag.MALFORMED or (unsorted and differentiated):
            check_rows("w", row_offsets, columns, n, differentiated)
        _check_flags(flags, sources, n)
        if overflowed and not cycle:
            raise range_error(lengths.dtype)
        return _Trees(
            distances, predecessors, last_edges, sources.numel() - cycle if cycle else None
        )

    first = trees = search(weights, rounds_up=False)
    if first.with_cycle is None:
        return first[:3]
    if weights.is_floating_point():  # The cycle may be no more than rounding.
        trees = search(worsened(weights, _MIN_PLUS, stored_as), rounds_up=True)
    if trees.with_cycle is not None:
        graph, source = divmod(trees.with_cycle, sources.shape[1])
        vertices = cycle_among(trees.predecessors[graph, source])
        batch = [int(x) for x in torch.unravel_index(sources.new_tensor(graph), shape[:-2] or (1,))]
        entries = weights[trees.last_edges[graph, source, vertices[1:]]]
        raise cycle_error(batch[: len(shape) - 2], vertices, entries, _MIN_PLUS)
    sums = sum_steps(weights.double()[trees.last_edges], trees.predecessors)
    distances = torch.where(trees.predecessors < 0, trees.distances, sums).to(weights.dtype)
    # Worse edges can change a route, which the sources that met no cycle must not suffer.
    met_cycle = (endless_ancestors(first.predecessors) >= 0).any(-1, keepdim=True)
    return (
        distances.where(met_cycle, first.distances),
        trees.predecessors.where(met_cycle, first.predecessors),
        trees.last_edges.where(met_cycle, first.last_edges),
    )


def _check_flags(flags: int, sources: Tensor, n: int) -> None:
    if flags & _Flag.BAD_SOURCE:
        stray = int(sources[(sources < 0) | (sources >= n)][0])
        raise ValueError(f"sources holds {stray}, but w has {n} vertices, numbered from 0")
    if flags & _Flag.NAN:
        raise nan_error(_MIN_PLUS)
    if flags & _Flag.MINUS_INFINITY:
        raise infinity_error(_MIN_PLUS)
