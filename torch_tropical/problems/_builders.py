"""Makes problems of edge lists, dicts and NetworkX graphs."""

import warnings
from typing import Any

import torch
from torch import Tensor

from torch_tropical.problems._graph import GivenGraph, Graph
from torch_tropical.problems._graph_problem import GraphProblem, Objective
from torch_tropical.problems._graph_views import is_qubo
from torch_tropical.problems._problem import Problem
from torch_tropical.problems._weights import Weights

ISING = Objective("min_plus", (-1, 1), "couplings", ((1, -1), (-1, 1)), "fields")
MAXCUT = Objective("max_plus", (0, 1), "weights", ((0, 1), (1, 0)))
INDEPENDENT_SET = Objective("max_plus", (0, 1), None, ((0, 0), (0, 1)), "weights")
QUBO_ADVICE = "To solve it as 'ising', write it in spins: put (1 + s) / 2 for each variable"


def ising(edges: Any, couplings: Weights | None = None, fields: Weights | None = None) -> Problem:
    """The lowest energy ``Σ J s s' + Σ h s`` of spins that are -1 or 1.

    Args:
        edges: Pairs of vertices, numbered from 0, in the shape ``(m, 2)``; triples ``(u, v, J)``;
            a dict ``{(u, v): J}``; or a NetworkX graph or a view of its edges.
        couplings: J for each edge, in order or as a dict. By default those of ``edges``, or 1.
        fields: h for each vertex, in order or as a dict. By default those of the graph, or 0.
    """
    given = GivenGraph(edges, "fields", fields)
    if loops := _looped(given.graph):
        raise ValueError(f"edges joins vertex {loops[0]!r} to itself; give its field in fields")
    if couplings is None and is_qubo(given.networkx_graph):
        raise ValueError(f"the graph's vartype is BINARY, so it is a QUBO. {QUBO_ADVICE}")
    vectors = {"couplings": given.edge_weights("couplings", couplings)}
    if fields is not None or given.networkx_graph is not None:
        vector = given.vertex_weights(0)
        if fields is not None or vector.tensor_dtype or vector.read(None).any():
            vectors["fields"] = vector
    return GraphProblem(ISING, given.graph, vectors, _device_of(edges))


def maxcut(edges: Any, weights: Weights | None = None) -> Problem:
    """The largest weight of the edges between the vertices in state 0 and those in state 1.

    Args:
        edges: As for :func:`ising`.
        weights: One for each edge, in order or as a dict. By default those of ``edges``, or 1.
    """
    given = GivenGraph(edges)
    vectors = {"weights": given.edge_weights("weights", weights)}
    return GraphProblem(MAXCUT, given.graph, vectors, _device_of(edges))


def independent_set(edges: Any, weights: Weights | None = None) -> Problem:
    """The largest weight of a set of vertices, those in state 1, that no edge joins.

    Args:
        edges: As for :func:`ising`. Self-loops are dropped with a warning.
        weights: One for each vertex, in order or as a dict. By default those of the graph, or 1.
    """
    given = GivenGraph(edges, "weights", weights)
    vectors = {"weights": given.vertex_weights(1)}
    return GraphProblem(INDEPENDENT_SET, simplified(given.graph), vectors, _device_of(edges))


def simplified(graph: Graph) -> Graph:
    """Without self-loops, and with each edge once."""
    if loops := _looped(graph):
        others = f" and those of {len(loops) - 1:,} more" if len(loops) > 1 else ""
        warnings.warn(f"dropped the self-loop of vertex {loops[0]!r}{others}", stacklevel=3)
    edges = dict.fromkeys((min(u, v), max(u, v)) for u, v in graph.edges if u != v)
    return Graph(graph.vertices, list(edges))


def _device_of(edges: Any) -> torch.device | None:
    return edges.device if isinstance(edges, Tensor) else None


def _looped(graph: Graph) -> list[Any]:
    return [graph.vertices[u] for u in dict.fromkeys(u for u, v in graph.edges if u == v)]
