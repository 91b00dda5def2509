"""The most memory that a plan's tasks allocate, before any of them runs."""

import math
import sys
from collections.abc import Iterator
from dataclasses import replace

import torch

from torch_tropical._arguments import wrong_type
from torch_tropical._path_semirings import find_path_semiring
from torch_tropical._semirings import find_semiring
from torch_tropical.network._best_task import Best
from torch_tropical.network._blueprint import Blueprint
from torch_tropical.network._contraction import Slicing
from torch_tropical.network._counting import INTEGERS, Count, CountBound
from torch_tropical.network._derivatives import backward_bytes
from torch_tropical.network._exactness import possible_dtypes
from torch_tropical.network._extremes import checking_bytes
from torch_tropical.network._precision import choices, looking_bytes
from torch_tropical.network._summing import LogGradients, LogSamples, LogValue
from torch_tropical.network._task import Task

_TASKS = "contract", "solve", "backward", "count", "sample"
_CUDA_BLOCK = 512  # Its allocator gives no tensor less.


def peak_bytes(blueprint: Blueprint, task: str, semiring: str, samples: int) -> int:
    if not isinstance(task, str):
        raise wrong_type("task", task, f"one of {', '.join(_TASKS)}")
    if task not in _TASKS:
        raise ValueError(f"task is {task!r}, but the accepted tasks are {', '.join(_TASKS)}")
    is_log, dtype = find_semiring(semiring).add == "logaddexp", blueprint.dtype
    if task == "count":
        peaks = _of_counting(blueprint)
    elif task == "sample":
        peaks = _of_log(blueprint, replace(LogSamples.usual(dtype), n=samples))
    elif not is_log or task == "solve":
        peaks = _of_best(blueprint, task, "max_plus" if is_log else semiring)
    else:
        peaks = _of_log(blueprint, (LogGradients if task == "backward" else LogValue).usual(dtype))
    return math.ceil(min(max(peaks), sys.float_info.max))


def _feasible(blueprint: Blueprint, tasks: list[Task]) -> list[Slicing]:
    slicings = [blueprint.slicing(task) for task in tasks]
    return [x for x in slicings if x.fits] or slicings[:1]


def _of_best(blueprint: Blueprint, name: str, semiring: str) -> Iterator[float]:
    dtypes = possible_dtypes(blueprint.dtype, len(blueprint.shapes))
    usual, *of_integers = (Best(blueprint.dtype, x, name != "contract") for x in dtypes)
    usual = usual.in_semiring(find_path_semiring(semiring))
    tasks = choices(blueprint.contraction, usual, blueprint.budget)
    if len(tasks) > 1:
        yield looking_bytes(blueprint.contraction, blueprint.dtype)
    for slicing in _feasible(blueprint, [*tasks, *of_integers]):
        yield from (slicing.peak_bytes, checking_bytes(slicing.budget))
        if name == "backward":
            yield backward_bytes(slicing.budget)


def _of_log(blueprint: Blueprint, usual: LogValue) -> Iterator[float]:
    tasks = choices(blueprint.contraction, usual, blueprint.budget)
    if len(tasks) > 1:
        yield looking_bytes(blueprint.contraction, blueprint.dtype)
    if isinstance(usual, LogGradients):  # The forward pass slices less, and so may hold more.
        yield from _of_log(blueprint, LogValue.usual(blueprint.dtype))
    for slicing in _feasible(blueprint, tasks):
        budget, task, gradients = slicing.budget, slicing.budget.task, 0
        if isinstance(usual, LogGradients):
            entry = task.entry_bytes + task.copies_operands * task.given.itemsize
            gradients = entry * (budget.network.operand_entries + 2 * budget.outputs)
            gradients += _CUDA_BLOCK * len(blueprint.shapes) * (budget.device == "cuda")
        yield slicing.peak_bytes + gradients


def _of_counting(blueprint: Blueprint) -> Iterator[float]:
    """Converting an operand takes a mask of its zeros."""
    tasks: list[Task] = [Count(blueprint.dtype, x) for x in INTEGERS]
    for slicing in _feasible(blueprint, [*tasks, CountBound(blueprint.dtype, torch.float64)]):
        yield slicing.peak_bytes + slicing.budget.network.operand_entries
