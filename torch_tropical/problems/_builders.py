"""Makes problems of edge lists and NetworkX graphs."""

import warnings
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from torch_tropical.problems._graph import (
    Graph,
    as_graph,
    default_edge_weights,
    default_vertex_weights,
)
from torch_tropical.problems._graph_problem import GraphProblem, Objective
from torch_tropical.problems._problem import Problem
from torch_tropical.problems._weights import Weights, as_tensors, as_vector

ISING = Objective("min_plus", (-1, 1), "couplings", ((1, -1), (-1, 1)), "fields")
MAXCUT = Objective("max_plus", (0, 1), "weights", ((0, 1), (1, 0)))
INDEPENDENT_SET = Objective("max_plus", (0, 1), None, ((0, 0), (0, 1)), "weights")


def ising(edges: Any, couplings: Weights | None = None, fields: Weights | None = None) -> Problem:
    """The lowest energy ``Σ J s s' + Σ h s`` of spins that are -1 or 1.

    Args:
        edges: Pairs of vertices, numbered from 0, in the shape ``(m, 2)``; or a NetworkX graph.
        couplings: J for each edge. By default its ``"weight"`` attribute, or 1.
        fields: h for each vertex. By default its ``"weight"`` attribute, or 0.
    """
    vectors = {} if fields is None else {"fields": as_vector("fields", fields)}
    graph = as_graph(edges, len(vectors["fields"]) if vectors else None)
    if loops := _looped(graph):
        raise ValueError(f"edges joins vertex {loops[0]!r} to itself; give its field in fields")
    if fields is None:
        defaults = as_vector("fields", default_vertex_weights(edges, graph, 0))
        if isinstance(defaults, Tensor) or any(defaults):
            vectors["fields"] = defaults
    if couplings is None:
        couplings = default_edge_weights(edges, graph)
    vectors["couplings"] = as_vector("couplings", couplings)
    return build(ISING, graph, vectors, edges)


def maxcut(edges: Any, weights: Weights | None = None) -> Problem:
    """The largest weight of the edges between the vertices in state 0 and those in state 1.

    Args:
        edges: Pairs of vertices, numbered from 0, in the shape ``(m, 2)``; or a NetworkX graph.
        weights: One for each edge. By default its ``"weight"`` attribute, or 1.
    """
    graph = as_graph(edges)
    if weights is None:
        weights = default_edge_weights(edges, graph)
    return build(MAXCUT, graph, {"weights": as_vector("weights", weights)}, edges)


def independent_set(edges: Any, weights: Weights | None = None) -> Problem:
    """The largest weight of a set of vertices, those in state 1, that no edge joins.

    Args:
        edges: Pairs of vertices, numbered from 0, in the shape ``(m, 2)``; or a NetworkX graph.
            Self-loops are dropped with a warning.
        weights: One for each vertex. By default its ``"weight"`` attribute, or 1.
    """
    vector = None if weights is None else as_vector("weights", weights)
    graph = as_graph(edges, None if vector is None else len(vector))
    if vector is None:
        vector = as_vector("weights", default_vertex_weights(edges, graph, 1))
    return build(INDEPENDENT_SET, simplified(graph), {"weights": vector}, edges)


def simplified(graph: Graph) -> Graph:
    """Without self-loops, and with each edge once."""
    if loops := _looped(graph):
        others = f" and those of {len(loops) - 1:,} more" if len(loops) > 1 else ""
        warnings.warn(f"dropped the self-loop of vertex {loops[0]!r}{others}", stacklevel=3)
    edges = dict.fromkeys((min(u, v), max(u, v)) for u, v in graph.edges if u != v)
    return Graph(graph.vertices, list(edges))


def build(
    objective: Objective, graph: Graph, vectors: Mapping[str, Tensor | list[Any]], edges: Any = None
) -> Problem:
    """A tensor of `edges` decides the device if no tensor of weights does."""
    for name, vector in vectors.items():
        of_edges = name == objective.of_edges
        count, kind = (len(graph.edges), "edges") if of_edges else (len(graph.vertices), "vertices")
        if len(vector) != count:
            raise ValueError(f"{name} has length {len(vector):,}, but there are {count:,} {kind}")
    device = edges.device if isinstance(edges, Tensor) else None
    return GraphProblem(objective, graph, *as_tensors(vectors, device))


def _looped(graph: Graph) -> list[Any]:
    return [graph.vertices[u] for u in dict.fromkeys(u for u, v in graph.edges if u == v)]
