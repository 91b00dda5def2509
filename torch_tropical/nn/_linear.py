"""The tropical counterpart of torch.nn.Linear."""

import torch
from torch import Tensor
from torch.types import Device

from torch_tropical._arguments import as_count
from torch_tropical._matmul.product import addmm, matmul
from torch_tropical._semiring.semiring import Semiring
from torch_tropical._semiring.temperature import Temperature
from torch_tropical.nn._layer import TropicalLayer


class TropicalLinear(TropicalLayer):
    """``y[..., o] = bias[o] ⊕ ⊕_i x[..., i] ⊗ weight[o, i]``.

    In ``max_plus`` that is ``max(bias[o], max_i x[..., i] + weight[o, i])``: the bias is a
    threshold, not a shift.

    Args:
        in_features: The size of the input's last dimension.
        out_features: The size of the output's last dimension.
        bias: Whether the layer has a threshold.
        semiring: Any that :func:`torch_tropical.matmul` takes.
        device: The parameters' device.
        dtype: The parameters' dtype: by default PyTorch's, or bool in ``or_and``. Integer and bool
            parameters do not require gradients.
        temperature: As in :func:`torch_tropical.matmul`. It is an attribute, which may be assigned
            to. Only a :class:`torch.nn.Parameter` is learned, and kept in the state dict.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        semiring: str | Semiring = "max_plus",
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        temperature: Temperature = None,
    ) -> None:
        shape = as_count("out_features", out_features), as_count("in_features", in_features)
        super().__init__(shape, bias, semiring, device, dtype, temperature)
        self.out_features, self.in_features = shape

    def forward(self, x: Tensor) -> Tensor:
        if self.bias is None:
            return matmul(x, self.weight.t(), self.semiring, temperature=self.temperature)
        return addmm(self.bias, x, self.weight.t(), self.semiring, temperature=self.temperature)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, {super().extra_repr()}"
