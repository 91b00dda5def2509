"""Counts a network's optimal assignments exactly.

A first run has counts that saturate, which is enough for most. Larger ones are put together from
their residues, in as many further runs as their size calls for.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_tropical._path_semirings import PathSemiring
from torch_tropical._untraced import untraced
from torch_tropical.network import _ranks, _steps
from torch_tropical.network._budget import Budget, Dtypes
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._exactness import narrowed
from torch_tropical.network._extremes import largest_sum
from torch_tropical.network._groups import mapped, stacks_of
from torch_tropical.network._slices import Options, Slices
from torch_tropical.network._steps import Summing
from torch_tropical.network._summing import log_value

# As in csrc/sums/counting.h. An entry holds two integers: a value, and its count.
PAIR_DTYPES = {torch.int16: torch.int32, torch.int32: torch.int64, torch.int64: torch.complex128}
_COUNT_LIMIT = 2**28
_GAIN_OF_NARROW = 1.5  # It must be this much quicker, because its counts may saturate.


def _saturated(integer: torch.dtype) -> int:
    return min(_COUNT_LIMIT - 1, torch.iinfo(integer).max)


@untraced
def count_optima(
    contraction: Contraction, operands: Sequence[Tensor], semiring: PathSemiring, options: Options
) -> tuple[Tensor, Any]:
    """The value, and a Python integer for each of its entries."""
    like, network = operands[0], contraction.network
    if 0 in network.sizes:
        value = like.new_full(network.shape_of(network.output), semiring.zero(like.dtype))
        return value, torch.zeros_like(value, dtype=torch.int64).tolist()
    contraction.check_cost(_steps.kind_of(like.device))
    counter = _Counter(contraction, operands, semiring, options)
    for integer in counter.integers:
        best, counts = counter.run(0, integer)
        is_infeasible = best < -counter.bound
        is_saturated = bool((counts.masked_fill_(is_infeasible, 0) == _saturated(integer)).any())
        if not is_saturated:
            break
    if is_saturated:
        numbers = counter.from_residues(counter.log_bound(best, counts), is_infeasible)
    else:
        numbers = counts.flatten().tolist()

    value = best.neg_() if semiring.minimizes else best
    value.masked_fill_(is_infeasible, semiring.zero(torch.int64))
    if like.is_floating_point():
        value = semiring.converted(value, like.dtype)
    return narrowed(value, like.dtype, semiring, len(operands)), _nested(numbers, value.shape)


class _Counter:
    def __init__(
        self,
        contraction: Contraction,
        operands: Sequence[Tensor],
        semiring: PathSemiring,
        options: Options,
    ) -> None:
        self._contraction, self._operands, self._options = contraction, operands, options
        self._zero, self._sign = semiring.zero(operands[0].dtype), -1 if semiring.minimizes else 1
        _check_whole(operands, self._zero)
        self.bound = largest_sum(operands, self._zero)
        if self.bound >= 2**60:
            raise OverflowError(
                f"the operands' entries may add up to a size of {self.bound:.3g}, but counting "
                f"takes less than 2**60. Use {self._zero} for what is forbidden"
            )
        # The widths to try. The narrowest is worth a run only where it needs fewer slices.
        self.integers = [torch.int32 if self.bound < 2**28 else torch.int64]
        if self.bound < 2**12:
            narrow, wide = (
                contraction.slicing(self._budget(x)) for x in (torch.int16, torch.int32)
            )
            self.integers[:0] = [torch.int16] * (_GAIN_OF_NARROW * narrow.seconds < wide.seconds)

    def _budget(self, integer: torch.dtype) -> Budget:
        like, contraction = self._operands[0], self._contraction
        dtypes = Dtypes(like.dtype, PAIR_DTYPES[integer])
        return self._options.budget(contraction, like.device, dtypes, Summing("count"))

    def run(self, modulus: int, integer: torch.dtype) -> tuple[Tensor, Tensor]:
        """The best values and their counts. With a modulus of 0 these saturate."""

        def merge(own: Sequence[Tensor], other: Sequence[Tensor]) -> None:
            (best, count), (value, more) = own, other
            count.masked_fill_(value > best, 0).add_(more.masked_fill(value < best, 0))
            count.remainder_(modulus) if modulus else count.clamp_(max=_saturated(integer))
            best.clamp_(min=value)

        like, network, options = self._operands[0], self._contraction.network, self._options
        with Slices(self._contraction, self._budget(integer), like, options) as slices:
            operands = mapped(partial(self._as_pairs, integer), self._operands)
            shape = network.shape_of(network.output)
            best = like.new_full(shape, torch.iinfo(torch.int64).min, dtype=torch.int64)
            counts = torch.zeros_like(best)
            part_shape = slices.first.network.shape_of(network.output)
            part = like.new_empty((*part_shape, 2), dtype=integer)
            buffers = slices.arena, part.view(PAIR_DTYPES[integer]), None, None, ()
            for starts, block in slices:
                inputs = slices.first.network, slices.path, slices.moved(operands, starts)
                slices.follow(_steps.run_sums(*inputs, slices.first.measured, buffers, modulus))
                merge((best[block], counts[block]), part.unbind(-1))
            if slices.is_shared:
                buffer = best.new_empty(2, math.prod(part_shape)).unbind()
                _ranks.merge((best.view(-1), counts.view(-1)), buffer, merge, options.group)
        return best, counts

    def log_bound(self, best: Tensor, counts: Tensor) -> float:
        """No count has a larger logarithm: each optimum weighs exp(β·best) in the log semiring.

        At this β all other assignments together weigh less than one optimum.
        """
        network = self._contraction.network
        of_all = sum(map(math.log, network.shape_of(network.summed)))
        beta = self._sign * (of_all + 1)

        def as_exponents(stack: Tensor) -> Tensor:
            return (
                stack.to(torch.float64, copy=True)
                .mul_(beta)
                .masked_fill_(stack == self._zero, -math.inf)
            )

        exponents = mapped(as_exponents, self._operands)
        total = log_value(self._contraction, exponents, self._options, "count")
        excess = total.sub_(best, alpha=abs(beta)).masked_fill_(counts == 0, 0).max().item()
        rounding = 8 * len(self._operands) * abs(beta) * self.bound * 2**-52
        return min(of_all, excess + rounding) + 1

    def from_residues(self, log_bound: float, is_infeasible: Tensor) -> list[int]:
        """By the Chinese remainder theorem, one prime at a time."""
        numbers, modulus = [0] * is_infeasible.numel(), 1
        for prime in _primes():
            residues = self.run(prime, self.integers[-1])[1].masked_fill_(is_infeasible, 0)
            inverse = pow(modulus, -1, prime)
            pairs = zip(numbers, residues.flatten().tolist(), strict=True)
            numbers = [x + (residue - x) * inverse % prime * modulus for x, residue in pairs]
            modulus *= prime
            if math.log(modulus) > log_bound:
                break
        return numbers

    def _as_pairs(self, integer: torch.dtype, stack: Tensor) -> Tensor:
        pairs = stack.new_ones((*stack.shape, 2), dtype=integer)
        values = pairs[..., 0].copy_(stack).mul_(self._sign)
        values.masked_fill_(stack == self._zero, torch.iinfo(integer).min // 2)
        return pairs.view(PAIR_DTYPES[integer])[..., 0]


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
