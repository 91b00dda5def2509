"""Decides where a network must run in float64, and where a narrower dtype than its own is exact.

Every step rounds its results, whose size grows with the operands that they have taken in. Past some
size that rounding drowns the differences between assignments, and a long product underflows.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from torch_tropical._semiring.semiring import Semiring
from torch_tropical._torch.modes import is_captured
from torch_tropical.network._budget import Budget
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._driver import Options
from torch_tropical.network._executor import MACHINES
from torch_tropical.network._operands import FEW_OPERANDS, Stacks, maxima_of_rows
from torch_tropical.network._task import Task

# Up to this many terms, and so many more for each operand, float64 takes little longer.
_CHEAP_TERMS, _CHEAP_TERMS_PER_OPERAND = 2**20, 2**15
_DIGITS = 2**24  # float32 rounds a number by at most its size over this.
_RANGE = 2**13  # Sums up to this many units are rounded by at most a two-thousandth of one.
_MOST_ENTRIES_AT_ONCE, _FEWEST_ENTRIES_AT_ONCE = 2**21, 2**8
_TERMS_PER_SCANNED_ENTRY = 2**10
_COPIES = 4  # Of the entries that are being scanned, with their masks.


def choices(
    contraction: Contraction, usual: Task, budget_for: Callable[[Task], Budget]
) -> list[Task]:
    """The task to run, or two between which the entries decide, the wider one last."""
    is_long = len(contraction.network.inputs) > FEW_OPERANDS
    goal, wide = usual.goal, usual.in_float64()
    if goal == "product":
        is_at_risk = len(contraction.network.inputs) > 2
    else:  # The sum of a few entries is rounded much as a product's term is.
        is_at_risk = goal == "probabilities" or (goal is not None and is_long)
    if not (is_at_risk and usual.given.is_floating_point) or wide == usual:
        return [usual]
    # Logarithms would cost float64 some digits, and a short product its exactness.
    is_gain = goal != "product" or (is_long and usual.working != torch.float64)
    if is_gain and _is_cheap(contraction):
        slicing = contraction.slicing(budget_for(wide))
        if slicing.fits and not slicing.labels:
            return [wide]
    return [usual, wide]


def precise_budget(
    contraction: Contraction, operands: Sequence[Tensor], usual: Task, options: Options
) -> Budget:
    """For the usual task, or for the same in float64 if the entries need that."""
    budget_for = partial(options.budget, contraction, operands[0].device)
    if isinstance(operands, Stacks) and operands.is_exact and usual.goal in ("max", "min"):
        return budget_for(usual)
    first, *wider = choices(contraction, usual, budget_for)
    if wider and is_captured(operands[0].device):
        return budget_for(*wider)
    budget = budget_for(first)
    if wider and not _suffices(contraction, budget, operands):
        return budget_for(*wider)
    return budget


def may_be_narrowed(contraction: Contraction, semiring: Semiring, device: str) -> bool:
    """Whether it is worth looking if its entries are small whole numbers."""
    network, terms = contraction.network, contraction.unsliced_cost.terms
    is_long = terms >= MACHINES[device].least_narrowed_terms
    has_small_operands = network.operand_entries <= max(terms / _TERMS_PER_SCANNED_ENTRY, 2**12)
    is_sum = semiring.path_weight == "sum" and len(network.inputs) > 2
    return is_sum and is_long and has_small_operands


def whole_bound(contraction: Contraction, operands: Sequence[Tensor], zero: float) -> float:
    """On the size of any sum of entries but the zero. Infinite unless all are whole."""

    def sizes(rows: Tensor) -> Tensor:
        sizes = rows.masked_fill(rows == zero, 0).double().abs_()
        return sizes.masked_fill_(sizes.frac() != 0, math.inf).amax(1)

    at_once = _entries_at_once(contraction.limits.memory) // 2
    return maxima_of_rows(sizes, operands, at_once).sum().item()


def scan_bytes(contraction: Contraction, dtype: torch.dtype) -> int:
    """The most that is held while the entries are scanned for their sizes."""
    network, limit = contraction.network, contraction.limits.memory
    entries = min(network.operand_entries, _entries_at_once(limit)) + 2 * len(network.inputs)
    return entries * _COPIES * max(dtype.itemsize, 4)


def _entries_at_once(limit: int | None) -> int:
    room = _MOST_ENTRIES_AT_ONCE if limit is None else limit // (2 * _COPIES * 8)
    return max(min(room, _MOST_ENTRIES_AT_ONCE), _FEWEST_ENTRIES_AT_ONCE)


def _is_cheap(contraction: Contraction) -> bool:
    network = contraction.network
    work = contraction.unsliced_cost.terms + network.operand_entries
    return work <= _CHEAP_TERMS + _CHEAP_TERMS_PER_OPERAND * len(network.inputs)


def _suffices(contraction: Contraction, budget: Budget, operands: Sequence[Tensor]) -> bool:
    goal = budget.task.goal

    def columns(function: Callable[[Tensor], Tensor]) -> Sequence[Tensor]:
        at_once = _entries_at_once(contraction.limits.memory)
        return maxima_of_rows(function, operands, at_once).cpu().unbind(1)

    if goal == "product":
        most, least = (x.double().abs_().log2_().sum().item() for x in columns(_factors))
        exponents = -math.log2(torch.finfo(budget.task.working).tiny)
        return max(most, -least) < exponents
    if goal in ("max", "min"):
        sizes, fractions, gaps = columns(partial(_scores, goal == "max"))
        size = sizes.double().sum().item()
        if size < _DIGITS and not fractions.any():
            return True
        # A gap is the lead of an operand's best entry. Rounding must be small beside the median
        # gap, and below the least.
        gaps = gaps[gaps.isfinite()]
        typical, least = (gaps.median().item(), gaps.min().item()) if len(gaps) else (0, 0)
        return size <= min(_RANGE * typical, _DIGITS * least)

    size = contraction.network.log_assignments
    if goal == "log":
        return size + columns(_sizes)[0].double().sum().item() <= _RANGE
    # The roundings of equal operands do not cancel, nor do those of adding the slices' gradients.
    # Together they move a probability by up to a tenth of their bound, which here is 5e-5.
    most = (_RANGE - min(contraction.slicing(budget).slices, _RANGE)) / len(operands)
    return size < most and size + columns(_sizes)[0].double().sum().item() <= most


def _sizes(rows: Tensor) -> Tensor:
    return rows.nan_to_num(0, 0, 0).abs_().amax(1, keepdim=True)


def _scores(maximizes: bool, rows: Tensor) -> Tensor:
    """The largest size, the largest fraction, and how far the best entry leads the next best."""
    sizes = rows.nan_to_num(0, 0, 0).abs_()
    size, fraction = sizes.amax(1), sizes.frac_().amax(1)
    del sizes
    scores = rows if maximizes else -rows
    best = scores.amax(1, keepdim=True)
    gap = best[:, 0] - scores.masked_fill(scores == best, -math.inf).amax(1)
    return torch.stack([size, fraction, gap], 1)


def _factors(rows: Tensor) -> Tensor:
    """How far each may raise a product and lower it: the largest entry, and minus the least."""
    factors = rows.nan_to_num(1, 1).masked_fill_(rows == 0, 1)
    least, most = factors.aminmax(dim=1)
    return torch.stack([most.clamp(min=1), -least.clamp(max=1)], 1)
