"""All-pairs shortest paths, beside SciPy."""

import math
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import torch
from scipy.sparse.csgraph import csgraph_from_dense, dijkstra, floyd_warshall
from torch import Tensor

import torch_tropical as tt
from benchmarks.case import Case
from benchmarks.check import check_equal
from benchmarks.contenders import OURS
from benchmarks.measure import Record
from benchmarks.memory import scratch_bytes
from benchmarks.timing import median_milliseconds
from examples.dimacs import read_graph
from tests.support.graphs import assert_routes_are_right


def minnesota() -> Tensor | None:
    folder = os.environ.get("TORCH_TROPICAL_TEST_DATA")
    if not folder or not (file := Path(folder, "minnesota.gr")).exists():
        return None
    graph = read_graph(file)
    roads = torch.full((graph.vertices, graph.vertices), math.inf)
    roads[tuple(zip(*graph.lengths, strict=True))] = torch.tensor([*graph.lengths.values()])
    return roads


def _graphs() -> Iterator[tuple[str, Tensor]]:
    """Whole lengths keep every sum exact."""
    if (roads := minnesota()) is not None:
        yield "Minnesota", roads
    torch.manual_seed(0)
    yield "complete", torch.randint(1, 1000, (1024, 1024)).float()
    # Nearly every vertex first chooses a predecessor that leads away from the source.
    chain = torch.full((1024, 1024), math.inf)
    chain.diagonal(1)[:] = chain.diagonal(-1)[:] = 0
    yield "chain of zeros", chain


def compare(name: str, lengths: Tensor, device: str) -> Record:
    w, leaf = lengths.to(device), lengths.to(device, copy=True).requires_grad_()
    sparse = csgraph_from_dense(lengths.double().numpy(), null_value=math.inf)
    result = tt.shortest_paths(w)
    check_equal(OURS, result.distances, torch.from_numpy(dijkstra(sparse)).to(w))
    assert_routes_are_right(w, *result)

    ours = {
        "closure": lambda: tt.closure(w),
        "shortest_paths": lambda: tt.shortest_paths(w),
        "with gradient": lambda: torch.autograd.grad(tt.closure(leaf), leaf, torch.ones_like(w)),
    }
    peers = {
        "SciPy floyd_warshall": lambda: floyd_warshall(sparse, return_predecessors=True),
        "SciPy dijkstra": lambda: dijkstra(sparse, return_predecessors=True),
    }
    memory = {
        "scratch": scratch_bytes(ours["with gradient"], device),
        "operands and outputs": 2 * w.nbytes,
    }
    times = median_milliseconds(ours | peers if device == "cpu" else ours, device)
    case = Case((1, len(w), len(w), len(w)), "min_plus", name)
    return {"case": asdict(case), "milliseconds": {"paths": times}, "bytes": {"paths": memory}}


def paths(device: str) -> Iterator[Record]:
    return (compare(name, lengths, device) for name, lengths in _graphs())
