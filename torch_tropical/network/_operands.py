"""Works on thousands of operands in a few calls of PyTorch, and on large ones without a copy."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce

import torch
from torch import Tensor

FEW_OPERANDS = 16
_LARGE_OPERAND = 2**12
LARGEST_PIECE = 2**16


def stacks_of(operands: Sequence[Tensor]) -> Iterator[tuple[list[int], Tensor]]:
    """Each stack comes with its members' positions. A stack of one is a view."""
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


def mapped(function: Callable[[Tensor], Tensor], operands: Sequence[Tensor]) -> list[Tensor]:
    """The function acts on each entry."""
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


def pieces(x: Tensor, most_entries: int) -> Iterator[Tensor]:
    if x.numel() <= most_entries:
        yield x
        return
    for half in x.chunk(2, x.shape.index(max(x.shape))):
        yield from pieces(half, most_entries)


def as_rows(operands: Sequence[Tensor], most_entries: int) -> Iterator[Iterable[Tensor]]:
    """Matrices with a row for each of some operands: one, or one for each piece of a large one."""
    for shape, members in _by_shape(operands).items():
        at_once = max(most_entries // max(shape.numel(), 1), 1)
        for start in range(0, len(members), at_once):
            tensors = [operands[position] for position in members[start : start + at_once]]
            if len(tensors) > 1:
                yield [torch.stack(tensors).reshape(len(tensors), shape.numel())]
            else:
                yield (x.reshape(1, x.numel()) for x in pieces(tensors[0], most_entries))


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
