"""Numbers the vertices of an edge list or of a NetworkX graph."""

import sys
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from operator import index
from typing import Any

from torch import Tensor

from torch_tropical.problems._limits import MAX_VARIABLES

Edge = tuple[int, int]


@dataclass(frozen=True)
class Graph:
    vertices: Sequence[Hashable]
    edges: Sequence[Edge]  # Of positions in `vertices`.


def as_graph(edges: Any, count: int | None = None) -> Graph:
    """An edge list has `count` vertices, or else as many as its numbers call for."""
    if _is_networkx(edges):
        numbered = all(isinstance(node, Integral) for node in edges)
        return graph_of(sorted(edges) if numbered else list(edges), edges.edges())
    pairs = _pairs(edges)
    bound = MAX_VARIABLES if count is None else count
    highest = -1
    for pair in pairs:
        if min(pair) < 0 or max(pair) >= bound:
            why = "the limit is" if count is None else "there are weights or fields for"
            raise ValueError(f"edges holds {pair}, but {why} {bound:,} vertices, numbered from 0")
        highest = max(highest, *pair)
    return Graph(range(highest + 1 if count is None else count), pairs)


def graph_of(vertices: Sequence[Hashable], edges: Iterable[tuple[Hashable, Hashable]]) -> Graph:
    position = {vertex: i for i, vertex in enumerate(vertices)}
    return Graph(tuple(vertices), [(position[u], position[v]) for u, v in edges])


def default_edge_weights(edges: Any, graph: Graph) -> list[Any]:
    if _is_networkx(edges):
        return [weight for _, _, weight in edges.edges(data="weight", default=1)]
    return [1] * len(graph.edges)


def default_vertex_weights(edges: Any, graph: Graph, default: int) -> list[Any]:
    if _is_networkx(edges):
        return [edges.nodes[node].get("weight", default) for node in graph.vertices]
    return [default] * len(graph.vertices)


def _is_networkx(edges: Any) -> bool:
    # Whoever has such a graph has imported NetworkX.
    networkx = sys.modules.get("networkx")
    return networkx is not None and isinstance(edges, networkx.Graph)


def _pairs(edges: Any) -> list[Edge]:
    expected = "edges must be a NetworkX graph, or pairs of integers in the shape (m, 2)"
    if not isinstance(edges, Iterable) or getattr(edges, "ndim", None) == 0:
        raise TypeError(f"{expected}, but is {edges!r:.60}")
    pairs = []
    for edge in edges.tolist() if isinstance(edges, Tensor) else edges:
        try:
            u, v = edge
            pairs.append((index(u), index(v)))
        except (TypeError, ValueError):
            raise ValueError(f"{expected}, but holds {edge!r:.60}") from None
    return pairs
