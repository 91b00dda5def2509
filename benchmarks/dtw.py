"""Dynamic time warping, beside librosa, tslearn and the loop that one would write in PyTorch."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn.functional import pad

import torch_tropical as tt
from benchmarks.contenders import OURS
from benchmarks.measure import Record
from benchmarks.memory import scratch_bytes
from benchmarks.timing import Call, median_milliseconds
from tests.support.warping import assert_warps_right, make_cost, with_gradient

LOOP = "PyTorch loop"
MOST_DIAGONALS_OF_LOOP = 600
MOST_CHECKED_CELLS = 2**23


@dataclass(frozen=True)
class WarpingCase:
    shape: tuple[int, int, int]  # batch, rows, columns
    temperature: float
    band: int | None = None
    dtype: str = "float32"

    def described(self) -> dict[str, object]:
        semiring = "log" if self.temperature else "min_plus"
        layout = "whole" if self.band is None else f"band of {self.band}"
        return {**asdict(self), "semiring": semiring, "data": "uniform", "layout": layout}


# Each second pair of series is ten times as long as the first.
SIZES = {
    "cuda": [
        ((512, 256, 256), None, "float32"),
        ((512, 2560, 256), None, "float32"),
        ((1, 1000, 1000), None, "float32"),
        ((1, 10000, 10000), None, "float32"),
        ((512, 256, 256), 16, "float32"),
        ((512, 256, 256), None, "float64"),
        ((65536, 16, 16), None, "float32"),
    ],
    "cpu": [
        ((1, 200, 200), None, "float64"),
        ((1, 2000, 2000), None, "float64"),
        ((1, 200, 200), None, "float32"),
        ((1, 2000, 2000), None, "float32"),
        ((1, 2000, 2000), 50, "float32"),
    ],
}


def plain_loop(cost: Tensor, temperature: float) -> Tensor:
    """Takes one antidiagonal at a time, for the whole batch. Each is padded to all the rows."""
    batch, rows, _ = cost.shape
    far = math.sqrt(torch.finfo(cost.dtype).max)  # With inf the gradients would be NaN.
    skewed = pad(cost, (0, rows), value=far).flatten(1)[:, :-rows].view(batch, rows, -1)
    first, *others = skewed.unbind(2)
    earlier, last = torch.full_like(first, far), first
    for diagonal in others:
        shifted = pad(last[:, :-1], (1, 0), value=far)
        before = torch.stack([earlier, shifted, last])
        if temperature:
            least = -temperature * (before / -temperature).logsumexp(0)
        else:
            least = before.min(0).values
        earlier, last = shifted, least + diagonal
    return last[:, -1]


def peers(case: WarpingCase, cost: Tensor) -> dict[str, tuple[Call, Call]]:
    """Each gives the first pair's distance, alone and with its gradient or path."""
    if case.band is not None:
        return {}
    if cost.is_cuda:
        if sum(cost.shape[1:]) > MOST_DIAGONALS_OF_LOOP:
            return {}
        leaf = cost.detach().requires_grad_()
        return {
            LOOP: (
                lambda: plain_loop(cost, case.temperature)[0],
                lambda: torch.autograd.grad(plain_loop(leaf, case.temperature).sum(), leaf),
            )
        }
    matrix = cost[0].numpy()
    if case.temperature == 0 and find_spec("librosa"):
        from librosa.sequence import dtw as warp

        return {
            "librosa": (lambda: warp(C=matrix, backtrack=False)[-1, -1], lambda: warp(C=matrix))
        }
    if case.temperature > 0 and find_spec("tslearn"):
        from tslearn.metrics import SoftDTW

        def both() -> object:
            soft = SoftDTW(matrix, case.temperature)
            return soft.compute(), soft.grad()

        return {"tslearn": (lambda: SoftDTW(matrix, case.temperature).compute(), both)}
    return {}


def check(cost: Tensor, options: dict[str, object]) -> None:
    """The textbook takes the first pair, or a corner of it. The CPU checks all of a GPU's pairs."""
    side = math.isqrt(MOST_CHECKED_CELLS)
    assert_warps_right(cost[:1, :side, :side], **options)
    if cost.is_cuda:
        assert_warps_right(cost, with_gradient(cost.cpu(), **options), **options)


def measure(case: WarpingCase, device: str) -> Record:
    cost = make_cost(case.shape, dtype=getattr(torch, case.dtype)).to(device)
    options = {"temperature": case.temperature, "band": case.band}
    check(cost, options)
    calls = {OURS: (lambda: tt.dtw(cost, **options), lambda: with_gradient(cost, **options))}
    for name, (values, gradient) in peers(case, cost).items():
        if not math.isclose(values(), tt.dtw(cost, **options)[0], rel_tol=1e-4):
            raise AssertionError(f"{name} and {OURS} disagree")
        gradient()  # The first call may compile it.
        calls[name] = values, gradient

    record: Record = {"case": case.described(), "milliseconds": {}, "bytes": {}}
    for position, mode in enumerate(["values", "gradient"]):
        own = {name: pair[position] for name, pair in calls.items()}
        record["milliseconds"][mode] = median_milliseconds(own, device)
        record["bytes"][mode] = {
            "scratch": scratch_bytes(own[OURS], device),
            "operands and outputs": (1 + position) * cost.nbytes,
        }
    return record


def dtw(device: str) -> Iterator[Record]:
    """On the CPU each case is one pair, which all contenders take on one thread."""
    for shape, band, dtype in SIZES[device]:
        for temperature in 0, 1:
            yield measure(WarpingCase(shape, temperature, band, dtype), device)
