"""A network's k best assignments, by the beam search of csrc/network/beam.h."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from torch_tropical._dtypes import nearest, widened_dtype
from torch_tropical._semiring.semiring import Semiring
from torch_tropical._torch.modes import untraced
from torch_tropical.network import _exactness
from torch_tropical.network._best_task import Best, nothing_feasible
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._driver import Options, run_task
from torch_tropical.network._executor import Buffers, Measure, Schedule
from torch_tropical.network._network import capped_product
from torch_tropical.network._operands import largest_sum, mapped
from torch_tropical.network._precision import precise_budget
from torch_tropical.network._refusals import check_room, format_bytes, format_integer
from torch_tropical.network._spectrum import spectra
from torch_tropical.network._task import STATE_BYTES, Slice, Totals

# The beam needs two lists of 16-byte candidates, with two for each hypothesis.
_LEAST_SCRATCH, _USEFUL_SCRATCH = 64, 2**24
_SCORE_BYTES = 64  # For each of the k, with the temporaries of sorting.


@dataclass(frozen=True)
class KBest(Best):
    """The totals are scores of shape (k, *output), highest first, and the states that have them.

    A score is the value in 64 bits, negated if the semiring minimizes.
    """

    k: int = 1

    keeps_values: ClassVar[bool] = True

    def empty(self, shape: Sequence[int], summed: int, like: Tensor) -> Totals:
        scores = like.new_full((self.k, *shape), self._lowest, dtype=self._wide)
        return scores, like.new_zeros((summed, self.k, *shape), dtype=torch.int64)

    def run(self, part: Slice, like: Tensor) -> Totals:
        width, value = capped_product(part.sizes, self.k), like.new_empty(part.shape)
        states = like.new_zeros((len(part.sizes) + 1, width, *part.shape), dtype=torch.int64)
        states[-1] = torch.arange(width, device=like.device).view(-1, *[1] * value.dim())
        scores = like.new_empty((width, *part.shape), dtype=self._wide)
        part.run(Buffers(value, states, scores))
        if scores.is_floating_point():  # The beam need not have come upon a NaN.
            scores.masked_fill_(value.isnan(), math.nan)
        return scores, states[:-1]

    def merge(self, totals: Totals, later: Totals) -> None:
        scores, order = torch.cat([totals[0], later[0]]).sort(dim=0, descending=True, stable=True)
        totals[0].copy_(scores[: self.k])
        for own, other in zip(totals[1].chunk(4), later[1].chunk(4), strict=True):
            own.copy_(torch.cat([own, other], 1).gather(1, order[: self.k].expand_as(own)))

    def finish(self, totals: Totals) -> Totals:
        if len(totals[0]) < self.k:
            found, totals = totals, self.empty(totals[0].shape[1:], len(totals[1]), totals[0])
            self.merge(totals, found)
        scores, states = totals
        if scores.is_floating_point() and not (scores < math.inf).all():
            raise ValueError("the network's value is NaN or infinite, so it has no k best")
        is_infeasible = scores == self._lowest
        values = 0 - scores if self.semiring.minimizes else scores
        values.masked_fill_(is_infeasible, self.semiring.zero_in(self._wide))
        return values, states.masked_fill_(is_infeasible, -1)

    @property
    def assignments(self) -> int:
        """With the copies that merging takes."""
        return 2 * self.k

    def merging_bytes(self, splits_sums: bool) -> tuple[int, int]:
        return self.k * _SCORE_BYTES, self.k * _SCORE_BYTES

    def measure(self, steps: Schedule, device: str, limit: int, room: int) -> Measure:
        """Products and the beam take their turns with the scratch memory."""
        plain, least = super().measure(steps, device, limit, room), _LEAST_SCRATCH * self.k
        useful = min(
            least * steps.terms, room / 16, max(_USEFUL_SCRATCH, 4 * least * steps.outputs)
        )
        scratch = max(plain.scratch_bytes, least * steps.outputs, useful // 1)
        arena = steps.value_bytes + self.k * steps.beam_bytes
        return Measure(arena, steps.kept_bytes, scratch, scratch, steps.terms, [])

    @property
    def _wide(self) -> torch.dtype:
        return torch.float64 if self.working.is_floating_point else torch.int64

    @property
    def _lowest(self) -> float:
        return nearest(-math.inf, self._wide)


def _check_fit(contraction: Contraction, k: int, device: torch.device) -> None:
    network = contraction.network
    columns = k * math.prod(network.shape_of(network.output))
    needed = 5 * columns * (len(network.summed) * STATE_BYTES + _SCORE_BYTES)
    check_room(f"{format_integer(k)} assignments", needed, contraction.limits.memory_on(device))


@untraced
def k_best(
    contraction: Contraction,
    operands: Sequence[Tensor],
    semiring: Semiring,
    k: int,
    options: Options,
) -> tuple[Tensor, Tensor]:
    """Values of shape (k, *output), and a row of states like them for each summed label."""
    like, network = operands[0], contraction.network
    _check_fit(contraction, k, like.device)
    if k == 0 or 0 in network.sizes:
        return nothing_feasible(network, like, semiring, k)
    contraction.check_cost(like.device)
    task = KBest(like.dtype, _working_dtype(operands, semiring), semiring=semiring, k=k)
    budget = precise_budget(contraction, operands, task, options)
    values, states = run_task(contraction, budget, operands, options)
    return _exactness.narrowed(values, like.dtype, semiring, len(operands)), states


def all_optima(
    contraction: Contraction,
    operands: Sequence[Tensor],
    semiring: Semiring,
    limit: int,
    options: Options,
) -> list[Tensor]:
    """For each output in turn, a row of states for each summed label."""
    counts = [x[0][1] if x else 0 for x in spectra(contraction, operands, semiring, 1, options)]
    check_optima(most := max(counts, default=0), limit, len(contraction.network.summed))
    whole = mapped(partial(semiring.converted, dtype=torch.int64), operands)  # So no sum rounds.
    states = k_best(contraction, whole, semiring, most, options)[1]
    columns = states.reshape(len(states), most, len(counts))
    return [columns[:, :count, output] for output, count in enumerate(counts)]


def check_optima(count: int, limit: int, labels: int) -> None:
    if count > limit:
        needed = min(count, 2**1000) * max(labels, 1) * STATE_BYTES
        raise ValueError(
            f"there are {format_integer(count)} optima, which would take {format_bytes(needed)}, "
            f"but limit is {limit:,}. Raise it, or draw some of them with sample and beta=math.inf"
        )


def _working_dtype(operands: Sequence[Tensor], semiring: Semiring) -> torch.dtype:
    if operands[0].is_floating_point():
        return widened_dtype(operands[0].dtype)
    bound = largest_sum(operands, zero := semiring.zero_in(operands[0].dtype))
    if bound >= 2**63 - 1:
        raise OverflowError(
            f"the operands' entries may add up to a size of {bound:.3g}, which does not fit in "
            f"int64. Use float64, or {zero} for what is forbidden"
        )
    return torch.float32 if bound < 2**24 else torch.float64 if bound < 2**52 else torch.int64
