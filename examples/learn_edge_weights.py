"""Learns the travel times of a grid of streets from the routes that drivers took."""

import argparse
import itertools
import math

import torch
from shortest_paths import route, street_grid
from torch import Tensor

import torch_tropical as tt

Route = list[int]


def as_matrix(times: Tensor, streets: Tensor, junctions: int) -> Tensor:
    return times.new_full((junctions, junctions), math.inf).index_put(tuple(streets), times)


def quickest_routes(matrix: Tensor, trips: list[list[int]]) -> list[Route]:
    predecessors = tt.shortest_paths(matrix).predecessors.cpu()
    return [route(predecessors, start, end) for start, end in trips]


def share_matched(matrix: Tensor, routes: list[Route]) -> float:
    found = quickest_routes(matrix, [[taken[0], taken[-1]] for taken in routes])
    return sum(ours == taken for ours, taken in zip(found, routes, strict=True)) / len(routes)


def learn(routes: list[Route], streets: Tensor, junctions: int, steps: int) -> Tensor:
    """A route's loss is how much longer it takes than the quickest one between its ends."""
    legs = [(i, *leg) for i, r in enumerate(routes) for leg in itertools.pairwise(r)]
    numbers, tails, heads = streets.new_tensor(legs).T
    starts, ends = streets.new_tensor([(taken[0], taken[-1]) for taken in routes]).T
    log_times = torch.zeros(streets.shape[1], device=streets.device, requires_grad=True)
    optimizer = torch.optim.Adam([log_times], lr=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        matrix = as_matrix(log_times.exp(), streets, junctions)
        taken = matrix.new_zeros(len(routes)).index_add(0, numbers, matrix[tails, heads])
        quickest = tt.shortest_paths(matrix).distances[starts, ends]
        # A difference in place of this ratio would vanish if all times shrank to zero.
        loss = (taken / quickest).log().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return as_matrix(log_times.detach().exp(), streets, junctions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=10, help="junctions along a side of the grid")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    if options.side < 2 or options.steps < 1:
        parser.error("--side must be at least 2, and --steps at least 1")
    if options.device == "cuda" and not any(gpu.kernels for gpu in tt.build_info().gpus[:1]):
        parser.error("--device cuda needs a GPU, and torch_tropical built with CUDA")

    torch.manual_seed(0)
    grid = street_grid(options.side)
    streets = torch.tensor(list(grid.lengths), device=options.device).T
    true_times = (1 + 9 * torch.rand(len(grid.lengths))).to(options.device)
    trips = (1 - torch.eye(grid.vertices)).nonzero()
    trips = trips[torch.randperm(len(trips))].tolist()
    routes = quickest_routes(as_matrix(true_times, streets, grid.vertices), trips)
    given, unseen = routes[: len(routes) // 4], routes[len(routes) // 4 :]
    print(f"grid: {len(grid.lengths):,} streets, {len(given):,} given routes")

    equal = as_matrix(torch.ones_like(true_times), streets, grid.vertices)
    print(f"given routes matched by equal times: {share_matched(equal, given):.1%}")
    learned = learn(given, streets, grid.vertices, options.steps)
    print(f"given routes matched: {share_matched(learned, given):.1%}")
    print(f"unseen routes matched: {share_matched(learned, unseen):.1%}")


if __name__ == "__main__":
    main()
