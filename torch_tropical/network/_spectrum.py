"""A network's best distinct values, and exactly how many assignments have each.

A first run has counts that saturate, which is enough for most. Larger ones are multiplied from the
network's components, or put together from their residues in as many runs as their size calls for.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from torch_tropical._semiring.semiring import Semiring
from torch_tropical._torch.modes import untraced
from torch_tropical.network._caches import cached
from torch_tropical.network._components import Components, components_of, paths_of
from torch_tropical.network._contraction import Contraction, Limits
from torch_tropical.network._count_task import COUNT_LIMIT, Count, CountBound, bound_of_whole
from torch_tropical.network._driver import Options, run_task
from torch_tropical.network._exactness import narrowed
from torch_tropical.network._log_tasks import log_value, times_beta
from torch_tropical.network._network import Network, Path, capped_product
from torch_tropical.network._operands import stacks_of
from torch_tropical.network._refusals import check_room, format_integer

# Pairs of a score and its count, highest first. A score is negated if the semiring minimizes.
Levels = tuple[tuple[int, int], ...]

_GAIN_OF_NARROW = 1.5  # int16 must be this much quicker, because its counts may saturate.
_MANY_COMPONENTS = 28  # With two optima each, so many saturate a count.
_OPERANDS_PER_RUN = 100  # A run takes the host about as long as so many operands.
_BYTES_PER_LEVEL = 300  # Of an output, with the temporaries of merging slices.
_FEW_RUNS = 6  # A closer bound on the counts would not repay its own run.
_MOST_LEVELS = 2**200
_FEW_LEVELS = 64  # For more, it pays to work out how many there can be.


@untraced
def spectra(
    contraction: Contraction,
    operands: Sequence[Tensor],
    semiring: Semiring,
    levels: int | None,
    options: Options,
) -> list[Levels]:
    """For each output in turn. None asks for all levels."""
    network, device = contraction.network, operands[0].device
    outputs = math.prod(network.shape_of(network.output))
    if 0 in network.sizes or levels == 0:
        return [()] * outputs
    contraction.check_cost(device)
    counting = _Counting(contraction, operands, semiring, levels, options)
    groups = _components(network, contraction.path, contraction.limits)
    count = sum(len(group.members) for group, part in groups if part.network.summed)
    if count < _MANY_COMPONENTS or len(groups) * _OPERANDS_PER_RUN > len(operands):
        first = counting.first_run()
        if count < 2 or not first.is_saturated:
            return counting.completed(first)
    factors: list[Counter[Levels]] = [Counter() for _ in range(outputs)]
    for group, part in groups:
        own = _Counting(part, group.stacked(operands), semiring, counting.levels, options)
        _distribute(own.completed(own.first_run()), group, network, factors)
    return [_product(powers, counting.levels) for powers in factors]


def count_optima(
    contraction: Contraction, operands: Sequence[Tensor], semiring: Semiring, options: Options
) -> tuple[Tensor, Any]:
    """The value, and a Python integer for each of its entries."""
    like, network = operands[0], contraction.network
    found = spectra(contraction, operands, semiring, 1, options)
    sign, shape = -1 if semiring.minimizes else 1, network.shape_of(network.output)
    numbers = [sign * x[0][0] if x else semiring.zero_in(torch.int64) for x in found]
    value = torch.tensor(numbers, dtype=torch.int64, device=like.device).view(shape)
    if like.is_floating_point():
        value = semiring.converted(value, like.dtype)
    counts = nested([x[0][1] if x else 0 for x in found], shape)
    return narrowed(value, like.dtype, semiring, len(operands)) if found else value.to(like), counts


def nested(items: Sequence[Any], shape: Sequence[int]) -> Any:
    if not shape:
        return items[0]
    length = math.prod(shape[1:])
    return [nested(items[x * length : (x + 1) * length], shape[1:]) for x in range(shape[0])]


@dataclass
class _Run:
    scores: Tensor
    counts: Tensor  # 0 where the level does not exist.
    exists: Tensor
    ceiling: int  # Where counts saturate.

    @cached_property
    def is_saturated(self) -> bool:
        return bool((self.counts == self.ceiling).any())


class _Counting:
    def __init__(
        self,
        contraction: Contraction,
        operands: Sequence[Tensor],
        semiring: Semiring,
        levels: int | None,
        options: Options,
    ) -> None:
        self._contraction, self._operands, self._options = contraction, operands, options
        self._semiring, self._bound = semiring, bound_of_whole(operands, semiring)
        network, like = contraction.network, operands[0]
        self.levels = _MOST_LEVELS if levels is None else levels
        if self.levels > _FEW_LEVELS:
            self.levels = min(self.levels, _most_levels(network, operands, semiring))
        if self.levels > 1:
            check_room(
                f"up to {format_integer(self.levels)} levels",
                self.levels * math.prod(network.shape_of(network.output)) * _BYTES_PER_LEVEL,
                contraction.limits.memory_on(like.device),
                "Ask for fewer levels, or round the weights",
            )
        dtype = torch.int32 if self._bound < 2**28 else torch.int64
        self._wide = Count(like.dtype, dtype, semiring=semiring, levels=self.levels)

    def first_run(self) -> _Run:
        narrow = replace(self._wide, working=torch.int16)
        may_be_narrow = self._bound < 2**12 and self.levels == 1
        if may_be_narrow and _GAIN_OF_NARROW * self._seconds(narrow) < self._seconds(self._wide):
            run = self._run(narrow)
            if not run.is_saturated:
                return run
        return self._run(self._wide)

    def completed(self, first: _Run) -> list[Levels]:
        def by_output(x: Tensor) -> Tensor:
            return x.reshape(self.levels, -1).T.cpu()

        def listed(x: Tensor) -> list[int]:
            return by_output(x)[exists].tolist()

        exists = by_output(first.exists)
        numbers = listed(first.counts)
        if first.is_saturated:  # By the Chinese remainder theorem.
            primes, numbers, modulus = _primes_past(self._log_bound(first)), [0] * len(numbers), 1
            for prime in primes:
                residues = listed(self._run(replace(self._wide, modulus=prime)).counts)
                inverse, pairs = pow(modulus, -1, prime), zip(numbers, residues, strict=True)
                numbers = [x + (residue - x) * inverse % prime * modulus for x, residue in pairs]
                modulus *= prime
        levels = zip(listed(first.scores), numbers, strict=True)
        lengths = exists.sum(1).tolist()
        return [tuple(itertools.islice(levels, length)) for length in lengths]

    def _seconds(self, task: Count) -> float:
        budget = self._options.budget(self._contraction, self._operands[0].device, task)
        return self._contraction.slicing(budget).seconds

    def _run(self, task: Count) -> _Run:
        budget = self._options.budget(self._contraction, self._operands[0].device, task)
        scores, counts = run_task(self._contraction, budget, self._operands, self._options)
        exists = scores >= -self._bound
        return _Run(scores, counts.masked_fill_(~exists, 0), exists, task.saturated)

    def _log_bound(self, run: _Run) -> float:
        """No count has a larger logarithm: an assignment weighs exp(β·score) in the log semiring.

        That holds for any β. The first is about the least at which lower levels mostly add little,
        since a cold run is slow. At the second they cannot.
        """
        of_all = self._contraction.network.log_assignments
        last = run.scores.where(run.exists, self._bound).amin(0)
        depth = (run.scores[0] - last).where(run.exists[0], 0).max().item()

        def at(beta: float) -> float:
            exponents = times_beta(self._operands, beta, self._semiring)
            total = log_value(self._contraction, exponents, self._options, CountBound)
            excess = total.sub_(last, alpha=beta).where(run.exists[0], 0).max().item()
            return min(of_all, excess + 8 * len(self._operands) * beta * self._bound * 2**-52) + 1

        most = at(math.log(2 + of_all) * ((self.levels - 1) / depth if depth else 1.5))
        return most if depth or most < _FEW_RUNS * math.log(COUNT_LIMIT) else at(of_all + 1)


def _most_levels(network: Network, operands: Sequence[Tensor], semiring: Semiring) -> int:
    """Sums lie on a grid, and so do those of the operands that share a step between entries."""
    spans: Counter[int] = Counter()  # By the greatest common divisor of the gaps.
    choices: defaultdict[int, list[int]] = defaultdict(list)
    for _, stack in stacks_of(operands):
        for row in stack.reshape(len(stack), -1).cpu():
            entries = row[row != semiring.zero_in(row.dtype)].unique().long().tolist()
            if len(entries) > 1:
                step = math.gcd(*(x - entries[0] for x in entries))
                spans[step] += entries[-1] - entries[0]
                choices[step].append(len(entries))
    most = sum(spans.values()) // max(math.gcd(*spans), 1) + 1
    each = (capped_product(choices[step], span // step + 1) for step, span in spans.items())
    return capped_product(network.summed_shape, capped_product(each, most))


@cached(lambda _, network, *__: 2 * network.items)
def _components(
    network: Network, path: Path, limits: Limits
) -> list[tuple[Components, Contraction]]:
    groups = components_of(network, set(network.output))
    pairs = zip(groups, paths_of(groups, path), strict=True)
    return [(group, Contraction(group.network, own, (0,), limits)) for group, own in pairs]


def _distribute(
    found: list[Levels], group: Components, network: Network, factors: list[Counter[Levels]]
) -> None:
    """Hands each component's spectra to the outputs of the whole network that they belong to."""

    @cache
    def places(labels: tuple[int, ...]) -> list[int]:
        own = torch.arange(length, device="cpu").view(network.shape_of(labels))
        strides = [own.stride(labels.index(x)) if x in labels else 0 for x in network.output]
        return own.as_strided(network.shape_of(network.output), strides).flatten().tolist()

    length = len(found) // len(group.members)
    for member, labels in enumerate(group.outputs):
        for powers, place in zip(factors, places(labels), strict=True):
            powers[found[member * length + place]] += 1


def _product(powers: Counter[Levels], levels: int) -> Levels:
    """Of polynomials, cut off after their highest monomials. Powers go by squaring."""

    def times(first: Levels, second: Levels) -> Levels:
        sums: Counter[int] = Counter()
        for rank, (score, count) in enumerate(first):
            for other, ways in second[: levels - rank]:
                sums[score + other] += count * ways
        return tuple(sorted(sums.items(), reverse=True)[:levels])

    product: Levels = ((0, 1),)
    for factor, power in powers.items():
        while power:
            product = times(product, factor) if power & 1 else product
            power >>= 1
            factor = times(factor, factor) if power else factor
    return product


def _primes_past(logarithm: float) -> list[int]:
    """The first few, whose product has a larger logarithm."""
    primes: list[int] = []
    while logarithm >= 0:
        primes.append(_prime(len(primes)))
        logarithm -= math.log(primes[-1])
    return primes


@cache
def _prime(rank: int) -> int:
    """The highest below the limit of counts, and then downwards."""
    candidates = range(_prime(rank - 1) - 2 if rank else COUNT_LIMIT - 1, 2, -2)
    return next(x for x in candidates if all(x % y for y in range(3, math.isqrt(x) + 1, 2)))
