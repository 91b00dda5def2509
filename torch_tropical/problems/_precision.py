"""Picks the dtype and the units in which weights are added, so that none is rounded away."""

import math
from collections.abc import Callable, Mapping
from fractions import Fraction

import torch
from torch import Tensor

from torch_tropical._dtypes import widened_dtype
from torch_tropical.problems._limits import MAX_WHOLE_SUM
from torch_tropical.problems._weights import TOO_LARGE, Vector, as_float64

Named = dict[str, Tensor]
_MOST_PLACES = 22  # A float holds no higher power of ten.
_MAX_COUNTED_SUM = 2**60
# Past this norm, rounding exponents to float32 could move a probability by 1e-5.
_MAX_FLOAT32_NORM = 2**7
# Smaller weights than this are taken for the residue of rounding, as in 0.1 + 0.2 - 0.3.
_NEGLIGIBLE = 1e-6


def checked_sum(weights: Named, dtype: torch.dtype) -> float:
    """The sum of the weights' absolute values. Refuses them unless every sum is in range."""
    total = sum(x.detach().double().abs().sum().item() for x in weights.values())
    if not math.isfinite(total):
        for name, x in weights.items():
            if not x.isfinite().all():
                at = int((~x.isfinite()).nonzero()[0])
                raise ValueError(f"{name} must be finite, but {name}[{at}] is {x[at].item()}")
    if not dtype.is_floating_point:
        if total >= MAX_WHOLE_SUM:
            raise OverflowError(TOO_LARGE)
    elif total > torch.finfo(dtype := widened_dtype(dtype)).max:
        raise OverflowError(f"the sum of the weights, signs aside, does not fit in {dtype}")
    return total


def comparable(weights: Named, dtype: torch.dtype) -> Named:
    """Constant weights with the same optima, in the narrowest dtype whose sums keep them all."""
    total = checked_sum(weights, dtype)
    if not dtype.is_floating_point:
        dtype = torch.int32 if total < torch.iinfo(torch.int32).max else torch.int64
        return {name: x.detach().to(dtype) for name, x in weights.items()}
    weights = {name: as_float64(x.detach()) for name, x in weights.items()}
    sizes = torch.cat(list(weights.values())).abs()
    present = sizes[sizes > 0] if total else sizes.new_ones(1)
    smallest = present.min().item()
    # Float32 will do if a sum loses no weight, and three in four of them keep ten bits.
    is_narrow = dtype != torch.float64 and total <= 2**24 * min(smallest, 1)
    if is_narrow and 4 * int((present < total / 2**14).sum()) < len(present):
        return {name: x.float() for name, x in weights.items()}
    if total < 2**30 * smallest:
        return weights
    # Round weights are multiples of a large power of ten, or of two.
    closer = min((_without_gaps(sizes, exact) for exact in (_as_decimal, Fraction)), key=torch.sum)
    is_lost = (closer < closer.sum() / 2**53) & (sizes > _NEGLIGIBLE)
    if is_lost.any():
        raise OverflowError(
            f"the weight of size {sizes[is_lost].max().item()} would be lost in a float64 sum "
            f"beside {sizes.max().item()}. Round the largest weights, or set this one to 0"
        )
    parts = closer.split([len(x) for x in weights.values()])
    return {name: part * x.sign() for (name, x), part in zip(weights.items(), parts, strict=True)}


def _as_decimal(x: float) -> Fraction:
    return Fraction(repr(x))


def _without_gaps(sizes: Tensor, exact: Callable[[float], Fraction]) -> Tensor:
    """Scales down large weights, such as penalties of 1e20, as far as leaves the optima alone.

    If the largest are multiples of a unit that outweighs all the rest together, the rest only break
    ties. They do the same for any other unit that outweighs them.
    """
    ascending, inverse, repeats = sizes.cpu().unique(return_inverse=True, return_counts=True)
    distinct, counts = ascending.tolist(), repeats.tolist()
    below = [0.0, *(ascending * repeats).cumsum(0).tolist()]
    tiers: list[tuple[range, Fraction]] = []
    end, unit = len(distinct), Fraction(0)
    for at in reversed(range(end)):
        unit = _gcd(unit, exact(distinct[at]))
        if not unit or unit * 2**40 < distinct[end - 1]:
            break
        if unit > 2**8 * below[at] > 0:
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


def check_best_sum(stacks: list[Tensor], best: float) -> None:
    """Refuses the largest sum of an entry from each table, if rounding could have decided it."""
    if best == -math.inf:
        return
    gains = sum(x.reshape(len(x), -1).amax(1).clamp(min=0).sum().item() for x in stacks)
    size = 2 * gains - best  # No less than the chosen entries add up to, signs aside.
    if size < _NEGLIGIBLE * 2**53:
        return
    if size >= 2**53 or any(x.nan_to_num(neginf=0).frac().any() for x in stacks):
        raise OverflowError(
            f"the logarithms add up to a size of {size:.3g}, where a float64 sum would lose small "
            "ones. Subtract from each table its largest entry, and write -inf for what is forbidden"
        )


def accurate_sum(terms: Tensor) -> Tensor:
    """Keeps small terms where large ones cancel."""
    total = terms.sum()
    if terms.is_floating_point() and terms.detach().abs().sum() > 2**20 * total.detach().abs():
        return total - total.detach() + math.fsum(x.item() for x in terms.detach().cpu())
    return total


def exponent_dtype(exponents: Named, dtype: torch.dtype) -> torch.dtype:
    """Where the weights are float32 or narrower, float32 if it holds these closely enough."""
    if not dtype.is_floating_point or dtype == torch.float64:
        return torch.float64
    norm = torch.cat(list(exponents.values())).detach().norm()
    return torch.float32 if norm <= _MAX_FLOAT32_NORM else torch.float64


def check_exponents(exponents: Tensor, tables: int) -> None:
    """Refuses an exponent that could overflow in a sum over that many tables."""
    if not (exponents.detach().abs() * tables).isfinite().all():
        raise OverflowError(f"beta times the weights does not fit in {exponents.dtype}")


def in_decimal_units(weights: Named, vectors: Mapping[str, Vector]) -> tuple[Named, int]:
    """The weights times the least power of ten that makes them integers, and that power."""
    decimals = {}
    for name, vector in vectors.items():
        x = weights[name].detach().cpu()
        digits, places = decimals[name] = _as_decimals(x)
        for dtype, positions in vector.narrow.items():
            digits[positions], places[positions] = _as_decimals(x[positions].to(dtype))
    most = max((int(places.max()) for _, places in decimals.values() if len(places)), default=0)
    total = sum(x.detach().double().abs().sum().item() for x in weights.values())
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
    for count in range(_MOST_PLACES, -1, -1):
        rounded = (x.double() * float(10**count)).round()
        suffices = (rounded / float(10**count)).to(x.dtype) == x
        digits, places = torch.where(suffices, rounded, digits), places.masked_fill(suffices, count)
    return digits, places


def narrowed(value: Tensor, dtype: torch.dtype) -> Tensor:
    result = value.to(dtype)
    if dtype == value.dtype:
        return result
    if result.isinf() & value.isfinite() if dtype.is_floating_point else result.long() != value:
        raise OverflowError(f"the value, {value.item()}, does not fit in the weights' {dtype}")
    return result
