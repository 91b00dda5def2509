"""Finds the exact ground state of a spin glass on a square lattice, and draws it."""

import argparse
from pathlib import Path

import torch
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from torch import Tensor

import torch_tropical as tt

SPIN_COLOURS = ["#35608d", "#f2efe6"]  # Down and up.
BOND_COLOUR = "#e4572e"


def lattice(side: int) -> Tensor:
    """The bonds between neighbours, with sites numbered row by row."""
    sites = torch.arange(side * side).view(side, side)
    across = torch.stack([sites[:, :-1], sites[:, 1:]], -1)
    down = torch.stack([sites[:-1], sites[1:]], -1)
    return torch.cat([across.view(-1, 2), down.view(-1, 2)])


def draw(spins: Tensor, frustrated: Tensor, title: str, path: Path) -> None:
    figure = Figure(figsize=(8, 8))
    axes = figure.add_subplot(title=title, xticks=[], yticks=[])
    axes.imshow(spins.numpy(), cmap=ListedColormap(SPIN_COLOURS), vmin=-1, vmax=1)
    ends = torch.stack([frustrated % len(spins), frustrated // len(spins)], -1)
    axes.add_collection(LineCollection(ends.tolist(), colors=BOND_COLOUR, linewidths=3))
    axes.set_xlabel("light: spin up    dark: spin down    red: frustrated bond")
    figure.savefig(path, bbox_inches="tight")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=20, help="spins along a side of the lattice")
    parser.add_argument("--seed", type=int, default=0, help="of the Gaussian couplings")
    parser.add_argument("--output", type=Path, default=Path("spin_glass.png"))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    if not 2 <= options.side <= 40:
        parser.error("--side must be from 2 to 40")
    if options.device == "cuda" and not any(gpu.kernels for gpu in tt.build_info().gpus[:1]):
        parser.error("--device cuda needs a GPU, and torch_tropical built with CUDA")

    torch.manual_seed(options.seed)
    bonds = lattice(options.side)
    couplings = torch.randn(len(bonds))
    problem = tt.problems.ising(bonds, couplings.to(options.device))
    print(f"plan: {problem.plan()}", flush=True)
    try:
        energy, spins = (result.cpu() for result in problem.solve(progress=True))
        frustrated = bonds[couplings * spins[bonds].prod(1) > 0]
        print(f"energy: {energy:.4f}")
        print(f"frustrated bonds: {len(frustrated):,} of {len(bonds):,}")
        title = f"Ground state: energy {energy / len(spins):.4f} per spin"
        draw(spins.view(options.side, -1), frustrated, title, options.output)
    except tt.TooCostlyError as error:
        parser.error(error.summary)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"picture: {options.output}")


if __name__ == "__main__":
    main()
