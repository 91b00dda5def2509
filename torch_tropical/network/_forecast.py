"""The most memory that a plan's tasks allocate, before any of them runs."""

import math
import sys
from collections.abc import Iterator
from functools import partial

import torch

from torch_tropical._arguments import wrong_type
from torch_tropical._semirings import find_semiring
from torch_tropical.network._blueprint import Blueprint
from torch_tropical.network._budget import Dtypes
from torch_tropical.network._contraction import Slicing
from torch_tropical.network._counting import PAIR_DTYPES
from torch_tropical.network._derivatives import backward_bytes
from torch_tropical.network._exactness import possible_dtypes, summing_dtypes
from torch_tropical.network._extremes import checking_bytes
from torch_tropical.network._precision import adds_slices, choices, goal_of, looking_bytes
from torch_tropical.network._steps import Summing

_TASKS = "contract", "solve", "backward", "count", "sample"
_CUDA_BLOCK = 512  # Its allocator gives no tensor less.


def peak_bytes(blueprint: Blueprint, task: str, semiring: str, samples: int) -> int:
    if not isinstance(task, str):
        raise wrong_type("task", task, f"one of {', '.join(_TASKS)}")
    if task not in _TASKS:
        raise ValueError(f"task is {task!r}, but the accepted tasks are {', '.join(_TASKS)}")
    is_log = find_semiring(semiring).add == "logaddexp"
    if task == "count":
        peaks = _of_counting(blueprint)
    elif task == "sample":
        peaks = _of_sums(blueprint, Summing("sample", samples))
    elif not is_log or task == "solve":
        peaks = _of_best(blueprint, task, semiring)
    else:
        peaks = _of_sums(blueprint, Summing("backward" if task == "backward" else "contract"))
    return math.ceil(min(max(peaks), sys.float_info.max))


def _feasible(slicings: list[Slicing]) -> list[Slicing]:
    return [x for x in slicings if x.fits] or slicings[:1]


def _of_best(blueprint: Blueprint, task: str, semiring: str) -> Iterator[float]:
    usual, *of_integers = possible_dtypes(blueprint.dtype, len(blueprint.shapes))
    usual = usual._replace(adds_slices=adds_slices(semiring, usual.working))
    budget_for = partial(blueprint.budget, task != "contract")
    first, *wider = choices(blueprint.contraction, goal_of(semiring), usual, budget_for)
    if wider:
        yield looking_bytes(blueprint.contraction, blueprint.dtype)
    every_dtype = first, *wider, *of_integers
    for slicing in _feasible([blueprint.slicing(task != "contract", x) for x in every_dtype]):
        yield from (slicing.peak_bytes, checking_bytes(slicing.budget))
        if task == "backward":
            yield backward_bytes(slicing.budget)


def _of_sums(blueprint: Blueprint, summing: Summing) -> Iterator[float]:
    budget_for = partial(blueprint.budget, False, summing=summing)
    usual = summing_dtypes(blueprint.dtype)
    every_dtype = choices(blueprint.contraction, goal_of(summing), usual, budget_for)
    if len(every_dtype) > 1:
        yield looking_bytes(blueprint.contraction, blueprint.dtype)
    if summing.task == "backward":  # The forward pass slices less, and so may hold more.
        yield from _of_sums(blueprint, Summing("contract"))
    for slicing in _feasible([blueprint.slicing(False, x, summing) for x in every_dtype]):
        budget, gradients = slicing.budget, 0
        if summing.task == "backward":
            given, working, *_ = budget.dtypes
            entry = working.itemsize + (given != working) * given.itemsize
            gradients = entry * (budget.network.operand_entries + 2 * budget.outputs)
            gradients += _CUDA_BLOCK * len(blueprint.shapes) * (budget.device == "cuda")
        yield slicing.peak_bytes + gradients


def _of_counting(blueprint: Blueprint) -> Iterator[float]:
    """Large counts also take a run in float64. Converting an operand takes a mask of its zeros."""
    slicings = [
        blueprint.slicing(False, Dtypes(blueprint.dtype, working), Summing("count"))
        for working in (*PAIR_DTYPES.values(), torch.float64)
    ]
    return (x.peak_bytes + x.budget.network.operand_entries for x in _feasible(slicings))
