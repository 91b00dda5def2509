"""The most memory that a plan's tasks allocate, before any of them runs."""

import math
import sys
from collections.abc import Iterator
from dataclasses import replace

import torch

from torch_tropical._arguments import check_choice
from torch_tropical._semiring.semiring import (
    LOG,
    SUM_TIMES,
    find_network_semiring,
    find_path_semiring,
)
from torch_tropical.network._best_task import Best, narrower_tasks
from torch_tropical.network._budget import Budget
from torch_tropical.network._contraction import Slicing
from torch_tropical.network._count_task import COUNT_DTYPES, Count, CountBound
from torch_tropical.network._derivatives import backward_bytes
from torch_tropical.network._exactness import possible_dtypes
from torch_tropical.network._executor import kind_of
from torch_tropical.network._log_tasks import LogGradients, LogValue
from torch_tropical.network._operands import LARGEST_PIECE, stacked_entries
from torch_tropical.network._plan_record import PlanRecord
from torch_tropical.network._precision import choices, scan_bytes
from torch_tropical.network._sample_tasks import LogSamples
from torch_tropical.network._sum_tasks import SumGradients, SumValue
from torch_tropical.network._task import Task

_TASKS = "contract", "solve", "backward", "count", "sample"
_CUDA_BLOCK = 512  # Its allocator gives no tensor less.
_MOMENT_COPIES = 8  # Of all operands, in flat tensors of entries and gradients.


def peak_bytes(record: PlanRecord, task: str, semiring: str, samples: int) -> int:
    check_choice("task", task, _TASKS)
    found, dtype = find_network_semiring(semiring), record.dtype
    if task == "count":
        peaks = _of_counting(record)
    elif task == "sample":
        peaks = _of_log(record, replace(LogSamples.usual(dtype), n=samples))
    elif found not in (LOG, SUM_TIMES) or task == "solve":
        peaks = _of_best(record, task, "max_plus" if found in (LOG, SUM_TIMES) else semiring)
    elif found is LOG:
        peaks = _of_log(record, (LogGradients if task == "backward" else LogValue).usual(dtype))
    else:
        peaks = _of_sums(record, task == "backward")
    return math.ceil(min(max(peaks), sys.float_info.max))


def _feasible(record: PlanRecord, tasks: list[Task]) -> list[Slicing]:
    slicings = [record.slicing(task) for task in tasks]
    return [x for x in slicings if x.fits] or slicings[:1]


def _of_best(record: PlanRecord, name: str, semiring: str) -> Iterator[float]:
    dtypes = possible_dtypes(record.dtype, len(record.shapes))
    usual, *of_integers = (Best(record.dtype, x, name != "contract") for x in dtypes)
    usual = usual.in_semiring(find_path_semiring(semiring))
    tasks = choices(record.contraction, usual, record.budget)
    tasks += narrower_tasks(record.contraction, usual, kind_of(record.device)).values()
    if len(tasks) > 1:
        yield scan_bytes(record.contraction, record.dtype)
    for slicing in _feasible(record, [*tasks, *of_integers]):
        yield from (slicing.peak_bytes, _checking_bytes(slicing.budget))
        if name == "backward":
            yield backward_bytes(slicing.budget)


def _of_log(record: PlanRecord, usual: LogValue) -> Iterator[float]:
    tasks = choices(record.contraction, usual, record.budget)
    if len(tasks) > 1:
        yield scan_bytes(record.contraction, record.dtype)
    if isinstance(usual, LogGradients):  # The forward pass slices less, and so may hold more.
        yield from _of_log(record, LogValue.usual(record.dtype))
    for slicing in _feasible(record, tasks):
        budget, task, gradients = slicing.budget, slicing.budget.task, 0
        if isinstance(usual, LogGradients):
            entry = task.entry_bytes + (task.given.itemsize if task.copies_operands else 0)
            gradients = entry * (budget.network.operand_entries + 2 * budget.outputs)
            gradients += _CUDA_BLOCK * len(record.shapes) if budget.device == "cuda" else 0
        yield slicing.peak_bytes + gradients


def _of_sums(record: PlanRecord, has_backward: bool) -> Iterator[float]:
    value = SumValue.usual(record.dtype)
    yield record.slicing(value).peak_bytes
    if has_backward:
        copies = _MOMENT_COPIES * value.entry_bytes * record.contraction.network.operand_entries
        yield record.slicing(SumGradients.usual(value.working)).peak_bytes + copies


def _of_counting(record: PlanRecord) -> Iterator[float]:
    """Converting an operand takes a mask of its zeros."""
    tasks: list[Task] = [Count(record.dtype, x) for x in COUNT_DTYPES]
    for slicing in _feasible(record, [*tasks, CountBound(record.dtype, torch.float64)]):
        yield slicing.peak_bytes + slicing.budget.network.operand_entries


def _checking_bytes(budget: Budget) -> int:
    """The most that `extremes` holds. Floats need it only in max_times, and are left out."""
    if budget.task.given.is_floating_point or len(budget.network.inputs) < 3:
        return 0
    shapes = [budget.network.shape_of(labels) for labels in budget.network.inputs]
    entries = max(stacked_entries(shapes), min(budget.network.operand_entries, LARGEST_PIECE))
    return (entries + 2 * len(shapes)) * (2 * budget.task.given.itemsize + 3)
