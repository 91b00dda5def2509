"""Problems with two states for each vertex, and a table for each edge and weighted vertex."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_tropical.problems._graph import Graph
from torch_tropical.problems._problem import Device, Problem
from torch_tropical.problems._weights import narrowed, working_dtype


@dataclass(frozen=True)
class Objective:
    """An edge or a vertex adds its weight times the entry of its pattern for its states."""

    semiring: str
    states: tuple[int, int]
    # The names of the weights. Edges without any forbid the states where their pattern is 1.
    of_edges: str | None
    edge_pattern: tuple[tuple[int, int], tuple[int, int]]
    of_vertices: str | None = None


class GraphProblem(Problem):
    """Each solve makes its own tables, so it follows weights that were updated in place.

    Isolated vertices stay out of the network, and are solved all at once.
    """

    def __init__(
        self, objective: Objective, graph: Graph, weights: dict[str, Tensor], dtype: torch.dtype
    ) -> None:
        working_dtype(weights, dtype)  # Refuses bad weights now.
        self._objective, self._weights, self._dtype = objective, weights, dtype
        self._semiring, self._edges = objective.semiring, len(graph.edges)
        self.variables, self.sizes = graph.vertices, (2,) * len(graph.vertices)
        joined = sorted({vertex for edge in graph.edges for vertex in edge})
        self._is_joined = torch.zeros(len(graph.vertices), dtype=torch.bool, device="cpu")
        self._is_joined[joined] = True
        singles = [(vertex,) for vertex in joined] if objective.of_vertices in weights else []
        self.inputs = (*graph.edges, *singles) or ((),)

    def _tables(self, device: Device) -> list[Tensor]:
        like = next(iter(self._weights.values()))
        dtype = working_dtype(self._weights, self._dtype)
        pattern = like.new_tensor(self._objective.edge_pattern, dtype=dtype, device=device)
        if self._objective.of_edges is None:
            forbidden = -math.inf if dtype.is_floating_point else torch.iinfo(dtype).min
            pairs = pattern.masked_fill(pattern == 1, forbidden).repeat(self._edges, 1, 1)
        else:
            pairs = self._weights[self._objective.of_edges].to(pattern).view(-1, 1, 1) * pattern
        if not self._edges:
            return [pairs.sum(dtype=dtype)]
        singles = self._vertex_tables(self._is_joined, pattern)
        return [*pairs.unbind(), *(() if singles is None else singles.unbind())]

    def _answer(self, value: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        isolated = ~self._is_joined
        if (tables := self._vertex_tables(isolated, value)) is not None:
            best = tables.max(1) if self._semiring == "max_plus" else tables.min(1)
            states[isolated] = best.indices
            value = value + best.values.sum()
        return narrowed(value, self._dtype), states.new_tensor(self._objective.states)[states]

    def _vertex_tables(self, wanted: Tensor, like: Tensor) -> Tensor | None:
        """A vertex's pattern is the pair of numbers that its states stand for."""
        if self._objective.of_vertices not in self._weights:
            return None
        weights = self._weights[self._objective.of_vertices].to(like)
        return weights[wanted].unsqueeze(1) * like.new_tensor(self._objective.states)
