"""The tropical counterpart of torch.nn.Linear."""

from typing import Any

import torch
from torch import Tensor
from torch.types import Device

from torch_tropical._arguments import as_count, check_flag, wrong_type
from torch_tropical._matmul.product import addmm, matmul
from torch_tropical._semiring.semiring import Semiring, as_text, find_semiring
from torch_tropical._semiring.temperature import (
    Temperature,
    check_takes_temperature,
    check_temperature,
    shown_temperature,
)

# Uniform ranges of the weight and the bias, for inputs of about unit scale. Only a winning term
# learns, so they are narrow enough for every input to win now and then.
_INITIAL_RANGES = {
    "max_plus": ((-1.0, 0.0), (-1.0, 0.0)),
    "min_plus": ((0.0, 1.0), (0.0, 1.0)),
    "max_times": ((0.0, 1.0), (0.0, 0.5)),
    "max_min": ((-1.0, 1.0), (-1.0, 0.0)),
    "min_max": ((-1.0, 1.0), (0.0, 1.0)),
    "log": ((-1.0, 0.0), (-1.0, 0.0)),
    "or_and": ((0.0, 1.0), (0.0, 0.0)),
}
_RANGES_OF_OTHERS = (0.0, 1.0), (0.0, 1.0)


class TropicalLinear(torch.nn.Module):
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

    bias: torch.nn.Parameter | None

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
        super().__init__()
        check_flag("bias", bias)
        if not isinstance(dtype, torch.dtype | None):
            raise wrong_type("dtype", dtype, "a torch.dtype")
        found = find_semiring(as_text(semiring))
        accepted = found.dtypes
        if dtype is None:
            dtype = torch.bool if torch.bool in accepted else torch.get_default_dtype()
        if dtype not in accepted:
            raise ValueError(
                f"dtype is {dtype}, but the accepted dtypes in {found.name} are "
                f"{', '.join(map(str, accepted))}"
            )
        self.in_features = as_count("in_features", in_features)
        self.out_features = as_count("out_features", out_features)
        self.semiring = semiring
        if temperature is not None:
            check_takes_temperature(found.text)
            check_temperature(temperature)
        self.temperature = temperature

        def parameter(*shape: int) -> torch.nn.Parameter:
            entries = torch.empty(shape, device=device, dtype=dtype)
            return torch.nn.Parameter(entries, requires_grad=entries.is_floating_point())

        self.weight = parameter(out_features, in_features)
        self.register_parameter("bias", parameter(out_features) if bias else None)
        self.reset_parameters()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "temperature"):  # Pickles of earlier releases lack it.
            self.temperature = None

    @torch.no_grad()
    def reset_parameters(self) -> None:
        ranges = _INITIAL_RANGES.get(as_text(self.semiring), _RANGES_OF_OTHERS)
        for parameter, (low, high) in zip((self.weight, self.bias), ranges, strict=True):
            if parameter is None:
                continue
            if parameter.is_floating_point():
                parameter.uniform_(low, high)
            else:
                parameter.random_(int(low), int(high) + 1)

    def forward(self, x: Tensor) -> Tensor:
        if self.bias is None:
            return matmul(x, self.weight.t(), self.semiring, temperature=self.temperature)
        return addmm(self.bias, x, self.weight.t(), self.semiring, temperature=self.temperature)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, semiring={self.semiring!r}"
            f"{shown_temperature(self.temperature)}"
        )
