"""A network in the log semiring: its value and its derivatives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torch_tropical._dtypes import widened_dtype
from torch_tropical._semiring.semiring import LOG, Semiring
from torch_tropical._torch.library import NORMALIZER_SIZE
from torch_tropical.network._budget import Budget
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._driver import Options, SliceDriver, run_task
from torch_tropical.network._exactness import converted
from torch_tropical.network._executor import Buffers, Reducer, Schedule
from torch_tropical.network._operands import Stacks, allocated_like, held_like, holders, mapped
from torch_tropical.network._precision import precise_budget
from torch_tropical.network._task import AnyTask, Goal, Gradients, Slice, Task, Totals, uncompared


@dataclass(frozen=True)
class LogValue(Task):
    """Where slices add to one output, the totals are their maximum and their sum relative to it.

    A single number would lose the slices' shares where the values are large.
    """

    planes: int = 1  # With more, the operands have them in a last dimension. See _moments.py.

    @classmethod
    def usual(cls: type[AnyTask], given: torch.dtype) -> AnyTask:
        return cls(given, widened_dtype(given))

    @property
    def reducer(self) -> Reducer:
        return Reducer(LOG.text, planes=self.planes)

    def prepare(self, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        return converted(operands, self.working, LOG)

    def empty(self, shape: Sequence[int], summed: int, like: Tensor) -> Totals:
        if not self.splits_sums:
            return [like.new_full(shape, -math.inf)]
        most = like.new_full(shape, -math.inf, dtype=torch.float64)
        return most, torch.zeros_like(most)

    def run(self, part: Slice, like: Tensor) -> Totals:
        return [self._planes_of(part, like)[0]]

    def merge(self, totals: Totals, later: Totals) -> None:
        most = totals[0]
        if not self.splits_sums:
            torch.maximum(most, later[0], out=most)
            return
        highest = torch.maximum(most, later[0])
        added = _ratio(later[0], highest) * (later[1] if len(later) > 1 else 1)
        totals[1].mul_(_ratio(most, highest)).add_(added)
        most.copy_(highest)

    def finish(self, totals: Totals) -> Totals:
        value = totals[0].add_(totals[1].log_()) if self.splits_sums else totals[0]
        return [value.to(self.given)]

    @property
    def goal(self) -> Goal:
        return "probabilities" if self.keeps_values else "log"

    @property
    def entry_bytes(self) -> int:
        return self.planes * self.working.itemsize

    def scratch_bytes(self, steps: Schedule, device: str) -> tuple[float, float]:
        number = self.working.itemsize
        normalizers = NORMALIZER_SIZE * number * steps.most_entries if self._has_normalizers else 0
        panel_bytes = 8 if device == "cpu" else number  # Of an entry in a real product.
        return normalizers, steps.product_bytes * (1 + panel_bytes) / self.entry_bytes

    @property
    def _has_normalizers(self) -> bool:
        return self.planes > 1

    def _planes_of(self, part: Slice, like: Tensor) -> Tensor:
        part.run(Buffers(planes := like.new_empty((self.planes, *part.shape))))
        return planes


@dataclass(frozen=True)
class LogMoment(LogValue):
    """The total is the last plane: the slices' means, each with the share of its slice."""

    value_totals: Totals = uncompared(())  # Where slices add to one output.

    def empty(self, shape: Sequence[int], summed: int, like: Tensor) -> Totals:
        return [like.new_zeros(shape)]

    def run(self, part: Slice, like: Tensor) -> Totals:
        planes = self._planes_of(part, like)
        return [self._share_of(part, planes[0]) * planes[-1] if self.value_totals else planes[-1]]

    def merge(self, totals: Totals, later: Totals) -> None:
        totals[0].add_(later[0])

    def _share_of(self, part: Slice, value: Tensor) -> Tensor:
        return share(value, [x[part.block] for x in self.value_totals])


@dataclass(frozen=True)
class LogGradients(Gradients, LogMoment):
    def run(self, part: Slice, like: Tensor) -> Totals:
        grad = part.own_part(self.grad)
        if self.value_totals:
            own = self._share_of(part, self._planes_of(part, like)[0])
            grad = own.mul_(grad).masked_fill_(grad == 0, 0)
        planes = like.new_zeros((self.planes, *part.shape))
        planes[0] = grad
        part.run(Buffers(torch.empty_like(planes), grad=planes, gradients=self.gradients))
        return ()

    @property
    def _has_normalizers(self) -> bool:
        return True


def _ratio(exponent: Tensor, highest: Tensor) -> Tensor:
    return (exponent - highest).masked_fill_(exponent == highest, 0).exp_()


def share(value: Tensor, totals: Totals) -> Tensor:
    return _ratio(value, totals[0]).div_(totals[1])


def times_beta(operands: Sequence[Tensor], beta: float, semiring: Semiring) -> Sequence[Tensor]:
    """Exponents in float64. What is forbidden stays so, whatever β is."""

    def exponents(stack: Tensor) -> Tensor:
        scaled = stack.to(torch.float64, copy=True).mul_(-beta if semiring.minimizes else beta)
        return scaled.masked_fill_(stack == semiring.zero_in(stack.dtype), -math.inf)

    return mapped(exponents, operands)


def log_value(
    contraction: Contraction,
    operands: Sequence[Tensor],
    options: Options,
    task: type[LogValue] = LogValue,
) -> Tensor:
    budget = precise_budget(contraction, operands, task.usual(operands[0].dtype), options)
    return run_task(contraction, budget, operands, options)[0]


def with_shares(
    contraction: Contraction,
    budget: Budget,
    operands: Sequence[Tensor],
    options: Options,
    **fields: Any,
) -> Totals:
    """Runs a LogMoment or LogGradients with these fields, after a run for the value if needed."""
    task = budget.task
    assert isinstance(task, LogMoment)
    splits_sums = budget.splits_sums(contraction.slicing(budget).passes[0].network)
    with SliceDriver(contraction, budget, operands, options, 4 if splits_sums else 2) as driver:
        forward = LogValue(task.given, task.working, splits_sums=True, planes=task.planes)
        totals = driver.accumulate(forward) if splits_sums else ()
        return driver.accumulate(replace(task, value_totals=totals, **fields))


def log_gradients(
    contraction: Contraction, operands: Sequence[Tensor], grad: Tensor, options: Options
) -> Sequence[Tensor]:
    if 0 in contraction.network.sizes:
        return held_like(operands, [x.new_zeros(x.shape) for x in holders(operands)])
    options = replace(options, group=None)
    contraction.check_cost(grad.device)
    budget = precise_budget(contraction, operands, LogGradients.usual(operands[0].dtype), options)
    contraction.feasible_slicing(budget)
    gradients: Sequence[Tensor]
    if isinstance(operands, Stacks):
        gradients = mapped(lambda x: x.new_zeros(x.shape, dtype=budget.task.working), operands)
    elif budget.task.working == grad.dtype:  # They are returned, so each needs memory of its own.
        gradients = [x.new_zeros(x.shape) for x in operands]
    else:
        gradients = allocated_like(operands, budget.task.working, torch.zeros)
    with_shares(contraction, budget, operands, options, grad=grad, gradients=gradients)
    return held_like(operands, [x.to(grad.dtype) for x in holders(gradients)])
