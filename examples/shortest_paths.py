"""All-pairs shortest paths in a road network, and one of the routes."""

import argparse
import math
import random
import sys
import time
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
    return lengths.to(device)


def timed_paths(lengths: torch.Tensor) -> tuple[tt.ShortestPaths, float]:
    tt.shortest_paths(lengths[:512, :512])  # Loads the kernels, which should not be timed.
    start = time.perf_counter()
    paths = tt.shortest_paths(lengths)
    torch.get_device_module(lengths.device).synchronize()
    return paths, time.perf_counter() - start


def solve(graph: Graph, device: torch.device) -> tuple[tt.ShortestPaths, float]:
    """The paths and the seconds taken, in float32 where that is exact."""
    if all(0 <= x < FLOAT32_EXACT_BELOW and x == int(x) for x in graph.lengths.values()):
        paths, seconds = timed_paths(length_matrix(graph, torch.float32, device))
        if paths.distances.nan_to_num(posinf=0).max() < FLOAT32_EXACT_BELOW:
            return paths, seconds
        del paths
    return timed_paths(length_matrix(graph, torch.float64, device))


def route(predecessors: torch.Tensor, source: int, target: int) -> list[int]:
    before, vertices = predecessors[source].tolist(), [target]
    while before[vertices[-1]] >= 0:
        vertices.append(before[vertices[-1]])
    return vertices[::-1]


def report(graph: Graph, device: torch.device, source: int, target: int) -> None:
    for vertex in (source, target):
        if not 1 <= vertex <= graph.vertices:
            raise ValueError(f"there is no vertex {vertex}: they run from 1 to {graph.vertices}")
    print(f"graph: {graph.vertices:,} vertices, {len(graph.lengths):,} arcs")
    (distances, predecessors), seconds = solve(graph, device)
    kernel = "cuda" if device.type == "cuda" else f"cpu ({tt.build_info().cpu_isa})"
    print(f"time: {seconds * 1e3:,.1f} ms on {kernel}, {distances.dtype}")

    finite = distances[distances.isfinite()].double()
    print(f"ordered pairs with no route: {distances.numel() - finite.numel():,}")
    print(f"sum of the finite distances: {finite.sum().item():,.16g}")
    print(f"longest distance: {finite.max().item():,.16g}")
    distance = distances[source - 1, target - 1].item()
    if math.isinf(distance):
        print(f"no route from {source} to {target}")
        return
    print(f"distance from {source} to {target}: {distance:,.16g}")
    print("route:", *(vertex + 1 for vertex in route(predecessors, source - 1, target - 1)))


def main() -> None:
    has_gpu = any(gpu.kernels for gpu in tt.build_info().gpus[:1])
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
