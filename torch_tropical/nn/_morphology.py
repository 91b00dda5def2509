"""Greyscale dilation and erosion with a learned structuring element."""

import torch
from torch import Tensor
from torch.types import Device

from torch_tropical._arguments import as_count, check_dense, check_dtype, wrong_type
from torch_tropical._conv.arguments import Sizes, Window, as_sizes
from torch_tropical._conv.convolution import convolve
from torch_tropical._dtypes import FLOATS
from torch_tropical._semiring.temperature import Temperature, check_temperature, shown_temperature


class _Morphology(torch.nn.Module):
    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        temperature: Temperature = None,
    ) -> None:
        super().__init__()
        if not isinstance(dtype, torch.dtype | None):
            raise wrong_type("dtype", dtype, "a torch.dtype")
        check_dtype("the element has", dtype or torch.get_default_dtype(), "", FLOATS)
        self.channels = as_count("channels", channels, 1)
        self.kernel_size = as_sizes("kernel_size", kernel_size, 2)
        if temperature is not None:
            check_temperature(temperature)
        self.temperature = temperature
        shape = self.channels, *self.kernel_size
        self.weight = torch.nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        # Only a winning term learns. With a flat element, each entry wins at every contrast.
        self.weight.zero_()

    def _check(self, x: Tensor) -> None:
        check_dense("x", x)
        if x.dim() not in (3, 4) or x.shape[-3] != self.channels:
            raise RuntimeError(
                f"x must be an image of shape ({self.channels}, height, width) or a batch of them, "
                f"but has shape {list(x.shape)}"
            )

    def _slide(self, x: Tensor, element: Tensor, before: list[int], semiring: str) -> Tensor:
        weight = element.unsqueeze(1)
        after = [size - 1 - first for size, first in zip(self.kernel_size, before, strict=True)]
        window = Window((1, 1), (*before, *after), (1, 1))
        result: Tensor = convolve(
            x, weight, None, window, self.channels, semiring, temperature=self.temperature
        )
        return result

    def extra_repr(self) -> str:
        temperature = shown_temperature(self.temperature)
        return f"{self.channels}, kernel_size={self.kernel_size}{temperature}"


class Dilation2d(_Morphology):
    """``y[c, p] = max_q x[c, p - q] + weight[c, q]``, with q counted from the element's centre.

    The result has the size of ``x``, and pixels past the border add no term. Away from the border
    it is ``scipy.ndimage.grey_dilation``. An entry of -inf leaves a finite pixel out.

    Args:
        channels: How many the input has. Each has its own element, which starts flat.
        kernel_size: The element's height and width. Its centre is at ``kernel_size // 2``.
        device: The element's device.
        dtype: The element's dtype, a float.
        temperature: Makes the maximum soft, as in :class:`TropicalLinear` in ``log``.
    """

    def forward(self, x: Tensor) -> Tensor:
        self._check(x)
        before = [(size - 1) // 2 for size in self.kernel_size]
        semiring = "max_plus" if self.temperature is None else "log"
        return self._slide(x, self.weight.flip(1, 2), before, semiring)


class Erosion2d(_Morphology):
    """``y[c, p] = min_q x[c, p + q] - weight[c, q]``, which is ``scipy.ndimage.grey_erosion``.

    All else is as in :class:`Dilation2d`.
    """

    def forward(self, x: Tensor) -> Tensor:
        self._check(x)
        before = [size // 2 for size in self.kernel_size]
        if self.temperature is None:
            return self._slide(x, -self.weight, before, "min_plus")
        x = x.to(self.weight.dtype) if x.dtype == torch.uint8 else x
        check_dtype("x has", x.dtype, "", FLOATS)
        return -self._slide(-x, self.weight, before, "log")
