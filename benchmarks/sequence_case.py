"""What the benchmarks of sequences share."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from benchmarks.contenders import OURS
from benchmarks.measure import Record
from benchmarks.memory import scratch_bytes
from benchmarks.timing import Call, median_milliseconds

LOOP = "PyTorch loop"


@dataclass(frozen=True)
class SequenceCase:
    shape: tuple[int, int, int]  # batch, time, and states or tokens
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

    def timed(self, modes: Mapping[str, Mapping[str, Call]], device: str) -> Record:
        """Scratch memory is set against one score for each entry of the shape."""
        size = torch.Size(self.shape).numel() * getattr(torch, self.dtype).itemsize
        return {
            "case": asdict(self),
            "milliseconds": {mode: median_milliseconds(x, device) for mode, x in modes.items()},
            "bytes": {
                mode: {"scratch": scratch_bytes(calls[OURS], device), "operands and outputs": size}
                for mode, calls in modes.items()
            },
        }


def check_all_agree(calls: Mapping[str, Call], tolerance: float) -> None:
    """Each gives a tensor, or a tuple of them."""
    ours = calls[OURS]()
    for name, call in calls.items():
        torch.testing.assert_close(
            ours,
            call(),
            rtol=tolerance,
            atol=tolerance,
            check_dtype=False,
            msg=lambda details, name=name: f"{OURS} and {name} disagree: {details}",
        )


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """As the peers on the CPU have."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
