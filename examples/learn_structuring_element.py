"""Learns a structuring element from pairs of images, one dilated by it, and draws the result.

Only a winning entry of the element gets a gradient, so an entry that starts too low may never
learn. The maximum therefore starts soft, and is annealed until it is hard.
"""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

import torch_tropical as tt

SIZE, SIDE = 9, 48


def hidden_element() -> Tensor:
    """A ring with a gap, which stands 1 above its surroundings."""
    rows, columns = torch.meshgrid(*[torch.arange(SIZE) - SIZE // 2] * 2, indexing="ij")
    ring = (-((rows**2 + columns**2).sqrt() - 3).square()).exp()
    return ring.masked_fill((columns > 1) & (rows.abs() < 2), 0) - 1


def specks(count: int) -> Tensor:
    """A few bright points on a dim background."""
    dim, bright, chance = torch.rand(3, count, 1, SIDE, SIDE)
    return torch.where(chance < 0.006, 1 + bright, 0.2 * dim)


def train(layer: tt.nn.Dilation2d, images: Tensor, targets: Tensor, steps: int) -> None:
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(steps):
        layer.temperature = 0.1 * (1 - 2 * step / steps) if 2 * step < steps else None
        optimizer.zero_grad()
        (layer(images) - targets).square().mean().backward()
        optimizer.step()
        schedule.step()
    layer.temperature = None


def draw(pictures: dict[str, Tensor], path: Path) -> None:
    figure = Figure(figsize=(12, 2.8), layout="constrained")
    for axes, (title, picture) in zip(
        figure.subplots(1, len(pictures)), pictures.items(), strict=True
    ):
        low, high = (-1, 0) if "element" in title else (0, 2)
        axes.imshow(picture.detach().cpu().squeeze(), "magma", vmin=low, vmax=high)
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=8)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--noise", type=float, default=0.05)
    parser.add_argument("--output", type=Path, default=Path("element.png"))
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    torch.manual_seed(0)
    teacher, layer = (tt.nn.Dilation2d(1, SIZE, options.device) for _ in range(2))
    teacher.requires_grad_(False).weight.copy_(hidden_element())
    images, unseen = (specks(count).to(options.device) for count in (options.pairs, 1))
    train(layer, images, teacher(images) + options.noise * torch.randn_like(images), options.steps)

    print(f"largest error of the element: {(layer.weight - teacher.weight).abs().max():.3f}")
    pictures = {
        "hidden element": teacher.weight,
        "learned element": layer.weight,
        "a new image": unseen,
        "its true dilation": teacher(unseen),
        "its learned dilation": layer(unseen),
    }
    draw(pictures, options.output)
    print("Drew", options.output)


if __name__ == "__main__":
    main()
