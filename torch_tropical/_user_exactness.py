"""Keeps a network or a closure in a user's semiring from depending on the order of its steps.

It would if integers overflowed, or if the entries lay where the semiring's laws do not hold.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from torch_tropical._dtypes import nearest
from torch_tropical._path_semirings import PathSemiring, UserPathSemiring
from torch_tropical.jit._laws import fault_on, is_always_lawful

_LARGEST_COPY = 2**18


class _MarkingSemiring(UserPathSemiring):
    def add(self, s: Tensor, t: Tensor) -> Tensor:
        return self.definition.sum(s.dtype)(s, t)


def marking_overflow(semiring: UserPathSemiring, dtype: torch.dtype) -> UserPathSemiring:
    """The same semiring, but in int64 an overflow spreads to the result, as a NaN would."""
    if dtype != torch.int64:
        return semiring
    marking = semiring.definition.marking_overflow
    return _MarkingSemiring(str(marking), "defined", semiring.no_path, semiring.empty_path, marking)


def has_overflowed(result: Tensor, semiring: PathSemiring) -> bool:
    if not isinstance(semiring, UserPathSemiring) or result.dtype != torch.int64:
        return False
    mark = semiring.definition.marking_overflow.mark
    return mark is not None and bool((result == mark).any())


def broken_law(tensors: Iterable[Tensor], semiring: UserPathSemiring, factors: int) -> str | None:
    """A counterexample among the products of that many entries, if their extremes give one."""
    if is_always_lawful(semiring.definition):
        return None
    tensors = [x for x in tensors if x.numel() > 0]
    # A CUDA graph that is being captured has no entries to look at yet.
    if not tensors or (tensors[0].is_cuda and torch.cuda.is_current_stream_capturing()):
        return None
    least, most = _joint_range(tensors).tolist()
    return fault_on(semiring.definition, least, most, factors) if least <= most else None


def check_laws(
    tensors: Iterable[Tensor], semiring: UserPathSemiring, factors: int, what: str
) -> None:
    if fault := broken_law(tensors, semiring, factors):
        raise ValueError(
            f"the laws of {semiring.definition.name!r} do not hold for the entries of {what} and "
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
