"""Convolutions beside unfolding, torch.compile, kornia and the ordinary convolution."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn import functional

import torch_tropical as tt
from benchmarks.contenders import COMPILED, OURS
from benchmarks.measure import Record
from benchmarks.structured import ORDINARY, Product, timed

UNFOLD = "unfold"


@dataclass(frozen=True)
class WindowCase:
    shape: tuple[int, int, int, int]
    taps: int
    filters: int | None = None  # None is depthwise.
    stride: int = 1
    semiring: str = "max_plus"
    dtype: str = "float32"
    channels_last: bool = False
    has_peers: bool = False

    @property
    def arguments(self) -> dict[str, int]:
        groups = 1 if self.filters else self.shape[1]
        return {"stride": self.stride, "padding": self.taps // 2, "groups": groups}

    def described(self) -> dict[str, object]:
        filters = f"{self.filters} filters" if self.filters else "depthwise"
        layout = f"{filters} {self.taps} x {self.taps}"
        layout += (
            f", stride {self.stride}" * (self.stride > 1) + ", channels last" * self.channels_last
        )
        names = {"semiring": self.semiring, "dtype": self.dtype, "data": "normal", "layout": layout}
        return {"shape": self.shape, **names}

    def operands(self, device: str) -> tuple[Tensor, Tensor]:
        torch.manual_seed(0)
        channels = (self.filters, self.shape[1]) if self.filters else (self.shape[1], 1)
        x, weight = (
            torch.randn(shape, device=device, dtype=getattr(torch, self.dtype))
            for shape in (self.shape, (*channels, self.taps, self.taps))
        )
        return x.to(memory_format=torch.channels_last) if self.channels_last else x, weight


def _variants(
    depthwise: tuple[int, int, int, int], full: tuple[int, int, int, int]
) -> list[WindowCase]:
    options = {"stride": 2}, {"channels_last": True}, {"semiring": "max_min"}, {"semiring": "log"}
    return [
        WindowCase(*sizes, **own)
        for sizes in [(depthwise, 7), (full, 3, 64)]
        for own in (*options, {"dtype": "bfloat16"}, {"dtype": "float64"})
    ]


CASES = {
    "cuda": [
        WindowCase((16, 32, 128, 128), 3, has_peers=True),
        WindowCase((16, 32, 128, 128), 7, has_peers=True),
        WindowCase((1, 3, 1024, 1024), 31, has_peers=True),
        WindowCase((32, 64, 56, 56), 3, 64, has_peers=True),
        WindowCase((1, 3, 1024, 1024), 99),
        WindowCase((160, 32, 128, 128), 7),
        *_variants((16, 32, 128, 128), (32, 64, 56, 56)),
    ],
    "cpu": [
        WindowCase((4, 8, 128, 128), 3, has_peers=True),
        WindowCase((4, 8, 128, 128), 7, has_peers=True),
        WindowCase((1, 3, 256, 256), 31, has_peers=True),
        WindowCase((1, 64, 56, 56), 3, 64, has_peers=True),
        WindowCase((1, 3, 1024, 1024), 99),
        WindowCase((40, 8, 128, 128), 7),
        *_variants((4, 8, 128, 128), (1, 64, 56, 56)),
    ],
}


def _windows(case: WindowCase, x: Tensor) -> Tensor:
    padded = functional.pad(x, [case.taps // 2] * 4, value=-math.inf)
    return padded.unfold(2, case.taps, case.stride).unfold(3, case.taps, case.stride)


def broadcast(case: WindowCase, x: Tensor, weight: Tensor) -> Tensor:
    """The expression that one would hand to torch.compile."""
    windows = _windows(case, x)
    if case.filters:
        return (windows[:, None] + weight[:, :, None, None]).amax((2, -2, -1))
    multiply = torch.minimum if case.semiring == "max_min" else torch.add
    terms = multiply(windows, weight[:, None])
    return terms.logsumexp((-2, -1)) if case.semiring == "log" else terms.amax((-2, -1))


def unfolded(case: WindowCase, x: Tensor, weight: Tensor) -> Tensor:
    """A full convolution's terms would not fit in memory, so it goes through the dense product."""
    if case.filters is None:
        return broadcast(case, x, weight)
    windows = _windows(case, x)
    columns = windows.permute(0, 1, 4, 5, 2, 3).flatten(1, 3).flatten(2)
    return tt.matmul(weight.flatten(1), columns, case.semiring).unflatten(2, windows.shape[2:4])


def kornia_dilation(case: WindowCase) -> Callable[[Tensor, Tensor], Tensor]:
    """It takes one element for all channels, and flips it."""
    from kornia.morphology import dilation

    def dilate(x: Tensor, weight: Tensor) -> Tensor:
        return dilation(x, x.new_ones(case.taps, case.taps), weight[0, 0].flip(0, 1))

    return dilate


def measure(case: WindowCase, device: str) -> Record:
    x, weight = case.operands(device)
    products: dict[str, Product] = {
        OURS: lambda x, weight: tt.conv2d(x, weight, **case.arguments, semiring=case.semiring)
    }
    result = products[OURS](x, weight)
    # Whole windows in the last image's corner, so that the reference fits in memory.
    side = min(case.taps + 30, x.shape[-1])
    expected = unfolded(case, x[-1:, :, :side, :side], weight)
    whole = (side - case.taps // 2) // case.stride
    torch.testing.assert_close(result[-1:, :, :whole, :whole], expected[..., :whole, :whole])
    if case.has_peers:
        compiled = torch.compile(broadcast, dynamic=False)
        products[UNFOLD] = lambda *operands: unfolded(case, *operands)
        products[COMPILED] = lambda *operands: compiled(case, *operands)
        for name in UNFOLD, COMPILED:
            torch.testing.assert_close(result, products[name](x, weight))
        if case.filters is None and find_spec("kornia"):
            products["kornia"] = kornia_dilation(case)
            torch.testing.assert_close(result[:, 0], products["kornia"](x, weight)[:, 0])
        products[ORDINARY] = lambda *operands: functional.conv2d(*operands, **case.arguments)
    # The backward pass of the broadcast expression would store all terms of a full convolution.
    lacking = [COMPILED] if case.filters else []
    return {"case": case.described(), **timed(products, (x, weight), lacking, replays=x.is_cuda)}


def convolutions(device: str) -> Iterator[Record]:
    # In TF32, cuDNN would round the operands.
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        for case in CASES[device]:
            yield measure(case, device)
