"""Works on thousands of operands in a few calls of PyTorch, and on large ones without a copy."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, reduce
from typing import Any

import torch
from torch import Tensor

FEW_OPERANDS = 16
_LARGE_OPERAND = 2**12
LARGEST_PIECE = 2**16


class Stacks(Sequence[Tensor]):
    """Operands that come in stacks, one after another. Most work never takes those apart.

    Attributes:
        is_exact: Whether their maker has seen that no sum of entries is rounded in their dtype.
    """

    def __init__(self, tensors: Sequence[Tensor], is_exact: bool = False) -> None:
        self.tensors, self.is_exact = tuple(tensors), is_exact

    def __len__(self) -> int:
        return sum(x.shape[0] for x in self.tensors)

    def __getitem__(self, position: Any) -> Any:
        is_first = type(position) is int and position == 0
        return self._first if is_first else self._members[position]

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._members)

    @cached_property
    def _first(self) -> Tensor:
        return self.tensors[0][0]

    @cached_property
    def _members(self) -> list[Tensor]:
        return [x for stack in self.tensors for x in stack.unbind()]


def holders(operands: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The operands or their stacks, for what those have in common, such as a dtype or a graph."""
    return operands.tensors if isinstance(operands, Stacks) else tuple(operands)


def held_like(operands: Sequence[Tensor], tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """The inverse of `holders`, for tensors that stand for those of these operands."""
    return Stacks(tensors) if isinstance(operands, Stacks) else list(tensors)


def stacks_of(operands: Sequence[Tensor]) -> Iterator[tuple[Sequence[int], Tensor]]:
    """Each stack comes with its members' positions. A stack of one is a view."""
    if isinstance(operands, Stacks):
        ends = itertools.accumulate(map(len, operands.tensors))
        for end, stack in zip(ends, operands.tensors, strict=True):
            yield range(end - len(stack), end), stack
        return
    groups: dict[object, list[int]] = {}
    for position, operand in enumerate(operands):
        shape = operand.shape
        # Symbolic sizes cannot be compared without specializing a trace.
        is_small = len(operands) > FEW_OPERANDS and all(type(size) is int for size in shape)
        key = shape if is_small and shape.numel() < _LARGE_OPERAND else position
        groups.setdefault(key, []).append(position)
    for members in groups.values():
        tensors = [operands[position] for position in members]
        yield members, torch.stack(tensors) if len(members) > 1 else tensors[0][None]


def mapped(function: Callable[[Tensor], Tensor], operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """The function acts on each entry."""
    if isinstance(operands, Stacks):
        return Stacks(list(map(function, operands.tensors)))
    results: dict[int, Tensor] = {}
    for members, stack in stacks_of(operands):
        results.update(zip(members, function(stack).unbind(), strict=True))
    return [results[position] for position in range(len(operands))]


def stacked_entries(shapes: Sequence[Sequence[int]]) -> int:
    """The most that stacks_of copies."""
    sizes = map(math.prod, shapes if len(shapes) > FEW_OPERANDS else ())
    return sum(size for size in sizes if size < _LARGE_OPERAND)


def _by_shape(operands: Sequence[Tensor]) -> dict[torch.Size, list[int]]:
    groups = defaultdict(list)
    for position, operand in enumerate(operands):
        groups[operand.shape].append(position)
    return groups


def allocated_like(
    operands: Sequence[Tensor], dtype: torch.dtype, allocate: Callable[..., Tensor] = torch.empty
) -> list[Tensor]:
    """Contiguous tensors, with one allocation for each shape."""
    results = list(operands)
    for shape, members in _by_shape(operands).items():
        stack = allocate((len(members), *shape), dtype=dtype, device=operands[0].device)
        for position, x in zip(members, stack.unbind(), strict=True):
            results[position] = x
    return results


def block_of(x: Tensor, labels: Sequence[int], block: dict[int, range]) -> Tensor:
    """A view with only these states of the labels that the block names."""
    for dim, label in enumerate(labels):
        if label in block:
            x = x.narrow(dim, block[label].start, len(block[label]))
    return x


def pieces(x: Tensor, most_entries: int) -> Iterator[Tensor]:
    if x.numel() <= most_entries:
        yield x
        return
    for half in x.chunk(2, x.shape.index(max(x.shape))):
        yield from pieces(half, most_entries)


def as_rows(operands: Sequence[Tensor], most_entries: int) -> Iterator[Iterable[Tensor]]:
    """Matrices with a row for each of some operands: one, or one for each piece of a large one."""
    for stack in _small_stacks(operands, most_entries):
        if len(stack) > 1:
            yield [stack.reshape(len(stack), stack.shape[1:].numel())]
        else:
            yield (x.reshape(1, x.numel()) for x in pieces(stack[0], most_entries))


def _small_stacks(operands: Sequence[Tensor], most_entries: int) -> Iterator[Tensor]:
    def at_once(shape: torch.Size) -> int:
        return max(most_entries // max(shape.numel(), 1), 1)

    if isinstance(operands, Stacks):
        yield from (part for x in operands.tensors for part in x.split(at_once(x.shape[1:])))
        return
    for shape, members in _by_shape(operands).items():
        for start in range(0, len(members), at_once(shape)):
            tensors = [operands[position] for position in members[start : start + at_once(shape)]]
            yield torch.stack(tensors) if len(tensors) > 1 else tensors[0][None]


def maxima_of_rows(
    function: Callable[[Tensor], Tensor], operands: Sequence[Tensor], most_entries: int
) -> Tensor:
    """The function's row for each operand, in any order: the maximum over a large one's pieces."""
    parts = as_rows(operands, most_entries)
    return torch.cat([reduce(torch.maximum, map(function, matrices)) for matrices in parts])


def extremes(operands: Sequence[Tensor], ignored: float) -> list[tuple[float, float]]:
    """A pair for each operand, in any order. NaN and the ignored number count as 0."""
    small, pairs = [], []
    for members, stack in stacks_of(operands):
        if len(members) > 1 or stack.numel() <= LARGEST_PIECE:
            small.append(_of_rows(stack, ignored))
            continue
        least, most = torch.stack([stack.amin(), stack.amax()]).tolist()
        if least != least or (ignored != 0 and ignored in (least, most)):
            parts = torch.cat([_of_rows(piece, ignored) for piece in pieces(stack, LARGEST_PIECE)])
            least, most = parts.amin().item(), parts.amax().item()
        pairs.append((least, most))
    return pairs + (list(map(tuple, torch.cat(small).tolist())) if small else [])


def largest_sum(operands: Sequence[Tensor], ignored: float) -> int:
    """No sum of whole entries, at most one from each operand, has a larger size."""
    least, most = zip(*extremes(operands, ignored), strict=True)
    return max(sum(int(x) for x in most if x > 0), -sum(int(x) for x in least if x < 0))


def _of_rows(stack: Tensor, ignored: float) -> Tensor:
    rows = stack.masked_fill((stack == ignored) | stack.isnan(), 0).reshape(len(stack), -1)
    return torch.stack(rows.aminmax(dim=1), 1)
