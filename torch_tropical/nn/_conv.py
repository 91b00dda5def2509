"""The tropical counterparts of torch.nn.Conv1d, Conv2d and Conv3d."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import ClassVar

import torch
from torch import Tensor
from torch.types import Device

from torch_tropical._arguments import as_count
from torch_tropical._conv.arguments import Sizes, as_sizes, as_window
from torch_tropical._conv.convolution import conv1d, conv2d, conv3d
from torch_tropical._semiring.semiring import Semiring, as_text
from torch_tropical._semiring.temperature import Temperature
from torch_tropical.nn._layer import Ranges, TropicalLayer

_FUNCTIONS: dict[int, Callable[..., Tensor]] = {1: conv1d, 2: conv2d, 3: conv3d}


class _TropicalConv(TropicalLayer):
    _DIMS: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        semiring: str | Semiring = "max_plus",
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        temperature: Temperature = None,
    ) -> None:
        inputs = as_count("in_channels", in_channels)
        outputs = as_count("out_channels", out_channels)
        groups = as_count("groups", groups, 1)
        if inputs % groups or outputs % groups:
            raise ValueError(
                f"groups is {groups}, but must divide in_channels={inputs} and "
                f"out_channels={outputs}"
            )
        taps = as_sizes("kernel_size", kernel_size, self._DIMS)
        window = as_window(taps, stride, padding, dilation)
        super().__init__(
            (outputs, inputs // groups, *taps), bias, semiring, device, dtype, temperature
        )
        self.in_channels, self.out_channels, self.groups = inputs, outputs, groups
        self.kernel_size, self.stride, self.dilation = taps, window.stride, window.dilation
        self.padding = padding if isinstance(padding, str) else window.padding[: self._DIMS]

    def _initial_ranges(self) -> Ranges:
        """A filter has many terms, of which a wide range would let only a few ever win."""
        terms = math.prod(self.weight.shape[1:])
        peak = NormalDist().inv_cdf(1 - 1 / (terms + 2))  # About the largest input of a window.
        of_weight, of_bias = super()._initial_ranges()
        narrowed = {
            "max_times": (0.75, 1.0),
            "max_min": (peak - 0.25, peak + 0.25),
            "min_max": (-peak - 0.25, -peak + 0.25),
        }
        return narrowed.get(as_text(self.semiring), of_weight), of_bias

    def forward(self, x: Tensor) -> Tensor:
        window = self.stride, self.padding, self.dilation, self.groups
        return _FUNCTIONS[self._DIMS](
            x, self.weight, self.bias, *window, self.semiring, temperature=self.temperature
        )

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding!r}, dilation={self.dilation}, "
            f"groups={self.groups}, {super().extra_repr()}"
        )


class TropicalConv1d(_TropicalConv):
    """Like :class:`TropicalConv2d`, for :func:`torch_tropical.conv1d`."""

    _DIMS = 1


class TropicalConv2d(_TropicalConv):
    """:func:`torch_tropical.conv2d` with a learned weight and bias.

    The sizes and ``groups`` are as in :class:`torch.nn.Conv2d`. The other arguments are as in
    :class:`TropicalLinear`: the bias is a threshold. Every weight starts with a chance to win.
    """

    _DIMS = 2


class TropicalConv3d(_TropicalConv):
    """Like :class:`TropicalConv2d`, for :func:`torch_tropical.conv3d`."""

    _DIMS = 3
