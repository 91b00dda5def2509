"""Counts a network's optimal assignments exactly.

A first run has counts that saturate, which is enough for most. Larger ones are put together from
their residues, in as many further runs as their size calls for.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torch_tropical._semiring.semiring import Semiring
from torch_tropical._torch.modes import untraced
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._driver import Options, run_task
from torch_tropical.network._exactness import narrowed
from torch_tropical.network._executor import Buffers, Schedule
from torch_tropical.network._log_tasks import LogValue, log_value
from torch_tropical.network._operands import largest_sum, mapped, stacks_of
from torch_tropical.network._task import (
    MASK_BYTES,
    MERGING_BYTES,
    TOTAL_BYTES,
    Slice,
    Task,
    Totals,
    uncompared,
)

COUNT_DTYPES = torch.int16, torch.int32, torch.int64
_COUNT_LIMIT = 2**28  # As in csrc/reducers/count.h.
_GAIN_OF_NARROW = 1.5  # int16 must be this much quicker, because its counts may saturate.


class _CountingRun(Task):
    @property
    def copies_operands(self) -> bool:
        return True

    def merging_bytes(self, splits_sums: bool) -> tuple[int, int]:
        """A first run's results are held during the later ones."""
        return 2 * TOTAL_BYTES + MASK_BYTES, MERGING_BYTES


@dataclass(frozen=True)
class Count(_CountingRun):
    """An entry is two working integers, and so are the totals: the best value, and its count."""

    semiring: Semiring = uncompared()
    modulus: int = uncompared(0)  # With 0, counts saturate.

    @property
    def reducer(self) -> tuple[str, int]:
        return "count", self.modulus

    @property
    def saturated(self) -> int:
        return min(_COUNT_LIMIT - 1, torch.iinfo(self.working).max)

    def prepare(self, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        def with_counts(stack: Tensor) -> Tensor:
            entries = stack.new_ones((*stack.shape, 2), dtype=self.working)
            values = entries[..., 0].copy_(stack).mul_(-1 if self.semiring.minimizes else 1)
            infeasible = torch.iinfo(self.working).min // 2
            values.masked_fill_(stack == self.semiring.zero_in(self.given), infeasible)
            return entries

        return mapped(with_counts, operands)

    def empty(self, shape: Sequence[int], summed: int, like: Tensor) -> Totals:
        best = like.new_full(shape, torch.iinfo(torch.int64).min, dtype=torch.int64)
        return best, torch.zeros_like(best)

    def run(self, part: Slice, like: Tensor) -> Totals:
        part.run(Buffers(entries := like.new_empty((*part.shape, 2))))
        return entries.unbind(-1)

    def merge(self, totals: Totals, later: Totals) -> None:
        (best, count), (value, more) = totals, later
        count.masked_fill_(value > best, 0).add_(more.masked_fill(value < best, 0))
        if self.modulus:
            count.remainder_(self.modulus)
        else:
            count.clamp_(max=self.saturated)
        best.clamp_(min=value)

    def finish(self, totals: Totals) -> Totals:
        return [x.long().contiguous() for x in totals]

    @property
    def entry_bytes(self) -> int:
        return 2 * self.working.itemsize


class CountBound(_CountingRun, LogValue):
    """The run in log that bounds the counts. It takes no scratch memory for real products."""

    def scratch_bytes(self, steps: Schedule, device: str) -> tuple[float, float]:
        return 0, 0


@untraced
def count_optima(
    contraction: Contraction, operands: Sequence[Tensor], semiring: Semiring, options: Options
) -> tuple[Tensor, Any]:
    """The value, and a Python integer for each of its entries."""
    like, network, zero = operands[0], contraction.network, semiring.zero_in(operands[0].dtype)
    if 0 in network.sizes:
        value = like.new_full(network.shape_of(network.output), zero)
        return value, torch.zeros_like(value, dtype=torch.int64).tolist()
    contraction.check_cost(like.device)
    _check_whole(operands, zero)
    if (bound := largest_sum(operands, zero)) >= 2**60:
        raise OverflowError(
            f"the operands' entries may add up to a size of {bound:.3g}, but counting "
            f"takes less than 2**60. Use {zero} for what is forbidden"
        )

    def seconds(task: Count) -> float:
        return contraction.slicing(options.budget(contraction, like.device, task)).seconds

    def run(task: Count) -> Totals:
        budget = options.budget(contraction, like.device, task)
        return run_task(contraction, budget, operands, options)

    wide = Count(like.dtype, torch.int32 if bound < 2**28 else torch.int64, semiring=semiring)
    narrow = replace(wide, working=torch.int16)
    tries_narrow = bound < 2**12 and _GAIN_OF_NARROW * seconds(narrow) < seconds(wide)
    for task in (narrow, wide) if tries_narrow else (wide,):
        best, counts = run(task)
        is_infeasible = best < -bound
        if not (counts.masked_fill_(is_infeasible, 0) == task.saturated).any():
            numbers = counts.flatten().tolist()
            break
    else:  # By the Chinese remainder theorem, one prime at a time.
        most = _log_bound(contraction, operands, semiring, options, best, counts, bound)
        numbers, modulus, primes = [0] * best.numel(), 1, _primes()
        while math.log(modulus) <= most:
            prime = next(primes)
            residues = run(replace(wide, modulus=prime))[1].masked_fill_(is_infeasible, 0)
            inverse = pow(modulus, -1, prime)
            pairs = zip(numbers, residues.flatten().tolist(), strict=True)
            numbers = [x + (residue - x) * inverse % prime * modulus for x, residue in pairs]
            modulus *= prime

    value = best.neg_() if semiring.minimizes else best
    value.masked_fill_(is_infeasible, semiring.zero_in(torch.int64))
    if like.is_floating_point():
        value = semiring.converted(value, like.dtype)
    return narrowed(value, like.dtype, semiring, len(operands)), _nested(numbers, value.shape)


def _log_bound(
    contraction: Contraction,
    operands: Sequence[Tensor],
    semiring: Semiring,
    options: Options,
    best: Tensor,
    counts: Tensor,
    bound: int,
) -> float:
    """No count has a larger logarithm: each optimum weighs exp(β·best) in the log semiring.

    At this β all other assignments together weigh less than one optimum.
    """
    of_all = sum(map(math.log, contraction.network.shape_of(contraction.network.summed)))
    beta = of_all + 1

    def as_exponents(stack: Tensor) -> Tensor:
        exponents = stack.to(torch.float64, copy=True).mul_(-beta if semiring.minimizes else beta)
        return exponents.masked_fill_(stack == semiring.zero_in(stack.dtype), -math.inf)

    total = log_value(contraction, mapped(as_exponents, operands), options, CountBound)
    excess = total.sub_(best, alpha=beta).masked_fill_(counts == 0, 0).max().item()
    return min(of_all, excess + 8 * len(operands) * beta * bound * 2**-52) + 1


def _check_whole(operands: Sequence[Tensor], zero: float) -> None:
    if not operands[0].is_floating_point():
        return
    for members, stack in stacks_of(operands):
        is_misfit = stack.frac().ne(0).logical_and_(stack != zero)
        if is_misfit.any():
            place = tuple(is_misfit.nonzero()[0].tolist())
            raise ValueError(
                f"operand {members[place[0]]} holds {stack[place].item()}, but counting needs "
                f"exact ties, and so takes only whole numbers and {zero}. Scale the operands to "
                "integers"
            )


def _primes() -> Iterator[int]:
    for number in range(_COUNT_LIMIT - 1, 2, -2):
        if all(number % divisor for divisor in range(3, math.isqrt(number) + 1, 2)):
            yield number


def _nested(numbers: list[int], shape: Sequence[int]) -> Any:
    if not shape:
        return numbers[0]
    length = len(numbers) // shape[0]
    return [_nested(numbers[x : x + length], shape[1:]) for x in range(0, len(numbers), length)]
