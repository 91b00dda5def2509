"""Chooses the labels to hold at one state at a time, so that a contraction fits in memory."""

import math
from collections.abc import Callable

import torch

from torch_tropical.network._network import Labels, Network, Path, encode_path
from torch_tropical.network._planner import path_cost


def slice_to_fit(
    network: Network,
    path: Path,
    sliced: Labels,
    excess: Callable[[Path, Labels], float],
    *,
    keeps_indices: bool,
    seed: int | None,
    most_terms: float,
) -> tuple[Path, Labels]:
    while (over := excess(path, sliced)) > 1:
        rest = network.sliced(sliced)
        slices = math.prod(map(float, network.shape_of(sliced)))
        if path_cost(rest, path).terms * slices > most_terms:
            break
        bits = math.log2(min(over, 1e300))
        more = torch.ops.torch_tropical._labels_to_slice(
            rest.encoded, encode_path(path), bits, keeps_indices, True, 1 + int(bits / 2)
        ).tolist()
        more = (
            more
            or [label for labels in rest.inputs for label in labels if rest.sizes[label] > 1][:1]
        )
        if not more:
            break
        sliced = (*sliced, *more)
    return path, sliced
