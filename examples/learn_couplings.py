"""Learns the couplings of a spin glass from its ground states in known fields."""

import argparse

import torch
from spin_glass import lattice
from torch import Tensor

import torch_tropical as tt


def ground_states(bonds: Tensor, couplings: Tensor, fields: Tensor) -> Tensor:
    return torch.stack([tt.problems.ising(bonds, couplings, h).solve()[1] for h in fields])


def learn(bonds: Tensor, fields: Tensor, observed: Tensor, epochs: int) -> Tensor:
    """A state's loss is how far its energy lies above the lowest one in the same fields."""
    couplings = fields.new_zeros(len(bonds), requires_grad=True)
    optimizer = torch.optim.Adam([couplings], lr=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(fields))
    for _ in range(epochs):
        for h, spins in zip(fields, observed, strict=True):
            # Every step has the same structure, so all share one plan.
            lowest, _ = tt.problems.ising(bonds, couplings, h).solve()
            energy = (couplings * spins[bonds].prod(1)).sum() + (h * spins).sum()
            optimizer.zero_grad()
            (energy - lowest).backward()
            optimizer.step()
            schedule.step()
    return couplings.detach()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=6, help="spins along a side of the lattice")
    parser.add_argument("--states", type=int, default=200, help="ground states to learn from")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    if not 2 <= options.side <= 24 or min(options.states, options.epochs) < 1:
        parser.error("--side must be from 2 to 24, and --states and --epochs at least 1")
    if options.device == "cuda" and not any(gpu.kernels for gpu in tt.build_info().gpus[:1]):
        parser.error("--device cuda needs a GPU, and torch_tropical built with CUDA")

    torch.manual_seed(0)
    bonds = lattice(options.side).to(options.device)
    true = torch.randn(len(bonds)).to(options.device)
    given, unseen = 2 * torch.randn(2, options.states, options.side**2).to(options.device)
    print(f"lattice: {len(bonds):,} couplings, {len(given):,} given states")

    learned = learn(bonds, given, ground_states(bonds, true, given), options.epochs)
    expected = ground_states(bonds, true, unseen)
    for name, couplings in ("no", torch.zeros_like(true)), ("the learned", learned):
        matched = (ground_states(bonds, couplings, unseen) == expected).float().mean()
        print(f"unseen spins matched with {name} couplings: {matched:.1%}")
    print(f"relative error of the couplings: {(learned - true).norm() / true.norm():.1%}")


if __name__ == "__main__":
    main()
