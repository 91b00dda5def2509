"""Graphs for the benchmarks of tensor networks, as lists of edges between vertices from 0."""

import networkx

Edges = list[tuple[int, int]]


def regular_graph(vertices: int, degree: int = 3, seed: int = 0) -> Edges:
    return sorted(networkx.random_regular_graph(degree, vertices, seed).edges)


def lattice(rows: int, columns: int) -> Edges:
    """A square lattice with open borders, numbered row by row."""
    across = [(v, v + 1) for v in range(rows * columns) if (v + 1) % columns]
    down = [(v, v + columns) for v in range((rows - 1) * columns)]
    return sorted(across + down)
