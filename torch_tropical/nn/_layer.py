"""What the layers with a weight and a threshold share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.types import Device

from torch_tropical._arguments import check_flag, wrong_type
from torch_tropical._semiring.semiring import Semiring, as_text, find_semiring
from torch_tropical._semiring.temperature import (
    Temperature,
    check_takes_temperature,
    check_temperature,
    shown_temperature,
)

Ranges = tuple[tuple[float, float], tuple[float, float]]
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


class TropicalLayer(torch.nn.Module):
    """The weight's first dimension is that of the outputs, which the bias has too."""

    bias: torch.nn.Parameter | None

    def __init__(
        self,
        shape: Sequence[int],
        bias: bool,
        semiring: str | Semiring,
        device: Device,
        dtype: torch.dtype | None,
        temperature: Temperature,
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
        self.semiring = semiring
        if temperature is not None:
            check_takes_temperature(found.text)
            check_temperature(temperature)
        self.temperature = temperature

        def parameter(*sizes: int) -> torch.nn.Parameter:
            entries = torch.empty(sizes, device=device, dtype=dtype)
            return torch.nn.Parameter(entries, requires_grad=entries.is_floating_point())

        self.weight = parameter(*shape)
        self.register_parameter("bias", parameter(shape[0]) if bias else None)
        self.reset_parameters()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "temperature"):  # Pickles of earlier releases lack it.
            self.temperature = None

    def _initial_ranges(self) -> Ranges:
        return _INITIAL_RANGES.get(as_text(self.semiring), _RANGES_OF_OTHERS)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        ranges = self._initial_ranges()
        for parameter, (low, high) in zip((self.weight, self.bias), ranges, strict=True):
            if parameter is None:
                continue
            if parameter.is_floating_point():
                parameter.uniform_(low, high)
            else:
                parameter.random_(int(low), int(high) + 1)

    def extra_repr(self) -> str:
        temperature = shown_temperature(self.temperature)
        return f"bias={self.bias is not None}, semiring={self.semiring!r}{temperature}"
