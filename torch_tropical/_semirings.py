"""What Python needs to know of each semiring: those in csrc/semiring.h, and the users' own."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Literal
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from torch_tropical._dtypes import FLOATS, INTEGERS
from torch_tropical.jit._definition import PREFIX, Definition

PathWeight = Literal["sum", "product", "bottleneck", "defined"]


@dataclass(frozen=True)
class Algebra:
    name: str
    add: Literal["max", "min", "logaddexp", "function"]
    zero: float
    one: float | None
    # How a path's edges combine. Closures and networks refuse a built-in one that is "defined".
    path_weight: PathWeight
    multiply: Callable[[Tensor, Tensor], Tensor]
    # The part of a term's gradient that goes to one side, from (gradient, left, right, side). None
    # stands for all of it, and spares autograd from saving the operands.
    pass_back: Callable[[Tensor, Tensor, Tensor, int], Tensor] | None = None
    dtypes: tuple[torch.dtype, ...] = FLOATS + INTEGERS
    definition: Definition | None = None
    adding_text: str | None = None
    adding_algebra: "Algebra | None" = None  # Keeps that one in _DEFINED for as long as this.

    @property
    def has_winner(self) -> bool:
        return self.add in ("max", "min")

    @property
    def adding(self) -> str:
        """A semiring with the same sum. If that has no winner, a term of x and 0 is x."""
        return self.adding_text or self.name


def _times_other(grad: Tensor, left: Tensor, right: Tensor, side: int) -> Tensor:
    return grad * (right if side == 0 else left)


def _selecting(name: str, add: Literal["max", "min"]) -> Algebra:
    """A term is one of its entries. torch.minimum would split the gradient of a tie."""
    prefers = torch.le if add == "max" else torch.ge

    def left_sets_term(left: Tensor, right: Tensor) -> Tensor:
        return prefers(left, right) | left.isnan()

    def multiply(left: Tensor, right: Tensor) -> Tensor:
        return torch.where(left_sets_term(left, right), left, right)

    def pass_back(grad: Tensor, left: Tensor, right: Tensor, side: int) -> Tensor:
        to_left = left_sets_term(left, right)
        return torch.where(to_left if side == 0 else ~to_left, grad, 0)

    zero = -inf if add == "max" else inf
    return Algebra(name, add, zero, -zero, "bottleneck", multiply, pass_back)


def _defined(definition: Definition) -> Algebra:
    derivatives, adding = definition.derivatives, definition.adding

    def pass_back(grad: Tensor, left: Tensor, right: Tensor, side: int) -> Tensor:
        assert derivatives is not None
        return derivatives[side](grad, left, right)

    return Algebra(
        definition.name,
        definition.addition,
        definition.zero,
        definition.one,
        "defined",
        definition.multiply,
        pass_back if derivatives else None,
        definition.dtypes,
        definition,
        str(adding),
        None if adding == definition else find_semiring(str(adding)),
    )


# A row for each struct of csrc/semiring.h, and one for log.
BUILT_IN = {
    algebra.name: algebra
    for algebra in (
        Algebra("max_plus", "max", -inf, 0, "sum", torch.add),
        Algebra("min_plus", "min", inf, 0, "sum", torch.add),
        Algebra("max_times", "max", 0, 1, "product", torch.mul, _times_other),
        _selecting("max_min", "max"),
        _selecting("min_max", "min"),
        Algebra("or_and", "max", False, True, "bottleneck", torch.logical_and, None, (torch.bool,)),
        Algebra("log", "logaddexp", -inf, 0, "sum", torch.add, None, FLOATS),
    )
}
# A plain dict, which the compiler can read. Now and then it lets go of what no Semiring holds.
_DEFINED: dict[str, Algebra] = {}
_ALIVE: WeakValueDictionary[str, Algebra] = WeakValueDictionary()
_MISSES, _MISSES_BETWEEN_SWEEPS = itertools.count(1), 256


def is_definition(text: str) -> bool:
    return isinstance(text, str) and text.startswith(PREFIX)


def find_semiring(text: str) -> Algebra:
    """By its name, or its definition."""
    if text in BUILT_IN:
        return BUILT_IN[text]
    if not is_definition(text):
        accepted = ", ".join(BUILT_IN)
        raise ValueError(f"semiring is '{text}', but the accepted semirings are {accepted}")
    algebra = _DEFINED.get(text)
    if algebra is None:
        if next(_MISSES) % _MISSES_BETWEEN_SWEEPS == 0:
            _DEFINED.clear()
            _DEFINED.update(_ALIVE.copy())
        algebra = _DEFINED[text] = _ALIVE.setdefault(text, _defined(Definition.parse(text)))
    return algebra


def adds_by_function(text: str) -> bool:
    return is_definition(text) and not find_semiring(text).has_winner
