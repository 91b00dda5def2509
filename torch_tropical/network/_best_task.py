"""A network in a semiring of the product's kernels: its value, and the states that attain it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from torch_tropical._semiring.exactness import marking_overflow
from torch_tropical._semiring.semiring import MAX_PLUS, Semiring
from torch_tropical._torch.internals import log2_each
from torch_tropical._torch.modes import is_captured
from torch_tropical.network import _exactness
from torch_tropical.network._budget import Budget
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._driver import Options, run_task
from torch_tropical.network._executor import MACHINES, Buffers, Measure, Reducer, Schedule, kind_of
from torch_tropical.network._network import Network
from torch_tropical.network._operands import mapped
from torch_tropical.network._precision import may_be_narrowed, precise_budget, whole_bound
from torch_tropical.network._task import MASK_BYTES, Goal, Slice, Task, Totals, uncompared

_MOST_SLOWDOWN = 1.25  # By more slices, that a narrower dtype makes up for.


@dataclass(frozen=True)
class Best(Task):
    """The totals are the value, and with indices a row of states for each summed label."""

    semiring: Semiring = uncompared(MAX_PLUS)
    in_logarithms: bool = False  # Whether the steps add the logarithms of a product's factors.
    # Whether a user's sum adds the slices up in float64. Thousands of them would drift.
    widens_totals: bool = False

    @staticmethod
    def usual(given: torch.dtype, operands: int, keeps_indices: bool = False) -> "Best":
        return Best(given, _exactness.possible_dtypes(given, operands)[0], keeps_indices)

    def in_semiring(self, semiring: Semiring) -> "Best":
        widens_totals = semiring.adds_by_function and self.working == torch.float32
        return replace(self, semiring=semiring, widens_totals=widens_totals)

    @property
    def reducer(self) -> Reducer:
        return Reducer(MAX_PLUS.text if self.in_logarithms else self.semiring.text)

    def prepare(self, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        if not self.in_logarithms:
            return _exactness.converted(operands, self.working, self.semiring)
        logarithms = _exactness.copied(operands, torch.float64)
        log2_each(list(logarithms))
        return logarithms

    def empty(self, shape: Sequence[int], summed: int, like: Tensor) -> Totals:
        dtype = torch.float64 if self.widens_totals and self.splits_sums else like.dtype
        value = like.new_full(shape, self.semiring.empty_sum_in(dtype), dtype=dtype)
        return self._with_states(value, summed)

    def run(self, part: Slice, like: Tensor) -> Totals:
        totals = self._with_states(like.new_empty(part.shape), len(part.sizes))
        part.run(Buffers(totals[0], totals[1] if self.keeps_indices else None))
        return totals

    def merge(self, totals: Totals, later: Totals) -> None:
        """The kernels' tie rule: a later term must be strictly better, or the first NaN."""
        value, semiring = totals[0], self.semiring
        if semiring.adds_by_function:
            value.copy_(semiring.add(value, later[0].to(value.dtype)))
            return
        no_better = torch.ge if semiring.minimizes else torch.le
        stays = no_better(later[0], value).logical_or_(value.isnan())
        for own, other in zip(totals, later, strict=True):
            torch.where(stays, own, other, out=own)

    def finish(self, totals: Totals) -> Totals:
        value, *states = totals
        if self.in_logarithms:
            value.exp2_()
        if states and self.semiring.zero_is_no_path:
            states[0].masked_fill_(value == self.semiring.zero_in(self.working), -1)
        return totals

    @property
    def goal(self) -> Goal | None:
        if self.semiring.path_weight == "sum":
            return "min" if self.semiring.minimizes else "max"
        return "product" if self.semiring.path_weight == "product" else None

    def in_float64(self) -> "Best":
        return replace(self, working=torch.float64, in_logarithms=self.goal == "product")

    @property
    def copies_operands(self) -> bool:
        return self.given != self.working or self.in_logarithms

    def merging_bytes(self, splits_sums: bool) -> tuple[int, int]:
        return super().merging_bytes(splits_sums and self.widens_totals)

    def terms_per_second(self, device: str) -> float:
        return MACHINES[device].terms_per_second

    def measure(self, steps: Schedule, device: str, limit: int, room: int) -> Measure:
        # A product on the CPU takes only as many threads as this has buffers for.
        terms = steps.product_terms
        thread_bytes = min(terms, max(2**22, min(terms, limit) / 16), 2**28)
        scratch = steps.product_bytes if device == "cuda" else thread_bytes
        return Measure(*steps[:2], scratch, scratch, steps.terms, steps.decided)

    def _with_states(self, value: Tensor, summed: int) -> list[Tensor]:
        if not self.keeps_indices:
            return [value]
        return [value, value.new_zeros((summed, *value.shape), dtype=torch.int64)]


@dataclass(frozen=True)
class BoundedBest(Best):
    """Whole entries that add up to less than BOUND, as int16 scores in max_plus."""

    own_semiring: Semiring = uncompared(MAX_PLUS)

    BOUND: ClassVar[int] = 2**13  # kBound in csrc/network/chosen_reducer.h.

    @property
    def reducer(self) -> Reducer:
        return Reducer("bounded_max_plus")

    def prepare(self, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        return mapped(partial(self._exchanged, self.own_semiring, MAX_PLUS, self.working), operands)

    def finish(self, totals: Totals) -> Totals:
        scores, *states = super().finish(totals)
        wide = torch.float32 if self.given.is_floating_point else torch.int32
        return self._exchanged(MAX_PLUS, self.own_semiring, wide, scores), *states

    @property
    def copies_operands(self) -> bool:
        return True

    @property
    def operand_entry_bytes(self) -> int:
        """With the mask of its zeros."""
        return self.entry_bytes + 1

    def merging_bytes(self, splits_sums: bool) -> tuple[int, int]:
        return 2 * MASK_BYTES, 0

    @staticmethod
    def _exchanged(old: Semiring, new: Semiring, dtype: torch.dtype, x: Tensor) -> Tensor:
        scores = x.to(torch.int16, copy=True)  # What becomes of an infinity is masked below.
        scores = scores if old.minimizes == new.minimizes else scores.neg_()
        return scores.to(dtype).masked_fill_(x == old.zero_in(x.dtype), new.zero_in(dtype))


def narrower_tasks(contraction: Contraction, usual: Best, device: str) -> dict[int, Best]:
    """The narrowest first, each for whole entries that add up to less than its key."""
    if usual.working.itemsize < 2 or not may_be_narrowed(contraction, usual.semiring, device):
        return {}
    bounded = BoundedBest(
        usual.given, torch.int16, usual.keeps_indices, own_semiring=usual.semiring
    )
    tasks: dict[int, Best] = {bounded.BOUND: bounded}
    if usual.given == torch.float64:
        tasks[2**24] = replace(usual, working=torch.float32)
    return tasks


def nothing_feasible(
    network: Network, like: Tensor, semiring: Semiring, *leading: int
) -> tuple[Tensor, Tensor]:
    """The value and states of no assignment, with these dimensions before the output's."""
    shape = *leading, *network.shape_of(network.output)
    value = like.new_full(shape, semiring.zero_in(like.dtype))
    return value, like.new_full((len(network.summed), *shape), -1, dtype=torch.int64)


def _narrowest_budget(
    contraction: Contraction, operands: Sequence[Tensor], usual: Best, options: Options
) -> Budget:
    like = operands[0]
    narrower = narrower_tasks(contraction, usual, kind_of(like.device))
    if narrower and not is_captured(like.device):
        bound = whole_bound(contraction, operands, usual.semiring.zero_in(like.dtype))
        for task in (task for exact_below, task in narrower.items() if bound < exact_below):
            wide = contraction.slicing(options.budget(contraction, like.device, usual))
            budget = options.budget(contraction, like.device, task)
            narrow = contraction.slicing(budget)  # Its copies of the operands take memory too.
            is_quick = narrow.seconds <= _MOST_SLOWDOWN * wide.seconds or not wide.fits
            if narrow.fits and is_quick and not contraction.is_refused(narrow):
                return budget
    return precise_budget(contraction, operands, usual, options)


def best_value(
    contraction: Contraction,
    operands: Sequence[Tensor],
    semiring: Semiring,
    keeps_states: bool,
    options: Options,
) -> tuple[Tensor, Tensor | None]:
    like = operands[0]
    dtype = _exactness.working_dtype(operands, semiring, contraction.limits.memory_on(like.device))
    contraction, operands = _exactness.without_unsafe_reductions(contraction, operands, semiring)
    usual = Best(like.dtype, dtype, keeps_states).in_semiring(semiring)
    if semiring.is_defined and len(operands) > 2:
        usual = usual.in_semiring(marking_overflow(semiring, dtype))
    budget = _narrowest_budget(contraction, operands, usual, options)
    value, *states = run_task(contraction, budget, operands, options)
    value = _exactness.narrowed(value, like.dtype, semiring, len(operands))
    return value, states[0] if states else None
