"""Cycles that beat the empty path: whether one does by more than rounding, and which it is."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_tropical._dtypes import dtype_name
from torch_tropical._matmul.product import addmm, matmul, matmul_with_indices
from torch_tropical._paths.floyd_warshall import unchecked_closure
from torch_tropical._semiring.semiring import Semiring


def has_cycle(paths: Tensor, semiring: Semiring) -> Tensor:
    """For each matrix of a closure."""
    return (paths.diagonal(0, -2, -1) != semiring.one_in(paths.dtype)).any(-1)


def without_rounding_cycles(
    w: Tensor, edges: Tensor, paths: Tensor, semiring: Semiring, stored_as: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Takes a closure with a cycle, and the edges that it closes, which are `w` converted.

    Returns both anew, with each edge worse by its rounding error. Raises if a cycle is still there.
    """
    if w.is_floating_point() and torch.float64 in semiring.dtypes:
        edges = worsened(w, semiring, stored_as)
        paths = unchecked_closure(edges, semiring)
    if has_cycle(paths, semiring).any():
        raise _closure_error(w, edges, paths, semiring)
    return paths, edges


def worsened(w: Tensor, semiring: Semiring, stored_as: torch.dtype) -> Tensor:
    """In float64, with each entry worse by its own rounding and by that of the sums it enters."""
    slack = torch.finfo(stored_as).eps / 2 + w.shape[-1].bit_length() * math.ulp(1)
    entries = w.to(torch.float64, memory_format=torch.contiguous_format)
    moved = entries + entries.abs() * (slack if semiring.minimizes else -slack)
    return torch.where(moved.isfinite() & (entries != semiring.zero), moved, entries)


def _closure_error(w: Tensor, edges: Tensor, paths: Tensor, semiring: Semiring) -> ValueError:
    batch = tuple(has_cycle(paths, semiring).nonzero()[0].tolist())
    vertices = _find_cycle(edges[batch], semiring)
    if not vertices:
        return ValueError(
            f"{_wording(batch, semiring)[0]}, or else a best path that overflows or underflows "
            f"{dtype_name(edges.dtype)}"
        )
    return cycle_error(batch, vertices, w[batch][vertices[:-1], vertices[1:]], semiring)


def cycle_error(
    batch: Sequence[int], vertices: list[int], entries: Tensor, semiring: Semiring
) -> ValueError:
    """`batch` is the place of the graph, and `entries` are the weights along the cycle."""
    claim, measure = _wording(batch, semiring)
    route = " → ".join(map(str, vertices))
    return ValueError(
        f"{claim}, so no path through it is best: {route}, of {measure} {_weigh(entries, semiring)}"
    )


def _wording(batch: Sequence[int], semiring: Semiring) -> tuple[str, str]:
    """That the graph has a cycle, and the word for a cycle's weight."""
    name = f"w{list(batch)}" if batch else "w"
    length = "negative length" if semiring.minimizes else "positive weight"
    kind, measure = {
        "sum": (f"of {length}", length.split()[1]),
        "product": ("whose product exceeds 1", "product"),
    }.get(semiring.path_weight, ("that beats the empty path", "weight"))
    return f"{name} has a cycle {kind}", measure


def _weigh(entries: Tensor, semiring: Semiring) -> str:
    numbers = entries.tolist()
    if semiring.path_weight == "product":
        weight = math.prod(numbers)
    elif semiring.path_weight == "sum":
        weight = sum(numbers)
    else:
        wide = entries.double() if entries.is_floating_point() else entries.long()
        weight = functools.reduce(semiring.multiply, wide).item()
    return str(weight) if isinstance(weight, int) else f"{weight:.9g}"


def _first_to_close_a_cycle(edges: Tensor, semiring: Semiring) -> int:
    """The lowest vertex that has a cycle with those below it, in a few closures' work."""
    passed = 0
    while len(edges) > 1:
        half = len(edges) // 2
        within = unchecked_closure(edges[:half, :half], semiring)
        if has_cycle(within, semiring):
            edges = edges[:half, :half]
            continue
        entering = matmul(edges[half:, :half], within, semiring.text)
        edges = addmm(edges[half:, half:], entering, edges[:half, half:], semiring.text)
        passed += half
    return passed


def _find_cycle(edges: Tensor, semiring: Semiring) -> list[int]:
    """Starts and ends at its lowest vertex. Empty if rounding or overflow hides it."""
    source = _first_to_close_a_cycle(edges, semiring)
    edges = edges[: source + 1, : source + 1]
    # Bellman-Ford. Every such cycle passes through the source, so only a way back can close one.
    weights = torch.full_like(edges[0], semiring.zero_in(edges.dtype))
    weights[source] = semiring.one_in(edges.dtype)
    predecessors = torch.full_like(weights, -1, dtype=torch.int64)
    changed = predecessors.new_tensor([source])
    is_better = torch.lt if semiring.minimizes else torch.gt
    for _ in range(len(edges)):
        relaxed, tails = matmul_with_indices(weights[changed], edges[changed], semiring.text)
        heads = is_better(relaxed, weights).nonzero()[:, 0]
        weights[heads], predecessors[heads] = relaxed[heads], changed[tails[heads]]
        changed = heads
        if predecessors[source] >= 0:
            return _cycle_behind(source, predecessors.tolist())
    return []


def endless_ancestors(predecessors: Tensor) -> Tensor:
    """For each vertex, one on the cycle that its predecessors lead to, or -1 if they end."""
    ancestors = predecessors
    for _ in range(predecessors.shape[-1].bit_length()):
        ancestors = ancestors.where(ancestors < 0, ancestors.gather(-1, ancestors.clamp(min=0)))
    return ancestors


def cycle_among(predecessors: Tensor) -> list[int]:
    """One source's predecessors must have one. It starts and ends at its lowest vertex."""
    ancestors = endless_ancestors(predecessors)
    return _cycle_behind(int(ancestors[ancestors >= 0].min()), predecessors.tolist())


def _cycle_behind(vertex: int, predecessors: list[int]) -> list[int]:
    visited: dict[int, int] = {}
    while vertex not in visited:
        visited[vertex] = len(visited)
        vertex = predecessors[vertex]
    cycle = list(visited)[visited[vertex] :][::-1]
    lowest = cycle.index(min(cycle))
    return cycle[lowest:] + cycle[: lowest + 1]
