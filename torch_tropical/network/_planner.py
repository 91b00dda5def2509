"""Finds an order of contraction. The work is done in csrc/planner, a short call at a time."""

import math
import random
from typing import NamedTuple

import torch
from torch import Tensor

from torch_tropical.network._network import Network, Path, encode_path

_OPERATORS = torch.ops.torch_tropical
_MOVES_PER_CALL = 4_000_000


class Cost(NamedTuple):
    width: float  # log2 of the entries of the largest result of a step, or of the output.
    terms: float  # Over all steps, the product of the sizes of the labels of its two tensors.


class Candidate(NamedTuple):
    score: float  # log2 of what is minimised: the terms, with a price on entries and on width.
    width: float
    steps: Tensor


def path_cost(network: Network, path: Path) -> Cost:
    """A label that only one operand has is summed beforehand, and belongs to no step."""
    width, terms, _ = _OPERATORS._path_cost(network.encoded, encode_path(path))
    return Cost(width, terms)


def decode_path(steps: Tensor) -> Path:
    numbers = steps.tolist()
    return tuple(zip(numbers[::2], numbers[1::2], strict=True))


def _candidates(paths: Tensor, ratings: Tensor) -> list[Candidate]:
    return [Candidate(*rating, path) for rating, path in zip(ratings.tolist(), paths, strict=True)]


def find_path(network: Network, seed: int) -> Path:
    optimal = _OPERATORS._optimal_paths(network.encoded)
    if len(optimal):
        return decode_path(optimal[0])
    seeds = random.Random(seed)
    found = []
    for sweeps in (False, True):
        found += _candidates(
            *_OPERATORS._first_paths(network.encoded, 4, sweeps, seeds.getrandbits(63))
        )
    best = min(found, key=lambda candidate: candidate.score)
    if best.score > 70:
        return decode_path(best.steps)
    paths = torch.stack([best.steps] * 2)
    moves = int(min(2 ** (best.score / 2 + 8), 2**26))
    calls = 1 + moves // _MOVES_PER_CALL
    for call in range(calls):
        heat = [0.2 * (1 - done / calls) for done in (call, call + 1)]
        paths, ratings = _OPERATORS._anneal_paths(
            network.encoded, paths, moves // calls, *heat, math.inf, seeds.getrandbits(63)
        )
    best = min(best, *_candidates(paths, ratings), key=lambda candidate: candidate.score)
    return decode_path(best.steps)
