"""What Python needs to know of each semiring in csrc/semiring.h."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
_INTEGERS = torch.int8, torch.int16, torch.int32, torch.int64


@dataclass(frozen=True)
class Semiring:
    add: Literal["max", "min", "logaddexp"]
    multiply: Callable[[Tensor, Tensor], Tensor]
    # The part of a term's gradient that goes to one side, from (gradient, left, right, side). None
    # stands for all of it, and spares autograd from saving the operands.
    pass_back: Callable[[Tensor, Tensor, Tensor, int], Tensor] | None = None
    dtypes: tuple[torch.dtype, ...] = _FLOATS + _INTEGERS

    @property
    def has_winner(self) -> bool:
        return self.add != "logaddexp"


def _times_other(grad: Tensor, left: Tensor, right: Tensor, side: int) -> Tensor:
    return grad * (right if side == 0 else left)


def _selecting(add: Literal["max", "min"]) -> Semiring:
    """A term is one of its entries. torch.minimum would split the gradient of a tie."""
    prefers = torch.le if add == "max" else torch.ge

    def left_sets_term(left: Tensor, right: Tensor) -> Tensor:
        return prefers(left, right) | left.isnan()

    def multiply(left: Tensor, right: Tensor) -> Tensor:
        return torch.where(left_sets_term(left, right), left, right)

    def pass_back(grad: Tensor, left: Tensor, right: Tensor, side: int) -> Tensor:
        to_left = left_sets_term(left, right)
        return torch.where(to_left if side == 0 else ~to_left, grad, 0)

    return Semiring(add, multiply, pass_back)


_SEMIRINGS = {
    "max_plus": Semiring("max", torch.add),
    "min_plus": Semiring("min", torch.add),
    "max_times": Semiring("max", torch.mul, _times_other),
    "max_min": _selecting("max"),
    "min_max": _selecting("min"),
    "or_and": Semiring("max", torch.logical_and, dtypes=(torch.bool,)),
    "log": Semiring("logaddexp", torch.add, dtypes=_FLOATS),
}


def find_semiring(name: str) -> Semiring:
    if name not in _SEMIRINGS:
        accepted = ", ".join(_SEMIRINGS)
        raise ValueError(f"semiring is '{name}', but the accepted semirings are {accepted}")
    return _SEMIRINGS[name]
