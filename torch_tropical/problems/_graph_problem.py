"""Problems with two states for each vertex, and a table for each edge and weighted vertex."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_tropical.network._derivatives import wants_derivatives
from torch_tropical.problems._graph import Graph
from torch_tropical.problems._problem import Beta, Counting, Device, Problem
from torch_tropical.problems._weights import (
    check_exponents,
    in_decimal_units,
    narrowed,
    working_dtype,
)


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
        return self._tables_of(self._weights, working_dtype(self._weights, self._dtype), device)

    def _answer(self, value: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        best = self._best_of(self._isolated_tables(self._weights, value))
        states[~self._is_joined] = best.indices
        value = value + best.values.sum()
        return narrowed(value, self._dtype), states.new_tensor(self._objective.states)[states]

    def _counting(self, device: Device) -> Counting:
        working_dtype(self._weights, self._dtype)  # Refuses weights that have gone bad.
        weights, scale = in_decimal_units(self._weights)
        return Counting(
            self._tables_of(weights, working_dtype(weights, torch.int64), device),
            partial(self._counted, weights, scale),
            wants_derivatives(*self._weights.values()),
        )

    def _counted(
        self, weights: dict[str, Tensor], scale: int, value: Tensor, count: int
    ) -> tuple[Tensor, int]:
        tables = self._isolated_tables(weights, value)
        value = value + self._best_of(tables).values.sum()
        if self._dtype.is_floating_point:
            value = value.new_tensor(int(value) / scale, dtype=torch.float64)
        return narrowed(value, self._dtype), count << int((tables[:, 0] == tables[:, 1]).sum())

    def _exponents(self, beta: Beta, device: Device) -> list[Tensor]:
        weights = self._times(beta)
        return self._tables_of(weights, next(iter(weights.values())).dtype, device)

    def _log_z_outside(self, beta: Beta, like: Tensor) -> Tensor:
        return self._isolated_tables(self._times(beta), like).logsumexp(1).sum()

    def _marginals_outside(self, beta: Beta, like: Tensor) -> dict[int, Tensor]:
        positions = (~self._is_joined).nonzero()[:, 0].tolist()
        probabilities = self._isolated_tables(self._times(beta), like).softmax(1)
        return dict(zip(positions, probabilities.unbind(), strict=True))

    def _times(self, beta: Beta) -> dict[str, Tensor]:
        dtype = working_dtype(self._weights, self._dtype)
        dtype = dtype if dtype.is_floating_point else torch.float64
        factor = beta if self._semiring == "max_plus" else -beta
        weights = {name: x.to(dtype) * factor for name, x in self._weights.items()}
        for exponents in weights.values():
            check_exponents(exponents, self._edges + len(self.variables))
        return weights

    def _best_of(self, tables: Tensor) -> Any:
        return tables.max(1) if self._semiring == "max_plus" else tables.min(1)

    def _tables_of(
        self, weights: dict[str, Tensor], dtype: torch.dtype, device: Device
    ) -> list[Tensor]:
        like = next(iter(weights.values()))
        pattern = like.new_tensor(self._objective.edge_pattern, dtype=dtype, device=device)
        if self._objective.of_edges is None:
            forbidden = -math.inf if dtype.is_floating_point else torch.iinfo(dtype).min
            pairs = pattern.masked_fill(pattern == 1, forbidden).repeat(self._edges, 1, 1)
        else:
            pairs = weights[self._objective.of_edges].to(pattern).view(-1, 1, 1) * pattern
        if not self._edges:
            return [pairs.sum(dtype=dtype)]
        if self._objective.of_vertices not in weights:
            return list(pairs.unbind())
        return [*pairs.unbind(), *self._vertex_tables(weights, pattern)[self._is_joined].unbind()]

    def _isolated_tables(self, weights: dict[str, Tensor], like: Tensor) -> Tensor:
        return self._vertex_tables(weights, like)[~self._is_joined]

    def _vertex_tables(self, weights: dict[str, Tensor], like: Tensor) -> Tensor:
        """A vertex's pattern is the pair of numbers that its states stand for."""
        if self._objective.of_vertices not in weights:
            return like.new_zeros(len(self.variables), 2)
        return weights[self._objective.of_vertices].to(like)[:, None] * like.new_tensor(
            self._objective.states
        )
