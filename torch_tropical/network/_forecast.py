"""The most memory that a plan's tasks allocate, before any of them runs."""

import math
import sys
from collections.abc import Iterator

import torch

from torch_tropical._semirings import find_semiring
from torch_tropical.network._blueprint import Blueprint
from torch_tropical.network._budget import Dtypes
from torch_tropical.network._contraction import Slicing
from torch_tropical.network._counting import PAIR_DTYPES
from torch_tropical.network._derivatives import backward_bytes
from torch_tropical.network._exactness import possible_dtypes, summing_dtypes
from torch_tropical.network._extremes import checking_bytes
from torch_tropical.network._steps import Summing

_TASKS = "contract", "solve", "backward", "count", "sample"
_CUDA_BLOCK = 512  # Its allocator gives no tensor less.


def peak_bytes(blueprint: Blueprint, task: str, semiring: str, samples: int) -> int:
    if task not in _TASKS:
        raise ValueError(f"task is {task!r}, but the accepted tasks are {', '.join(_TASKS)}")
    is_log = find_semiring(semiring).add == "logaddexp"
    if task == "count":
        peaks = _of_counting(blueprint)
    elif task == "sample":
        peaks = _of_sums(blueprint, Summing("sample", samples))
    elif not is_log or task == "solve":
        peaks = _of_best(blueprint, task)
    else:
        peaks = _of_sums(blueprint, Summing("backward" if task == "backward" else "contract"))
    return math.ceil(min(max(peaks), sys.float_info.max))


def _feasible(slicings: list[Slicing]) -> list[Slicing]:
    return [x for x in slicings if x.fits] or slicings[:1]


def _of_best(blueprint: Blueprint, task: str) -> Iterator[float]:
    every_dtype = possible_dtypes(blueprint.dtype, len(blueprint.shapes))
    for slicing in _feasible([blueprint.slicing(task != "contract", x) for x in every_dtype]):
        yield from (slicing.peak_bytes, checking_bytes(slicing.budget))
        if task == "backward":
            yield backward_bytes(slicing.budget)


def _of_sums(blueprint: Blueprint, summing: Summing) -> Iterator[float]:
    dtypes = summing_dtypes(blueprint.dtype)
    slicing = blueprint.slicing(False, dtypes, summing)
    budget, gradients = slicing.budget, 0
    if summing.task == "backward":
        entry = dtypes.working.itemsize + (dtypes.given != dtypes.working) * dtypes.given.itemsize
        gradients = entry * (budget.operand_entries + 2 * budget.outputs)
        gradients += _CUDA_BLOCK * len(blueprint.shapes) * (budget.device == "cuda")
    yield slicing.peak_bytes + gradients


def _of_counting(blueprint: Blueprint) -> Iterator[float]:
    """Large counts also take a run in float64. Converting an operand takes a mask of its zeros."""
    slicings = [
        blueprint.slicing(False, Dtypes(blueprint.dtype, working), Summing("count"))
        for working in (*PAIR_DTYPES.values(), torch.float64)
    ]
    return (x.peak_bytes + x.budget.operand_entries for x in _feasible(slicings))
