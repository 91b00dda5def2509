"""Keeps a network or a closure in a user's semiring from depending on the order of its steps.

It would if integers overflowed, or if the entries lay where the semiring's laws do not hold.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from torch_tropical._dtypes import nearest
from torch_tropical._semiring.laws import fault_on, is_always_lawful
from torch_tropical._semiring.semiring import Semiring, find_semiring
from torch_tropical._torch.modes import is_captured

_LARGEST_COPY = 2**18


def marking_overflow(semiring: Semiring, dtype: torch.dtype) -> Semiring:
    """The same semiring, but in int64 an overflow spreads to the result, as a NaN would."""
    return (
        find_semiring(str(semiring.parsed.marking_overflow)) if dtype == torch.int64 else semiring
    )


def has_overflowed(result: Tensor, semiring: Semiring) -> bool:
    if not semiring.is_defined or result.dtype != torch.int64:
        return False
    mark = semiring.parsed.marking_overflow.mark
    return mark is not None and bool((result == mark).any())


def check_domain(tensors: Iterable[Tensor], semiring: Semiring, what: str) -> None:
    """The laws cannot hold for an entry that loses to the zero."""
    if semiring.adds_by_function or semiring.zero_is_no_path:
        return
    is_worse = torch.gt if semiring.minimizes else torch.lt
    for x in tensors:
        zero, worst = semiring.zero_in(x.dtype), x.amax() if semiring.minimizes else x.amin()
        # A NaN hides the other entries.
        if (is_worse(worst, zero) | worst.isnan()) and len(beyond := x[is_worse(x, zero)]) > 0:
            raise ValueError(
                f"{what} holds {beyond[0].item()}, but {semiring.name} takes nothing "
                f"worse than its zero, {semiring.zero}"
            )


def broken_law(tensors: Iterable[Tensor], semiring: Semiring, factors: int) -> str | None:
    """A counterexample among the products of that many entries, if their extremes give one."""
    if is_always_lawful(semiring.parsed):
        return None
    tensors = [x for x in tensors if x.numel() > 0]
    # A CUDA graph that is being captured has no entries to look at yet.
    if not tensors or is_captured(tensors[0].device):
        return None
    least, most = _joint_range(tensors).tolist()
    return fault_on(semiring.parsed, least, most, factors) if least <= most else None


def check_laws(tensors: Iterable[Tensor], semiring: Semiring, factors: int, what: str) -> None:
    if fault := broken_law(tensors, semiring, factors):
        raise ValueError(
            f"the laws of {semiring.name!r} do not hold for the entries of {what} and "
            f"their products, so the result would depend on the order of the steps. There {fault}. "
            "Keep the entries where the laws hold, such as between zero and one"
        )


def _finite_range(x: Tensor) -> Tensor:
    """The least and the greatest entry, apart from NaN and what stands for an infinity."""
    low, high = nearest(-math.inf, x.dtype), nearest(math.inf, x.dtype)
    if x.numel() <= _LARGEST_COPY:
        is_finite = (x > low) & (x < high)
        return torch.stack([x.where(is_finite, high).amin(), x.where(is_finite, low).amax()])
    whole = torch.stack([x.amin(), x.amax()])
    if ((whole > low) & (whole < high)).all():
        return whole
    longest = x.shape.index(max(x.shape))
    parts = x.tensor_split(min(x.shape[longest], math.ceil(x.numel() / _LARGEST_COPY)), longest)
    return _joint_range(parts)


def _joint_range(tensors: Iterable[Tensor]) -> Tensor:
    ranges = torch.stack([_finite_range(x) for x in tensors])
    return torch.stack([ranges[:, 0].min(), ranges[:, 1].max()])
