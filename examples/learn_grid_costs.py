"""Learns what each terrain costs, from coloured maps and the cheapest route across each."""

import argparse

import torch
from torch import Tensor

import torch_tropical as tt

# Road, grass, forest and water.
COLOURS = torch.tensor([[0.8, 0.7, 0.5], [0.4, 0.8, 0.3], [0.1, 0.4, 0.1], [0.2, 0.3, 0.9]])
COSTS = torch.tensor([1.0, 2.3, 4.9, 9.1])


def grid_moves(maps: int, side: int, device: torch.device | str) -> Tensor:
    """The map, the cell and the neighbour of each of a king's moves, sorted."""
    cells = torch.cartesian_prod(*[torch.arange(side)] * 2)
    steps = torch.tensor([(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j])
    targets = cells[:, None] + steps
    tails, directions = ((targets >= 0) & (targets < side)).all(-1).nonzero().T
    heads = (targets[tails, directions] * torch.tensor([side, 1])).sum(-1)
    numbers = torch.arange(maps).repeat_interleave(len(tails))
    return torch.stack([numbers, tails.repeat(maps), heads.repeat(maps)]).to(device)


def as_graphs(costs: Tensor, moves: Tensor) -> Tensor:
    """A move costs as much as the cell that it enters. `costs` has shape (maps, cells)."""
    maps, cells = costs.shape
    lengths = costs.index_select(1, moves[2, : moves.shape[1] // maps]).flatten()
    return torch.sparse_coo_tensor(
        moves, lengths, (maps, cells, cells), is_coalesced=True, check_invariants=False
    )


def crossing_costs(costs: Tensor, moves: Tensor) -> Tensor:
    """From the first corner of each map to the last."""
    return tt.shortest_paths(as_graphs(costs, moves), sources=[0]).distances[:, 0, -1]


def cheapest_routes(costs: Tensor, moves: Tensor) -> Tensor:
    """The gradient is 1 in the cells that the route enters."""
    costs = costs.detach().requires_grad_()
    return torch.autograd.grad(crossing_costs(costs, moves).sum(), costs)[0]


def random_maps(maps: int, side: int, device: str) -> tuple[Tensor, Tensor]:
    """The cells' colours and true costs."""
    terrain = torch.randint(len(COSTS), (maps, side * side))
    colours = COLOURS[terrain] + 0.03 * torch.randn(*terrain.shape, 3)
    return colours.to(device), COSTS[terrain].to(device)


def learn(
    model: torch.nn.Module, colours: Tensor, routes: Tensor, moves: Tensor, steps: int
) -> None:
    """A route's loss is how much dearer it is than the cheapest one, as a ratio."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        costs = model(colours).exp()
        loss = ((costs * routes).sum(1) / crossing_costs(costs, moves)).log().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()


def excess(guesses: Tensor, costs: Tensor, moves: Tensor) -> float:
    """How much dearer the routes that the guessed costs give are than the cheapest."""
    paid = (costs * cheapest_routes(guesses, moves)).sum(1)
    return (paid / crossing_costs(costs, moves)).mean().item() - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=30, help="cells along a side of a map")
    parser.add_argument("--maps", type=int, default=70)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    if options.side < 2 or options.maps < 1 or options.steps < 1:
        parser.error("--side must be at least 2, and --maps and --steps at least 1")
    if options.device == "cuda" and not any(gpu.kernels for gpu in tt.build_info().gpus[:1]):
        parser.error("--device cuda needs a GPU, and torch_tropical built with CUDA")

    torch.manual_seed(0)
    sizes = options.maps, options.side, options.device
    moves = grid_moves(*sizes)
    (colours, costs), (new_colours, new_costs) = random_maps(*sizes), random_maps(*sizes)
    layers = torch.nn.Linear(3, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1), torch.nn.Flatten()
    model = torch.nn.Sequential(*layers).to(options.device)

    def report(when: str) -> None:
        share = excess(model(new_colours).exp(), new_costs, moves)
        print(f"excess cost on new maps {when} learning: {share:.1%}")

    report("before")
    learn(model, colours, cheapest_routes(costs, moves), moves, options.steps)
    report("after")


if __name__ == "__main__":
    main()
