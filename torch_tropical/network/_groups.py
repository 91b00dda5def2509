"""Stacks operands of one shape, so that thousands of them take a few calls of PyTorch."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

_FEW_OPERANDS = 16
_LARGE_OPERAND = 2**12


def stacks_of(operands: Sequence[Tensor]) -> Iterator[tuple[list[int], Tensor]]:
    """Each stack comes with its members' positions. A stack of one is a view."""
    groups: dict[object, list[int]] = {}
    for position, operand in enumerate(operands):
        shape = operand.shape
        # Symbolic sizes cannot be compared without specializing a trace.
        is_small = len(operands) > _FEW_OPERANDS and all(type(size) is int for size in shape)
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
    sizes = map(math.prod, shapes if len(shapes) > _FEW_OPERANDS else ())
    return sum(size for size in sizes if size < _LARGE_OPERAND)
