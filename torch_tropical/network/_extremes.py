"""Finds the operands' least and greatest entries, without copying a large one."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_tropical.network._budget import Budget
from torch_tropical.network._groups import pieces, stacked_entries, stacks_of

_LARGEST_PIECE = 2**16


def extremes(operands: Sequence[Tensor], ignored: float) -> list[tuple[float, float]]:
    """A pair for each operand, in any order. NaN and the ignored number count as 0."""
    small, pairs = [], []
    for members, stack in stacks_of(operands):
        if len(members) > 1 or stack.numel() <= _LARGEST_PIECE:
            small.append(_of_rows(stack, ignored))
            continue
        least, most = torch.stack([stack.amin(), stack.amax()]).tolist()
        if least != least or (ignored != 0 and ignored in (least, most)):
            parts = torch.cat([_of_rows(piece, ignored) for piece in pieces(stack, _LARGEST_PIECE)])
            least, most = parts.amin().item(), parts.amax().item()
        pairs.append((least, most))
    return pairs + (list(map(tuple, torch.cat(small).tolist())) if small else [])


def largest_sum(operands: Sequence[Tensor], ignored: float) -> int:
    """No sum of whole entries, at most one from each operand, has a larger size."""
    least, most = zip(*extremes(operands, ignored), strict=True)
    return max(sum(int(x) for x in most if x > 0), -sum(int(x) for x in least if x < 0))


def checking_bytes(budget: Budget) -> int:
    """The most that `extremes` holds. Floats need it only in max_times, and are left out."""
    if budget.task.given.is_floating_point or len(budget.network.inputs) < 3:
        return 0
    shapes = [budget.network.shape_of(labels) for labels in budget.network.inputs]
    entries = max(stacked_entries(shapes), min(budget.network.operand_entries, _LARGEST_PIECE))
    return (entries + 2 * len(shapes)) * (2 * budget.task.given.itemsize + 3)


def _of_rows(stack: Tensor, ignored: float) -> Tensor:
    rows = stack.masked_fill((stack == ignored) | stack.isnan(), 0).reshape(len(stack), -1)
    return torch.stack(rows.aminmax(dim=1), 1)
