"""Shares a contraction's slices among the ranks of a process group."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_Tensors = Sequence[Tensor]


def check_same_work(work: object, group: Any) -> None:
    digests = [None] * dist.get_world_size(group)
    dist.all_gather_object(digests, hashlib.sha256(repr(work).encode()).digest(), group)
    if len(set(digests)) > 1:
        raise RuntimeError(
            "the ranks have different plans. Give each the same network, seed and memory_limit, "
            "or let all of them load one saved plan"
        )


def share_of(slices: range, group: Any) -> range:
    """Ranks take the slices in order, so that a tie goes to the same one as in a single process."""
    rank, ranks = dist.get_rank(group), dist.get_world_size(group)
    return slices[slices.stop * rank // ranks : slices.stop * (rank + 1) // ranks]


def merge(
    results: _Tensors, buffers: _Tensors, absorb: Callable[[_Tensors, _Tensors], None], group: Any
) -> None:
    """Gives every rank the first one's results, once they have absorbed the others' in order.

    The last dimension runs over the outputs, and that of the buffers divides it.
    """
    rank, length = dist.get_rank(group), buffers[0].shape[-1]
    for start in range(0, results[0].shape[-1], length):
        own = [x[..., start : start + length] for x in results]
        for sender in range(1, dist.get_world_size(group)):
            for mine, shared in zip(own, buffers, strict=True):
                _broadcast(shared.copy_(mine), sender, group)
            if rank == 0:
                absorb(own, buffers)
    for result in results:
        _broadcast(result, 0, group)


def _broadcast(tensor: Tensor, sender: int, group: Any) -> None:
    """As bytes, because the backends lack some dtypes."""
    dist.broadcast(tensor.view(-1).view(torch.uint8), group=group, group_src=sender)
