"""Convolutions to test: their sizes, their operands and their tables of terms."""

from typing import NamedTuple
from unittest import mock

import torch
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.operands import entries
from tests.support.structured import window_table
from torch_tropical._conv import weights

FUNCTIONS = {1: tt.conv1d, 2: tt.conv2d, 3: tt.conv3d}
LAYOUTS = {
    "contiguous": lambda x: x,
    "channels_last": lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1),
    "reversed": lambda x: (
        x.permute(order := list(range(x.dim()))[::-1]).contiguous().permute(order)
    ),
    "spaced": lambda x: torch.stack([x, x], -1)[..., 1],
}


class Case(NamedTuple):
    x_shape: tuple
    weight_shape: tuple
    stride: int | tuple = 1
    padding: int | tuple | str = 0
    dilation: int | tuple = 1
    has_bias: bool = False
    layouts: tuple = ("contiguous", "contiguous")
    groups: int | None = None

    @property
    def dims(self):
        return len(self.x_shape) - 2

    @property
    def arguments(self):
        groups = self.groups or self.x_shape[1] // self.weight_shape[1]
        return self.stride, self.padding, self.dilation, groups

    def table(self):
        stride, padding, dilation = (
            x if isinstance(x, tuple) else (x,) * self.dims for x in self.arguments[:3]
        )
        spans = [(n - 1) * step for n, step in zip(self.weight_shape[2:], dilation, strict=True)]
        pairs = [
            (span // 2, span - span // 2) if x == "same" else (x, x)
            for x, span in zip(padding, spans, strict=True)
        ]
        return window_table(*self[:2], stride, pairs, dilation, self.arguments[3])

    def operands(self, kind, semiring, dtype, device, seed=0):
        """The bias has the shape in which it broadcasts to the outputs."""
        torch.manual_seed(seed)
        x, weight = (
            LAYOUTS[layout](entries(shape, -1, kind, semiring, dtype).to(device))
            for shape, layout in zip(self[:2], self.layouts, strict=True)
        )
        bias = entries((len(weight), *[1] * self.dims), 0, kind, semiring, dtype).to(device)
        return x, weight, bias if self.has_bias else None

    def function(self, semiring, _device=None, **options):
        def convolve(x, weight, bias=None, return_indices=False):
            bias = None if bias is None else bias.flatten()
            return FUNCTIONS[self.dims](
                x, weight, bias, *self.arguments, semiring, return_indices=return_indices, **options
            )

        return convolve


def tap_by_tap():
    """A context in which even small sums of weights go through the dense product."""
    anything = {"cpu": 1, "cuda": 1}
    return mock.patch.multiple(weights, LEAST_CHANNELS=1, LEAST_TERMS_OF_TAP=anything)


@st.composite
def cases(draw):
    dims = draw(st.sampled_from([1, 2, 2, 3]))
    longest = {1: [150], 2: [9, 70], 3: [4, 5, 20]}[dims]
    steps = st.sampled_from([1, 1, 1, 2, 3])
    taps = [draw(st.integers(1, min(most, 11 - 2 * dims))) for most in longest]
    stride, dilation = (tuple(draw(steps) for _ in taps) for _ in range(2))
    padding = tuple(draw(st.sampled_from([0, 0, 1, 2, 5])) for _ in taps)
    least = [
        max((n - 1) * d + 1 - 2 * p, 1) for n, d, p in zip(taps, dilation, padding, strict=True)
    ]
    sizes = [draw(st.integers(x, max(x, most))) for x, most in zip(least, longest, strict=True)]
    if draw(st.integers(0, 4)) == 4:
        stride, padding = 1, "same"
    groups, channels = draw(st.integers(1, 3)), draw(st.integers(1, 3))
    filters = draw(st.sampled_from([1, 1, 2, 4, 9]))
    return Case(
        (draw(st.integers(1, 3)), groups * channels, *sizes),
        (groups * filters, channels, *taps),
        stride,
        padding,
        dilation,
        draw(st.booleans()),
        tuple(draw(st.sampled_from(["contiguous", *LAYOUTS])) for _ in range(2)),
    )
