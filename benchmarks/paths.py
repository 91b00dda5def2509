"""Shortest paths between all pairs and from one source, beside SciPy and a loop of pooling."""

import itertools
import math
import os
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from scipy.sparse import csr_array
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
from examples.learn_grid_costs import as_graphs, grid_moves
from tests.support.graphs import assert_routes_are_right

MOST_DENSE_ENTRIES = 2**26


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


def by_pooling(costs: Tensor, rounds: int | None = None) -> tuple[Tensor, int]:
    """Bellman-Ford on square maps. Also gives the rounds, so that a timed call need not wait."""
    side = math.isqrt(costs.shape[1])
    cells = costs.view(-1, 1, side, side)
    scores = torch.full_like(cells, -math.inf)
    scores[..., 0, 0] = 0
    for done in itertools.count(1):
        offers = torch.nn.functional.max_pool2d(scores, 3, 1, 1) - cells
        before, scores = scores, torch.where(offers > scores, offers, scores)
        if done == rounds or (rounds is None and torch.equal(before, scores)):
            break
    return -scores.view(len(costs), 1, -1), done


def compare_grids(maps: int, side: int, device: str) -> Record:
    """From a corner of each map. Whole costs keep every sum exact."""
    torch.manual_seed(0)
    cells = side * side
    costs = torch.randint(1, 100, (maps, cells), device=device).float().requires_grad_()
    moves = grid_moves(maps, side, device)
    coo = as_graphs(costs.detach(), moves)
    lengths = coo.values().view(maps, -1)
    tails, heads = moves[1:, : lengths.shape[1]]
    offsets = torch.searchsorted(tails, torch.arange(cells + 1, device=device))
    pattern = (x.repeat(maps, 1).squeeze(0) for x in (offsets, heads))
    shape = coo.shape if maps > 1 else coo.shape[1:]
    graphs = {"COO": coo}
    graphs["CSR"] = torch.sparse_csr_tensor(
        *pattern, lengths.squeeze(0), shape, check_invariants=True
    )
    if coo.numel() <= MOST_DENSE_ENTRIES:
        graphs["dense"] = torch.full(coo.shape, math.inf, device=device)
        graphs["dense"][:, tails, heads] = lengths
    pattern = heads.int().cpu().numpy(), offsets.int().cpu().numpy()
    arrays = [csr_array((x, *pattern), (cells, cells)) for x in lengths.double().cpu().numpy()]

    def ours(w: Tensor) -> Tensor:
        return tt.shortest_paths(w, sources=[0]).distances

    def by_scipy() -> list[Any]:
        return [dijkstra(x, indices=[0], return_predecessors=True)[0] for x in arrays]

    def gradient(distances: Tensor, leaf: Tensor) -> Tensor:
        return torch.autograd.grad(distances[..., -1].sum(), leaf)[0]

    expected = torch.stack([torch.from_numpy(x) for x in by_scipy()])
    pooled, rounds = by_pooling(costs.detach())
    check_equal("the max_pool2d loop", pooled, expected)
    for w in graphs.values():
        check_equal(OURS, ours(w).view_as(expected), expected)
    on_routes = gradient(ours(as_graphs(costs, moves)), costs) * costs.detach()
    check_equal(OURS, on_routes.sum(1), expected[:, 0, -1])

    values = {name: partial(ours, w) for name, w in graphs.items()}
    leaves = {name: w.detach().requires_grad_() for name, w in graphs.items()}
    both = {name: lambda w=w: gradient(ours(w), w) for name, w in leaves.items()}
    both["COO from the costs"] = lambda: gradient(ours(as_graphs(costs, moves)), costs)
    if device == "cpu":
        values["SciPy dijkstra"] = by_scipy
    if device == "cuda" or maps > 1:
        values["max_pool2d loop"] = lambda: by_pooling(costs.detach(), rounds)
        both["max_pool2d loop"] = lambda: gradient(by_pooling(costs, rounds)[0], costs)
    times = {"values": values, "gradient": both}
    return {
        "case": asdict(Case((maps, 1, cells, cells), "min_plus", f"grids of {side} x {side}")),
        "milliseconds": {mode: median_milliseconds(calls, device) for mode, calls in times.items()},
    }


def sources(device: str) -> Iterator[Record]:
    grids = [(70, 30), (1, 317), *([(1, 1000)] if device == "cuda" else [])]
    return (compare_grids(maps, side, device) for maps, side in grids)
