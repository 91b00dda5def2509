"""Trains a network whose only nonlinearity is tropical to tell three spirals apart."""

import argparse
import math

import torch
from torch import Tensor

import torch_tropical as tt

ARMS = 3


def spirals(count: int) -> tuple[Tensor, Tensor]:
    arms, radii = torch.randint(ARMS, (count,)), 0.1 + 0.9 * torch.rand(count)
    angles = 2 * math.pi * (arms / ARMS + radii) + 0.15 * torch.randn(count)
    return 3 * radii[:, None] * torch.stack([angles.cos(), angles.sin()], 1), arms


def network(width: int) -> torch.nn.Module:
    """A minimum of maxima of affine functions, as every continuous piecewise linear one is."""
    return torch.nn.Sequential(
        torch.nn.Linear(2, width),
        tt.nn.TropicalLinear(width, width, semiring="max_plus"),
        torch.nn.BatchNorm1d(width),
        tt.nn.TropicalLinear(width, ARMS, bias=False, semiring="min_plus"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.width < 1 or options.steps < 1:
        parser.error("--width and --steps must be at least 1")

    torch.manual_seed(options.seed)
    model = network(options.width).to(options.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
    for _ in range(options.steps):
        points, arms = (x.to(options.device) for x in spirals(256))
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(points), arms).backward()
        optimizer.step()
        schedule.step()

    points, arms = (x.to(options.device) for x in spirals(5000))
    with torch.inference_mode():
        accuracy = (model.eval()(points).argmax(1) == arms).float().mean()
    print(f"accuracy on new points: {accuracy:.1%}")


if __name__ == "__main__":
    main()
