"""Picks the dtype and the units in which weights are added, so that none is rounded away."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import reduce

import torch
from torch import Tensor

from torch_tropical._dtypes import widened_dtype
from torch_tropical._torch.autograd import beneath_transforms
from torch_tropical.problems._limits import MAX_WHOLE_SUM
from torch_tropical.problems._model import Named
from torch_tropical.problems._weights import TOO_LARGE, Entries, Vector, as_float64

ENTRIES_PER_PIECE = 2**16
_MOST_PLACES = 22  # A float holds no higher power of ten.
_MAX_COUNTED_SUM = 2**60
# Past this norm, rounding exponents to float32 could move a probability by 1e-5.
_MAX_FLOAT32_NORM = 2**7
# Smaller weights than this are taken for the residue of rounding, as in 0.1 + 0.2 - 0.3.
_NEGLIGIBLE = 1e-6
_GAP = 2**8  # A weight outweighs others if it is so many times their sum.


def largest(x: Tensor) -> float:
    """Of sizes. A batch may be empty."""
    return (x if x.numel() == 1 else x.max()).item() if x.numel() else 0.0


def pieces(x: Tensor, dim: int = 0, entries: int | None = None) -> Sequence[Tensor]:
    """On the CPU, so small that what is computed from one stays in the cache.

    That has so many `entries` for each index of the dimension, by default as many as x has.
    """
    length = x.shape[dim]
    total = x.numel() if entries is None else entries * length
    if total <= ENTRIES_PER_PIECE or not x.is_cpu:
        return [x]
    return torch.split(x, max(ENTRIES_PER_PIECE * length // total, 1), dim)


def _sizes(matrices: Iterable[Tensor]) -> Iterator[Tensor]:
    """Their absolute values in float64, some rows at a time."""
    return (piece.double().abs() for x in matrices for piece in pieces(x))


def _joined(weights: Named) -> list[Tensor]:
    """The matrices, or one in their place if they are small, which saves operators."""
    matrices = list(weights.values())
    are_alike = len({(x.shape[1], x.dtype, x.device) for x in matrices}) == 1
    is_small = sum(x.numel() for x in matrices) <= ENTRIES_PER_PIECE
    return [torch.cat(matrices)] if len(matrices) > 1 and are_alike and is_small else matrices


def checked_sums(weights: Named, vectors: Mapping[str, Vector], dtype: torch.dtype) -> Tensor:
    """Each column's sum of absolute values. Refuses the weights unless every sum is in range."""
    totals = reduce(torch.add, (x.sum(0) for x in _sizes(_joined(weights))))
    if not math.isfinite(total := largest(totals)):
        for name, x in weights.items():
            if not x.isfinite().all():
                vector, at = vectors[name], tuple((~x.isfinite()).nonzero()[0].tolist())
                allowed = "" if vector.infinity is None else f" or {vector.infinity}"
                raise ValueError(
                    f"{vector.name} must be finite{allowed}, but {vector.place_of(at[0])} is "
                    f"{x[at].item()}"
                )
    if any(isinstance(x, Entries) for x in vectors.values()) and dtype.is_floating_point:
        dtype = torch.float64  # A value takes few of a table's entries, and masks are often huge.
    if not dtype.is_floating_point:
        if total >= MAX_WHOLE_SUM:
            raise OverflowError(TOO_LARGE)
    elif total > torch.finfo(dtype := widened_dtype(dtype)).max:
        raise OverflowError(f"the sum of the weights, signs aside, does not fit in {dtype}")
    return totals


def are_small_and_whole(weights: Named) -> bool:
    """Whether float32 holds every sum of them exactly."""
    matrices = [x for x in _joined(weights) if x.numel()]
    # A fraction counts as too large, so that the device is asked only once.
    totals = [x.masked_fill_(x.frac() != 0, math.inf).sum(0) for x in _sizes(matrices)]
    return not totals or largest(reduce(torch.add, totals)) < 2**24


def has_exact_sums(stacks: Iterable[Tensor]) -> bool:
    """Whether float64 holds every sum within a column, with any signs. -inf counts as 0."""
    rows = [piece for x in stacks for piece in pieces(x.flatten(0, -2))]
    totals = reduce(torch.add, (x.nan_to_num(neginf=0).abs_().sum(0) for x in rows))
    exponent = max(math.frexp(largest(totals))[1], -900)
    for x in rows:
        finite = x.nan_to_num(neginf=0)
        scaled = finite * 2.0 ** (51 - exponent)
        if scaled.frac().any() or scaled.count_nonzero() < finite.count_nonzero():
            return False
    return True


def comparable(weights: Named, vectors: Mapping[str, Vector], dtype: torch.dtype) -> Named:
    """Weights that rank the assignments alike, in the narrowest dtype whose sums keep them all."""
    totals = checked_sums(weights, vectors, dtype)
    if not dtype.is_floating_point:
        dtype = torch.int32 if largest(totals) < torch.iinfo(torch.int32).max else torch.int64
        return {name: x.to(dtype) for name, x in weights.items()}
    weights = {name: as_float64(x) for name, x in weights.items()}
    matrices = [x.expand(-1, len(totals)) for x in weights.values()]
    if not totals.is_cpu or sum(x.numel() for x in matrices) <= ENTRIES_PER_PIECE:
        matrices = [torch.cat(matrices)]  # Fewer operators then matter more than the copy.
    least = (x.masked_fill_(x == 0, math.inf).amin(0) for x in _sizes(matrices) if len(x))
    smallest = reduce(torch.minimum, least, 1 + totals)
    if dtype != torch.float64 and _is_narrow(matrices, totals, smallest):
        return {name: x.float() for name, x in weights.items()}
    joined = None
    for column in (totals >= 2**30 * smallest).nonzero()[:, 0].tolist():
        gap = _lowest_gap([x[:, column] for x in matrices])
        if gap or totals[column] >= _NEGLIGIBLE * 2**53:
            joined = torch.cat(matrices) if joined is None else joined
            _bring_closer(joined[:, column], *gap or (math.inf, 0))
    if joined is None:
        return weights
    return dict(zip(weights, joined.split([len(x) for x in weights.values()]), strict=True))


def _is_narrow(matrices: list[Tensor], totals: Tensor, smallest: Tensor) -> bool:
    """Float32 will do if a sum loses no weight, and three in four of them keep ten bits."""
    present = small = torch.zeros_like(totals, dtype=torch.int64)
    for sizes in _sizes(matrices):
        is_present = sizes > 0
        present = present + is_present.sum(0)
        small = small + (is_present & (sizes < totals / 2**14)).sum(0)
    are_few_small = 4 * small < present.clamp(min=1)
    return bool(((totals <= 2**24 * smallest.clamp(max=1)) & are_few_small).all())


def _lowest_gap(weights: list[Tensor]) -> tuple[float, float] | None:
    """The least size from which one may far outweigh all that are smaller; and the sum of those.

    It adds up the sizes of each exponent, since sorting them would take much longer.
    """
    by_exponent = (
        torch.bincount(x.view(torch.int64) >> 52, x, 2048) for x in map(Tensor.cpu, _sizes(weights))
    )
    sums, below = reduce(torch.add, by_exponent), 0.0
    for exponent in sums.nonzero()[:, 0].tolist():
        least = math.ldexp(1, exponent - 1023)
        if 2 * least > _GAP * below > 0:
            return least, below
        below += sums[exponent].item()
    return None


def _bring_closer(weights: Tensor, least: float, rest: float) -> None:
    """In place. Those below the size `least` stay as they are, and their sizes add up to `rest`."""
    is_large = weights.abs() >= least
    large = weights[is_large]
    # Round weights are multiples of a large power of ten, or of two.
    choices = (_without_gaps(large.abs(), rest, exact) for exact in (_as_decimal, Fraction))
    closer = min(choices, key=torch.sum)
    total = sum(x.sum() for x in _sizes([weights.masked_fill_(is_large, 0), closer]))
    pairs = itertools.chain([(closer, large.abs())], ((x, x) for x in _sizes([weights])))
    lost = max(largest(old[(new < total / 2**53) & (old > _NEGLIGIBLE)]) for new, old in pairs)
    if lost:
        raise OverflowError(
            f"the weight of size {lost} would be lost in a float64 sum beside "
            f"{max(map(largest, _sizes([large, weights])))}. Round the largest weights, or set "
            "this one to 0"
        )
    weights[is_large] = closer * large.sign()


def _as_decimal(x: float) -> Fraction:
    return Fraction(repr(x))


def _without_gaps(sizes: Tensor, rest: float, exact: Callable[[float], Fraction]) -> Tensor:
    """Scales down large weights, such as penalties of 1e20, as far as leaves the optima alone.

    If the largest are multiples of a unit that outweighs all the rest together, the rest only break
    ties. They do the same for any other unit that outweighs them. `rest` is the sum of any
    weights that are smaller than these.
    """
    ascending, inverse, repeats = sizes.cpu().unique(return_inverse=True, return_counts=True)
    sums = torch.cat([ascending.new_tensor([rest]), ascending * repeats]).cumsum(0)
    if not ((ascending > _GAP * sums[:-1]) & (sums[:-1] > 0)).any():
        return sizes  # None outweighs the rest. Exact arithmetic would take long to say so.
    distinct, counts, below = ascending.tolist(), repeats.tolist(), sums.tolist()
    tiers: list[tuple[range, Fraction]] = []
    end, unit = len(distinct), Fraction(0)
    for at in reversed(range(end)):
        unit = _gcd(unit, exact(distinct[at]))
        if not unit or unit * 2**40 < distinct[end - 1]:
            break
        if unit > _GAP * below[at] > 0:
            tiers.append((range(at, end), unit))
            end, unit = at, Fraction(0)
    rest = below[end]
    for tier, unit in reversed(tiers):
        # The rest can change a sum by twice their size. A power of two keeps multiples exact.
        new_unit = math.ldexp(4, math.frexp(rest)[1])
        for at in tier:
            distinct[at] = int(exact(distinct[at]) / unit) * new_unit
            rest += distinct[at] * counts[at]
    return sizes.new_tensor(distinct)[inverse]


def _gcd(x: Fraction, y: Fraction) -> Fraction:
    return Fraction(math.gcd(x.numerator, y.numerator), math.lcm(x.denominator, y.denominator))


def check_best_sum(stacks: list[Tensor], best: Tensor) -> None:
    """Refuses the largest sum of an entry from each table, if rounding could have decided it."""
    gains = sum(peaks_of(x).clamp(min=0).sum(0) for x in stacks)
    # No less than the chosen entries add up to, signs aside.
    size = largest((2 * gains - best).masked_fill(best == -math.inf, 0))
    if size < _NEGLIGIBLE * 2**53:
        return
    if size >= 2**53 or any(x.nan_to_num(neginf=0).frac().any() for x in stacks):
        raise OverflowError(
            f"the logarithms add up to a size of {size:.3g}, where a float64 sum would lose small "
            "ones. Subtract from each table its largest entry, and write -inf for what is forbidden"
        )


def peaks_of(stack: Tensor) -> Tensor:
    """Each table's largest entry in each column."""
    return stack.unsqueeze(1).flatten(1, -2).amax(1)


def accurate_sums(terms: Tensor) -> Tensor:
    """Along the first dimension. It keeps small terms where large ones cancel."""
    totals = terms.sum(0)
    if terms.is_floating_point():
        for place in (terms.abs().sum(0) > 2**20 * totals.abs()).nonzero().tolist():
            totals[tuple(place)] = math.fsum(terms[(slice(None), *place)].tolist())
    return totals


def exponent_dtype(exponents: Named, dtype: torch.dtype, tables: int) -> tuple[torch.dtype, float]:
    """Where the weights are float32 or narrower, float32 if it holds these closely enough.

    It also gives a bound on their sum, and refuses what could overflow over that many tables.
    """
    matrices = _joined(exponents)
    most = max(largest(x.abs()) for x in matrices)
    if not math.isfinite(bound := most * tables):
        raise OverflowError("beta times the weights does not fit in torch.float64")
    if not dtype.is_floating_point or dtype == torch.float64:
        return torch.float64, bound
    squares = reduce(torch.add, (x.square().sum(0) for x in matrices))
    return torch.float32 if largest(squares) <= _MAX_FLOAT32_NORM**2 else torch.float64, bound


def in_decimal_units(weights: Named, vectors: Mapping[str, Vector]) -> tuple[Named, int]:
    """The weights times the least power of ten that makes them integers, and that power."""
    decimals = {}
    for name, vector in vectors.items():
        x = weights[name].cpu()
        digits, places = decimals[name] = _as_decimals(x)
        for dtype, positions in vector.narrow.items():
            digits[positions], places[positions] = _as_decimals(x[positions].to(dtype))
    most = max((int(places.max()) for _, places in decimals.values() if places.numel()), default=0)
    total = largest(reduce(torch.add, (x.sum(0) for x in _sizes(weights.values()))))
    if most > _MOST_PLACES:
        raise OverflowError(
            f"counting needs exact ties, but a weight has more than {_MOST_PLACES} places after "
            "the point. Round the weights, or scale them up"
        )
    if total * 10**most >= _MAX_COUNTED_SUM:
        raise OverflowError(
            "counting needs exact ties, but in units of their last decimal digit the weights sum "
            "to more than 2**60. Round them to fewer digits"
        )
    units = {
        name: (digits.long() * 10 ** (most - places)).to(weights[name].device)
        for name, (digits, places) in decimals.items()
    }
    return units, 10**most


def _as_decimals(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each number's digits, with the fewest places after the point that round to it."""
    if not x.is_floating_point():
        return x, torch.zeros_like(x, dtype=torch.int64)
    digits, places = x.double(), torch.full_like(x, _MOST_PLACES + 1, dtype=torch.int64)
    for count in range(_MOST_PLACES + 1):
        rounded = (x.double() * float(10**count)).round()
        suffices = ((rounded / float(10**count)).to(x.dtype) == x) & (places > count)
        digits, places = torch.where(suffices, rounded, digits), places.masked_fill(suffices, count)
        if (places <= count).all():
            break
    return digits, places


def narrowed(value: Tensor, dtype: torch.dtype) -> Tensor:
    def check(x: Tensor) -> tuple[()]:
        narrow = x.to(dtype)
        misfits = x[
            narrow.isinf() & x.isfinite() if dtype.is_floating_point else narrow.long() != x
        ]
        if len(misfits):
            raise OverflowError(
                f"the value, {misfits[0].item()}, does not fit in the weights' {dtype}"
            )
        return ()

    if dtype != value.dtype:
        beneath_transforms(check, value)
    return value.to(dtype)
