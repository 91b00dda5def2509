"""All-pairs shortest paths by repeated min_plus squaring, and one route as a gradient."""

import argparse
import math
import random
import sys
import time
from collections import defaultdict
from pathlib import Path

import torch
from dimacs import Graph, read_graph

import torch_tropical as tt

FLOAT32_EXACT_BELOW = 2**24


def street_grid(side: int = 40) -> Graph:
    generator = random.Random(0)
    lengths = {}
    for here in range(side * side):
        row, column = divmod(here, side)
        for there, exists in ((here + side, row + 1 < side), (here + 1, column + 1 < side)):
            if exists:
                lengths[here, there] = lengths[there, here] = generator.randint(50, 500)
    return Graph(side * side, lengths)


def length_matrix(graph: Graph, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    lengths = torch.full((graph.vertices, graph.vertices), math.inf, dtype=dtype)
    if graph.lengths:
        tails, heads = zip(*graph.lengths, strict=True)
        lengths[tails, heads] = torch.tensor(list(graph.lengths.values()), dtype=dtype)
    lengths.diagonal().clamp_(max=0)
    return lengths.to(device).requires_grad_()


def all_pairs_distances(lengths: torch.Tensor) -> torch.Tensor:
    """Each squaring doubles the number of arcs that a route may have."""
    distances = lengths
    for _ in range(len(lengths).bit_length()):
        through_a_stop = tt.matmul(distances, distances, "min_plus")
        shorter = through_a_stop < distances
        if not shorter.any():
            break
        # On a tie the old route stays. A new one could be a detour over arcs of length zero.
        distances = torch.where(shorter, through_a_stop, distances)
    if not (distances.diagonal() >= 0).all():
        raise ValueError("the graph has a cycle of negative length, so no route is shortest")
    return distances


def timed_distances(lengths: torch.Tensor) -> tuple[torch.Tensor, float]:
    all_pairs_distances(lengths[:256, :256])  # Loads the kernels, which should not be timed.
    start = time.perf_counter()
    return all_pairs_distances(lengths), time.perf_counter() - start


def solve(graph: Graph, device: torch.device) -> tuple[torch.Tensor, torch.Tensor, float]:
    """Lengths, distances and seconds taken, in float32 where that is exact."""
    if all(0 <= x < FLOAT32_EXACT_BELOW and x == int(x) for x in graph.lengths.values()):
        lengths = length_matrix(graph, torch.float32, device)
        distances, seconds = timed_distances(lengths)
        if distances.nan_to_num(posinf=0).max() < FLOAT32_EXACT_BELOW:
            return lengths, distances, seconds
        del distances
    lengths = length_matrix(graph, torch.float64, device)
    return lengths, *timed_distances(lengths)


def route(lengths: torch.Tensor, distances: torch.Tensor, source: int, target: int) -> list[int]:
    """The gradient of a distance marks the arcs of its route. This puts them in order."""
    (marks,) = torch.autograd.grad(distances[source, target], lengths)
    heads = defaultdict(list)
    for tail, head in marks.nonzero().tolist():
        heads[tail].append(head)
    # Two halves of a route may meet in a loop of length zero. A search steps over it.
    routes, reached = {source: [source]}, [source]
    for vertex in reached:
        for head in heads[vertex]:
            if head not in routes:
                routes[head] = [*routes[vertex], head]
                reached.append(head)
    return routes[target]


def report(graph: Graph, device: torch.device, source: int, target: int) -> None:
    for vertex in (source, target):
        if not 1 <= vertex <= graph.vertices:
            raise ValueError(f"there is no vertex {vertex}: they run from 1 to {graph.vertices}")
    print(f"graph: {graph.vertices:,} vertices, {len(graph.lengths):,} arcs")
    lengths, distances, seconds = solve(graph, device)
    kernel = "cuda" if device.type == "cuda" else f"cpu ({tt.build_info().cpu_isa})"
    print(f"time: {seconds * 1e3:,.1f} ms on {kernel}, {distances.dtype}")

    finite = distances.detach()[distances.isfinite()].double()
    print(f"ordered pairs with no route: {distances.numel() - finite.numel():,}")
    print(f"sum of the finite distances: {finite.sum().item():,.16g}")
    print(f"longest distance: {finite.max().item():,.16g}")
    distance = distances[source - 1, target - 1].item()
    if math.isinf(distance):
        print(f"no route from {source} to {target}")
        return
    print(f"distance from {source} to {target}: {distance:,.16g}")
    print("route:", *(vertex + 1 for vertex in route(lengths, distances, source - 1, target - 1)))


def main() -> None:
    has_gpu = torch.cuda.is_available() and tt.build_info().cuda
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a DIMACS .gr file (default: a grid)")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if has_gpu else "cpu")
    parser.add_argument("--source", type=int, default=1, help="default: the first vertex")
    parser.add_argument("--target", type=int, help="default: the last vertex")
    options = parser.parse_args()
    if options.device == "cuda" and not has_gpu:
        parser.error("--device cuda needs a GPU, and torch_tropical built with CUDA")
    try:
        graph = read_graph(options.file) if options.file else street_grid()
        target = graph.vertices if options.target is None else options.target
        report(graph, torch.device(options.device), options.source, target)
    except (OSError, ValueError) as error:
        sys.exit(f"{options.file or parser.prog}: {error}")


if __name__ == "__main__":
    main()
