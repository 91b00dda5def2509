"""Shares a contraction's slices among the ranks of a process group."""

import hashlib
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from torch_tropical._path_semirings import PathSemiring
from torch_tropical.network._results import Results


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


def merge(best: Results, buffer: Results, semiring: PathSemiring, group: Any) -> None:
    """Leaves the best of all ranks in `best`, and needs no more memory than the buffer."""
    rank, best, buffer = dist.get_rank(group), best.flattened(), buffer.flattened()
    length = len(buffer.value)  # A slice's outputs divide the whole.
    for start in range(0, len(best.value), length):
        own = best.at(slice(start, start + length))
        for sender in range(1, dist.get_world_size(group)):
            for mine, shared in zip(own, buffer, strict=True):
                if shared is not None and mine is not None:
                    _broadcast(shared.copy_(mine), sender, group)
            if rank == 0:
                own.improve(buffer, semiring)
    for result in best:
        if result is not None:
            _broadcast(result, 0, group)


def _broadcast(tensor: Tensor, sender: int, group: Any) -> None:
    """As bytes, because the backends lack some dtypes."""
    dist.broadcast(tensor.view(-1).view(torch.uint8), group=group, group_src=sender)
