"""Tries a definition's laws on samples, so that a mistake is an error and not a wrong result.

Many semirings hold only on part of the numbers, such as a t-norm between 0 and 1. So a law is
tried on each likely domain, and must hold on one. A network or a closure tries the laws that it
relies on again, on the range of its own entries.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Literal

import torch
from torch import Tensor

from torch_tropical._dtypes import nearest
from torch_tropical._semiring.definition import Definition
from torch_tropical._semiring.program import Builder, Program

_NUMBERS = 2, 3, -5, 0.25, 1, -0.75, 0, 1.5, -1, 7, -12, 30
_LARGE_NUMBERS = -1e6, 1e6
_FRACTIONS = 0.25, 0.75, 0.5, 0.125, 0.875
_INTEGER_SPAN = 255
_SHORT_WAY = 2**-6
# An add that is only a maximum or a minimum becomes "max" or "min", and so has indices.
_EXTREMA: dict[str, Literal["max", "min"]] = {
    f"input_0~input_1~{name}imum_{order}": name
    for name in ("max", "min")
    for order in ("0_1", "1_0")
}
_ZEROS = {"sum": 0, "logsumexp": -math.inf}
# The only steps of add and multiply, in semirings whose laws hold for all numbers.
_ALWAYS_LAWFUL = {
    *((s, t) for s in ("maximum", "minimum") for t in ("add", "maximum", "minimum")),
    ("add", "mul"),
    ("logsumexp", "add"),
    ("orbits", "andbits"),
    ("xorbits", "andbits"),
    ("andbits", "orbits"),
}
# A product of three samples within this factor of 1 is far from the limits of float64.
_LARGEST_SAMPLE = 1e50
_TOLERANCE = 1e-6


def checked(definition: Definition) -> Definition:
    """The definition, completed with what the samples show of its zero."""
    if not definition.dtypes:
        raise ValueError(
            "no dtype suits the semiring: it has bit operations, which need integers, beside an "
            "operation or a constant that needs floats"
        )
    definition = replace(definition, add=_EXTREMA.get(str(definition.add), definition.add))
    laws = _Laws(definition)
    definition = replace(definition, with_zero=laws.term_with_infinite_zero())
    if isinstance(definition.add, Program):
        _require(laws.of_sum(terms) for terms in laws.likely_terms())
        definition = replace(definition, add=laws.add_with_neutral_zero(definition.add))
    elif definition.has_winner:
        _require(laws.of_extremum())
    elif definition.zero != (zero := _ZEROS[definition.add]):
        raise ValueError(
            f"zero is {definition.zero}, but the identity of add={definition.add!r} is {zero}"
        )
    if definition.one is not None:
        one, zero = definition.one, definition.zero
        if one == zero:
            raise ValueError(f"one and zero are both {one}, but must differ")
        domains = [laws.anywhere, laws.between(one, zero), laws.between(one, zero, _SHORT_WAY)]
        if {one, zero} == {0, 1}:
            domains.append(laws.bits)
        _require(laws.of_product(domain, one) for domain in domains)
    return definition


def is_always_lawful(definition: Definition) -> bool:
    multiply, add = (
        str(x).removeprefix("input_0~input_1~").removesuffix("_0_1") for x in definition.programs
    )
    return ("logsumexp" if definition.add == "logsumexp" else add, multiply) in _ALWAYS_LAWFUL


@lru_cache(maxsize=256, typed=True)
def fault_on(definition: Definition, least: float, most: float, factors: int) -> str | None:
    """A law that fails for products of that many entries. Int bounds stand for int64 entries."""
    dtype = torch.int64 if isinstance(least, int) else torch.float64
    extremes = torch.tensor([least, most], dtype=dtype, device="cpu")
    if dtype == torch.int64:
        definition = definition.marking_overflow
    add, multiply = definition.sum(extremes.dtype), definition.term(extremes.dtype)

    def usable(x: Tensor) -> Tensor:
        if x.is_floating_point():
            return (x == 0) | (x.abs().log().abs() < math.log(_LARGEST_SAMPLE))
        return x != definition.mark if definition.mark is not None else x == x

    # Doubles the number of factors, until three samples can hold them all.
    grown = extremes
    for _ in range((factors - 2).bit_length() - 1):
        products = multiply(grown[:, None], grown).flatten()
        reached = torch.cat([grown, products, add(products, products)])
        if len(reached := reached[usable(reached)]) > 0:
            grown = torch.stack(reached.aminmax())
    samples = torch.cat([extremes, grown]).unique()
    x, y, z = torch.meshgrid([samples[usable(samples)]] * 3, indexing="ij")
    xy, xz, yz, y_or_z = multiply(x, y), multiply(x, z), multiply(y, z), add(y, z)
    laws = {
        "multiply is not associative": (multiply(xy, z), multiply(x, yz)),
        "multiply does not distribute over add": (multiply(x, y_or_z), add(xy, xz)),
        "add is not associative": (add(add(x, y), z), add(x, y_or_z)),
    }
    for law, (left, right) in laws.items():
        if x.is_floating_point():
            # Where terms cancel, the rounding error is that of the largest.
            sizes = torch.stack([x, y, z, xy, xz, left, right]).abs().nan_to_num(0, 0).amax(0)
            differ = (left - right).abs() > _TOLERANCE * sizes.clamp(min=_TOLERANCE)
        else:
            differ = (left != right) & usable(left) & usable(right)
        if differ.any():
            numbers = (f"{column[differ][0].item():.12g}" for column in (x, y, z, left, right))
            return law + ": {}, {} and {} give {} or {}".format(*numbers)
    return None


def _require(attempts: Iterator[Iterator[str]]) -> None:
    """Each attempt yields its faults. One that has none is enough."""
    faults = [next(attempt, None) for attempt in attempts]
    if None not in faults:
        raise ValueError(faults[0])


def _faults(claim: str, left: Tensor, right: Tensor, *inputs: Tensor) -> Iterator[str]:
    """`claim` has a place for each input, then for the two sides. A NaN on the right is no test."""
    same = left.isclose(right, 1e-9, 1e-12) if left.is_floating_point() else left == right
    wrong = (~same & ~right.isnan()).flatten().nonzero()
    if len(wrong) > 0:
        columns = torch.broadcast_tensors(*inputs, left, right)
        yield claim.format(*(f"{x.flatten()[wrong[0]].item():.12g}" for x in columns))


class _Laws:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._dtype = torch.float64 if torch.float64 in definition.dtypes else torch.int64
        self._add, self._multiply = definition.sum(self._dtype), definition.term(self._dtype)
        self._zero = self._tensor(definition.zero)
        self.anywhere, self.bits = self._tensor(*_NUMBERS), self._tensor(0, 1)

    def between(self, start: float, end: float = math.inf, way: float = 1) -> Tensor:
        """Samples from start to end. `way` scales how far they go if the end is infinite."""
        if not math.isfinite(start):
            return self.between(end, start, way) if math.isfinite(end) else self.anywhere
        step = way * (1 if self._dtype.is_floating_point else _INTEGER_SPAN)
        span = end - start if math.isfinite(end) else math.copysign(step, end)
        return self._tensor(*(start + span * fraction for fraction in _FRACTIONS), start)

    def likely_terms(self) -> Iterator[Tensor]:
        for entries in self.anywhere, self.between(0):
            terms = self._terms(entries).flatten()
            yield terms[terms.isfinite()][1::5]
        sums = self._add(self.bits[:, None], self.bits)
        if torch.isin(torch.cat([sums, self._terms(self.bits)]), self.bits).all():
            yield self.bits

    def term_with_infinite_zero(self) -> float | None:
        zero, one = self._definition.zero, self._definition.one
        if math.isfinite(zero) or not self._dtype.is_floating_point:
            return None
        # Products of weights keep to one side of 0.
        for x in [self.anywhere] + ([] if one is None else [self.between(one, zero)]):
            terms = torch.cat([self._multiply(x, self._zero), self._multiply(self._zero, x)])
            term: float = terms[0].item()
            if (terms == term).all() and (term == zero or term.is_integer()):
                return term
        return None

    def of_extremum(self) -> Iterator[Iterator[str]]:
        """No term may be worse than the zero: anywhere, or else on the zero's own side."""
        entries = torch.cat([self.anywhere, self._tensor(*_LARGE_NUMBERS)])
        zero, best = self._definition.zero, math.inf if self._definition.add == "max" else -math.inf
        hint = f". A zero of {-best} suits any terms"
        yield (fault + hint for fault in self._of_zero(self._terms(entries)))
        x = self.between(zero, best)
        left, right = self._multiply(self._zero, x[:-1]), self._multiply(x[:-1], self._zero)
        absorbs = (left == self._zero).all()
        # The usual mistake is to give the identity of multiply, such as 0 in max-plus.
        is_one = (left == x[:-1]).all() and (right == x[:-1]).all()
        is_fuzzy = zero == (0 if best > 0 else 1) and not is_one
        if math.isfinite(zero) and (absorbs or is_fuzzy or not self._dtype.is_floating_point):
            yield self._of_zero(self._terms(x))

    def of_sum(self, terms: Tensor) -> Iterator[str]:
        if len(terms) == 0:
            yield from self.of_sum(self.anywhere)
        yield from self._of_zero(terms[terms != self._zero])
        yield from self._of_order("add", self._add, terms)

    def of_product(self, entries: Tensor, one: float) -> Iterator[str]:
        add, multiply, unit = self._add, self._multiply, self._tensor(one)
        claim = "one is {}, but is not the identity of multiply: with {} it gives {}"
        yield from _faults(claim, multiply(unit, entries), entries, unit, entries)
        for fault in self._of_order("multiply", multiply, entries):
            yield f"one is given, but {fault}"
        x, y, z = entries[:, None, None], entries[:, None], entries
        claim = "one is given, but multiply does not distribute over add: {}, {}, {} give {} and {}"
        yield from _faults(
            claim, multiply(x, add(y, z)), add(multiply(x, y), multiply(x, z)), x, y, z
        )

    def add_with_neutral_zero(self, add: Program) -> Program:
        """The kernels also add zero to zero, which a formula may turn into NaN."""
        if add(self._zero, self._zero) == self._zero:
            return add
        build = Builder()
        s, t = build.input(0), build.input(1)
        is_empty = build("eq", s, self._definition.zero)
        return build.finish(build("where", is_empty, t, build.inline(add, (s, t))))

    def _terms(self, entries: Tensor) -> Tensor:
        return self._multiply(entries[:, None], entries)

    def _of_zero(self, terms: Tensor) -> Iterator[str]:
        claim = "zero is {}, but is not the identity of add: with the term {} it gives {}"
        for sums in self._add(self._zero, terms), self._add(terms, self._zero):
            yield from _faults(claim, sums, terms, self._zero, terms)

    @staticmethod
    def _of_order(role: str, function: Callable[..., Tensor], entries: Tensor) -> Iterator[str]:
        x, y, z = entries[:, None, None], entries[:, None], entries
        claim = role + " is not commutative: {} and {} give {} or {}"
        yield from _faults(claim, function(x, y), function(y, x), x, y)
        claim = role + " is not associative: {}, {} and {} give {} or {}"
        yield from _faults(claim, function(function(x, y), z), function(x, function(y, z)), x, y, z)

    def _tensor(self, *numbers: float) -> Tensor:
        fitting = [nearest(x, self._dtype) for x in numbers]
        if not self._dtype.is_floating_point:
            fitting = [min(x, 2**63 - 1) for x in fitting]
        return torch.tensor(fitting, dtype=self._dtype, device="cpu")
