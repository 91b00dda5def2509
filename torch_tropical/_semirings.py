"""What Python needs to know of each semiring in csrc/semiring.h."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Semiring:
    multiply: Callable[[Tensor, Tensor], Tensor]
    # A term's derivative by one entry, given the other. None stands for 1, and spares autograd
    # from saving the operands.
    derivative: Callable[[Tensor], Tensor] | None = None


_SEMIRINGS = {
    "max_plus": Semiring(torch.add),
    "min_plus": Semiring(torch.add),
    "max_times": Semiring(torch.mul, derivative=lambda other: other),
}


def find_semiring(name: str) -> Semiring:
    if name not in _SEMIRINGS:
        accepted = ", ".join(_SEMIRINGS)
        raise ValueError(f"semiring is '{name}', but the accepted semirings are {accepted}")
    return _SEMIRINGS[name]
