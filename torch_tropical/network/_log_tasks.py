"""A network in the log semiring: its value, its gradients and its samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from torch_tropical._dtypes import widened_dtype
from torch_tropical._semiring.semiring import LOG
from torch_tropical._torch.library import NORMALIZER_SIZE
from torch_tropical._torch.modes import untraced
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._driver import Options, SliceDriver, run_task
from torch_tropical.network._exactness import converted
from torch_tropical.network._executor import Buffers, Schedule
from torch_tropical.network._operands import allocated_like
from torch_tropical.network._precision import precise_budget
from torch_tropical.network._task import STATE_BYTES, AnyTask, Goal, Slice, Task, Totals, uncompared

_INFEASIBLE = "no assignment is feasible, so there is nothing to sample"


@dataclass(frozen=True)
class LogValue(Task):
    """Where slices add to one output, the totals are their maximum and their sum relative to it.

    A single number would lose the slices' shares where the values are large.
    """

    @classmethod
    def usual(cls: type[AnyTask], given: torch.dtype) -> AnyTask:
        return cls(given, widened_dtype(given))

    @property
    def reducer(self) -> tuple[str, int]:
        return LOG.text, 0

    def prepare(self, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        return converted(operands, self.working, LOG)

    def empty(self, shape: Sequence[int], summed: int, like: Tensor) -> Totals:
        if not self.splits_sums:
            return [like.new_full(shape, -math.inf)]
        most = like.new_full(shape, -math.inf, dtype=torch.float64)
        return most, torch.zeros_like(most)

    def run(self, part: Slice, like: Tensor) -> Totals:
        part.run(Buffers(value := like.new_empty(part.shape)))
        return [value]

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

    def scratch_bytes(self, steps: Schedule, device: str) -> tuple[float, float]:
        panel_bytes = 8 if device == "cpu" else self.entry_bytes  # Of an entry in a real product.
        return 0, steps.product_bytes * (1 + panel_bytes) / self.entry_bytes


@dataclass(frozen=True)
class LogGradients(LogValue):
    """It has no totals: each slice adds to the gradients."""

    grad: Tensor = uncompared()
    gradients: Sequence[Tensor] = uncompared()
    value_totals: Totals = uncompared(())  # Where slices add to one output.

    keeps_values: ClassVar[bool] = True

    def empty(self, shape: Sequence[int], summed: int, like: Tensor) -> Totals:
        return ()

    def run(self, part: Slice, like: Tensor) -> Totals:
        value, grad = like.new_empty(part.shape), self.grad[part.block]
        if self.value_totals:
            part.run(Buffers(value))
            share = _share(value, [x[part.block] for x in self.value_totals])
            grad = share.mul_(grad).masked_fill_(grad == 0, 0)
        part.run(Buffers(value, None, grad.to(like.dtype).contiguous(), self.gradients))
        return ()

    def merge(self, totals: Totals, later: Totals) -> None:
        pass

    def scratch_bytes(self, steps: Schedule, device: str) -> tuple[float, float]:
        normalizers = NORMALIZER_SIZE * self.entry_bytes * steps.most_entries
        return normalizers, super().scratch_bytes(steps, device)[1]


@dataclass(frozen=True)
class LogSamples(LogValue):
    """The totals are the samples, of shape (summed labels, n, *output), and then the value's."""

    n: int = 1
    generator: torch.Generator | None = uncompared()

    keeps_values: ClassVar[bool] = True

    def empty(self, shape: Sequence[int], summed: int, like: Tensor) -> Totals:
        samples = like.new_zeros((summed, self.n, *shape), dtype=torch.int64)
        return samples, *super().empty(shape, summed, like)

    def run(self, part: Slice, like: Tensor) -> Totals:
        # Until a label is drawn, the executor reads its row as the bits of uniform numbers.
        states = self._uniform(like, len(part.sizes), self.n, *part.shape).view(torch.int64)
        states[[row for row, size in enumerate(part.sizes) if size == 1]] = 0
        part.run(Buffers(value := like.new_empty(part.shape), states))
        return states, value

    def merge(self, totals: Totals, later: Totals) -> None:
        """Reservoir sampling: a slice replaces a sample with its share of the weight so far."""
        (samples, *so_far), (states, value) = totals, later
        super().merge(so_far, [value])
        if self.splits_sums:
            replaces = self._uniform(value, self.n, *value.shape) < _share(value, so_far)
            torch.where(replaces, states, samples, out=samples)
        else:
            samples.copy_(states)

    def finish(self, totals: Totals) -> Totals:
        least, most = torch.stack(totals[1].aminmax()).tolist()
        if least == -math.inf:
            raise ValueError(_INFEASIBLE)
        if not most < math.inf:
            raise ValueError(
                "the network's value is NaN or +inf, so its weights are no distribution"
            )
        return totals[:1]

    @property
    def assignments(self) -> int:
        return self.n

    def merging_bytes(self, splits_sums: bool) -> tuple[int, int]:
        whole, part = super().merging_bytes(splits_sums)
        return whole, part + (self.n * (STATE_BYTES + 1) if splits_sums else 0)

    def _uniform(self, like: Tensor, *shape: int) -> Tensor:
        return torch.rand(shape, dtype=torch.float64, device=like.device, generator=self.generator)


def _ratio(exponent: Tensor, highest: Tensor) -> Tensor:
    return (exponent - highest).masked_fill_(exponent == highest, 0).exp_()


def _share(value: Tensor, totals: Totals) -> Tensor:
    return _ratio(value, totals[0]).div_(totals[1])


def log_value(
    contraction: Contraction,
    operands: Sequence[Tensor],
    options: Options,
    task: type[LogValue] = LogValue,
) -> Tensor:
    budget = precise_budget(contraction, operands, task.usual(operands[0].dtype), options)
    return run_task(contraction, budget, operands, options)[0]


def log_gradients(
    contraction: Contraction, operands: Sequence[Tensor], grad: Tensor, options: Options
) -> list[Tensor]:
    if 0 in contraction.network.sizes:
        return [x.new_zeros(x.shape) for x in operands]
    options = replace(options, group=None)
    contraction.check_cost(grad.device)
    budget = precise_budget(contraction, operands, LogGradients.usual(operands[0].dtype), options)
    given, working = budget.task.given, budget.task.working
    splits_sums = budget.splits_sums(contraction.slicing(budget).passes[0].network)
    with SliceDriver(contraction, budget, operands, options, 4 if splits_sums else 2) as driver:
        if working == grad.dtype:  # They are returned, so each needs memory of its own.
            gradients = [x.new_zeros(x.shape) for x in operands]
        else:
            gradients = allocated_like(operands, working, torch.zeros)
        forward = LogValue(given, working, splits_sums=True)
        totals = driver.accumulate(forward) if splits_sums else ()
        driver.accumulate(
            LogGradients(given, working, grad=grad, gradients=gradients, value_totals=totals)
        )
    return [x.to(grad.dtype) for x in gradients]


@untraced
def draw_samples(
    contraction: Contraction,
    operands: Sequence[Tensor],
    n: int,
    generator: torch.Generator | None,
    progress: bool,
) -> Tensor:
    """A row for each summed label, of shape (n, *output)."""
    network, options = contraction.network, Options(progress=progress)
    if 0 in (shape := network.shape_of(network.output)):
        return operands[0].new_empty((len(network.summed), n, *shape), dtype=torch.int64)
    if 0 in network.sizes:
        raise ValueError(_INFEASIBLE)
    task = replace(LogSamples.usual(operands[0].dtype), n=n, generator=generator)
    contraction.check_cost(operands[0].device)
    budget = precise_budget(contraction, operands, task, options)
    return run_task(contraction, budget, operands, options)[0]
