"""Viterbi decoding, beside the loop that one would write in PyTorch."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

import torch_tropical as tt
from benchmarks.check import check_equal
from benchmarks.contenders import OURS
from benchmarks.measure import Record
from benchmarks.timing import median_milliseconds

LOOP = "PyTorch loop"


@dataclass(frozen=True)
class SequenceCase:
    shape: tuple[int, int, int]  # batch, time, states
    layout: str = "shared"  # Of the transitions.
    dtype: str = "float32"
    semiring: str = "max_plus"
    data: str = "normal"

    def tensors(self, device: str) -> tuple[Tensor, Tensor]:
        torch.manual_seed(0)
        batch, time, states = self.shape
        outer = {"by batch": (batch, 1), "by batch and time": (batch, time - 1)}.get(
            self.layout, ()
        )
        emissions, transitions = (
            torch.randn(shape, dtype=getattr(torch, self.dtype), device=device)
            for shape in (self.shape, (*outer, states, states))
        )
        return emissions, transitions.mT if self.layout == "transposed" else transitions


CASES = [
    SequenceCase((64, 512, 32)),
    SequenceCase((32, 256, 1024)),
    SequenceCase((1, 10000, 2)),
    SequenceCase((65536, 16, 5)),
    SequenceCase((64, 512, 48)),
    SequenceCase((1024, 32, 128)),
    SequenceCase((1, 32, 4096)),
    SequenceCase((32, 32, 1024), "transposed"),
    SequenceCase((32, 64, 256), "by batch"),
    SequenceCase((64, 512, 32), "by batch and time"),
    SequenceCase((64, 512, 32), dtype="float64"),
]


def plain_loop(emissions: Tensor, transitions: Tensor) -> tuple[Tensor, Tensor]:
    """Three operators a step forward and one back, for the whole batch, and no wait for the GPU."""
    batch, time, states = emissions.shape
    matrices = transitions.expand(batch, time - 1, states, states).unbind(1)
    alpha, *later = emissions.unbind(1)
    predecessors = []
    for matrix, emission in zip(matrices, later, strict=True):
        best, before = (alpha[:, :, None] + matrix).max(1)
        alpha = best + emission
        predecessors.append(before)
    scores, state = alpha.max(1)
    path = [state[:, None]]
    for before in reversed(predecessors):
        path.append(before.gather(1, path[-1]))
    return scores, torch.cat(path[::-1], 1)


def measure(case: SequenceCase, device: str) -> Record:
    tensors = case.tensors(device)
    calls = {OURS: lambda: tt.viterbi(*tensors), LOOP: lambda: plain_loop(*tensors)}
    exact = plain_loop(*(x.double() for x in tensors))  # In float32 the loop drifts.
    for actual, expected in zip(calls[OURS](), exact, strict=True):
        check_equal(OURS, actual, expected.to(actual.dtype))
    return {"case": asdict(case), "milliseconds": {"paths": median_milliseconds(calls, device)}}


def viterbi(device: str) -> Iterator[Record]:
    return (measure(case, device) for case in CASES)
