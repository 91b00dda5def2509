"""A semiring, built in or a user's: its arithmetic, and its identities in each dtype."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from math import inf
from typing import Any, Literal
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from torch_tropical._arguments import wrong_type
from torch_tropical._dtypes import COMPLEX, FLOATS, INTEGERS, dtype_name, nearest
from torch_tropical._semiring.captured import Captured
from torch_tropical._semiring.definition import PREFIX, Addition, Definition


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Semiring:
    """What :func:`define_semiring` returns. It can be pickled, copied, compared and hashed.

    Only ``name`` and ``definition`` are public.
    """

    text: str  # As the operators take it: a built-in name, or a definition.
    name: str
    addition: Addition
    zero: float
    one: float | None
    # How a path's edges combine. Closures and networks refuse a built-in one that is "defined".
    path_weight: Literal["sum", "product", "bottleneck", "defined"]
    multiply: Callable[[Tensor, Tensor], Tensor]
    # The part of a term's gradient that goes to one side, from (gradient, left, right, side). None
    # stands for all of it, and spares autograd from saving the operands.
    gradient_to: Callable[[Tensor, Tensor, Tensor, int], Tensor] | None = None
    dtypes: tuple[torch.dtype, ...] = FLOATS + INTEGERS
    _parsed: Definition | None = None
    _adding: "Semiring | None" = None
    # Keeps the entry in _DEFINED alive: torch.compile can trace the lookup, but not the parsing.
    _registered: "Semiring | None" = None
    _captured: tuple[Captured, ...] = ()

    def __init__(self, definition: str) -> None:
        if not isinstance(definition, str):
            raise wrong_type("definition", definition, "a str")
        Definition.parse(definition)
        registered = find_semiring(definition)
        vars(self).update(vars(registered), _registered=registered)

    @property
    def definition(self) -> str:
        """All of it as text, which the operators in ``torch.ops.torch_tropical`` take.

        ``Semiring(definition)`` gives it back, in any later release.
        """
        for captured in self._captured:
            captured.check()
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Semiring) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return f"Semiring({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Semiring if self.is_defined else find_semiring, (self.definition,)

    # A copy runs the same functions, so it watches the same tensors.
    def __copy__(self) -> "Semiring":
        return self

    def __deepcopy__(self, _: object) -> "Semiring":
        return self

    def watching(self, captured: tuple[Captured, ...]) -> "Semiring":
        return _semiring(**vars(self) | {"_captured": captured})

    @property
    def is_defined(self) -> bool:
        """Whether it is a user's."""
        return self._parsed is not None

    @property
    def parsed(self) -> Definition:
        assert self._parsed is not None
        return self._parsed

    @property
    def adding(self) -> "Semiring":
        """A semiring with the same sum. If that has no winner, a term of x and 0 is x."""
        return self if self._adding is None else self._adding

    @property
    def has_winner(self) -> bool:
        return self.addition in ("max", "min")

    @property
    def adds_by_function(self) -> bool:
        """Whether it is a user's with no winning term. That includes "sum" and "logsumexp"."""
        return self.is_defined and not self.has_winner

    @property
    def shares_gradient(self) -> bool:
        """Whether all terms of an output get a part. See shared_gradient.py."""
        return self.addition in ("sum", "logsumexp")

    def differentiated(self, side: int) -> str:
        """The semiring whose weights are the derivatives of this one's, in a (0) or in b (1)."""
        return str(self.parsed.differentiated(side)) if self.is_defined else self.text

    @property
    def minimizes(self) -> bool:
        return self.addition == "min"

    @property
    def zero_is_no_path(self) -> bool:
        return math.isinf(self.zero) if self.is_defined else self.path_weight != "product"

    def zero_in(self, dtype: torch.dtype) -> float:
        return nearest(self.zero, dtype)

    def one_in(self, dtype: torch.dtype) -> float:
        assert self.one is not None
        return nearest(self.one, dtype)

    def best_in(self, dtype: torch.dtype) -> float:
        """The infinity that beats every weight."""
        return nearest(-inf if self.minimizes else inf, dtype)

    def empty_sum_in(self, dtype: torch.dtype) -> float:
        """Adding it changes nothing, not even a negative product."""
        if self.adds_by_function or dtype == torch.bool:
            return self.zero_in(dtype)
        return nearest(inf if self.minimizes else -inf, dtype)

    def is_identity(self, x: Tensor) -> Tensor:
        return (x == self.zero_in(x.dtype)) | (x == self.one_in(x.dtype))

    def add(self, s: Tensor, t: Tensor) -> Tensor:
        """For a user's semiring."""
        return self.parsed.sum(s.dtype)(s, t)

    def converted(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """A contiguous copy. Each integer dtype has its own number for the zero."""
        copy = x.to(dtype, memory_format=torch.contiguous_format, copy=True)
        if self.zero_in(x.dtype) != self.zero_in(dtype):
            copy.masked_fill_(x == self.zero_in(x.dtype), self.zero_in(dtype))
        return copy

    def check_fit(self, weights: Tensor, dtype: torch.dtype, subject: str) -> None:
        """Refuses a weight that a narrower integer dtype cannot hold. `subject` precedes it."""
        limits = torch.iinfo(dtype)
        # Where the zero stands only for "no edge", a weight that equals it would be misread.
        is_reserved = (
            self.parsed.with_zero == self.zero if self.is_defined else self.path_weight == "sum"
        )
        reserved = self.zero_in(dtype) if is_reserved else None
        for weight in torch.stack(weights.aminmax()).tolist():
            if weight == reserved or not limits.min <= weight <= limits.max:
                raise OverflowError(
                    f"{subject} {int(weight)}, which does not fit in {dtype_name(dtype)}. "
                    "Use a wider dtype"
                )


Semiring.__module__ = "torch_tropical"  # Pickles store it.
torch.serialization.add_safe_globals([Semiring])


def _semiring(*values: Any, **named: Any) -> Semiring:
    """Builds one from its fields, since the public constructor takes a definition."""
    semiring = object.__new__(Semiring)
    vars(semiring).update(zip((x.name for x in fields(Semiring)), values, strict=False), **named)
    return semiring


def _built_in(name: str, *values: Any) -> Semiring:
    return _semiring(name, name, *values)


def _times_other(grad: Tensor, left: Tensor, right: Tensor, side: int) -> Tensor:
    return grad * (right if side == 0 else left)


def _selecting(name: str, add: Literal["max", "min"]) -> Semiring:
    """A term is one of its entries. torch.minimum would split the gradient of a tie."""
    prefers = torch.le if add == "max" else torch.ge

    def left_sets_term(left: Tensor, right: Tensor) -> Tensor:
        return prefers(left, right) | left.isnan()

    def multiply(left: Tensor, right: Tensor) -> Tensor:
        return torch.where(left_sets_term(left, right), left, right)

    def gradient_to(grad: Tensor, left: Tensor, right: Tensor, side: int) -> Tensor:
        to_left = left_sets_term(left, right)
        return torch.where(to_left if side == 0 else ~to_left, grad, 0)

    zero = -inf if add == "max" else inf
    return _built_in(name, add, zero, -zero, "bottleneck", multiply, gradient_to)


def _defined(text: str) -> Semiring:
    parsed = Definition.parse(text)
    derivatives = parsed.derivatives

    def gradient_to(grad: Tensor, left: Tensor, right: Tensor, side: int) -> Tensor:
        assert derivatives is not None
        return derivatives[side](grad, left, right)

    if parsed.add == "logsumexp":
        adding: Semiring | None = LOG
    else:
        adding = None if parsed.adding == parsed else find_semiring(str(parsed.adding))
    return _semiring(
        *(text, parsed.name, parsed.addition, parsed.zero, parsed.one, "defined", parsed.multiply),
        gradient_to=gradient_to if derivatives else None,
        dtypes=parsed.dtypes,
        _parsed=parsed,
        _adding=adding,
    )


# A row for each struct of csrc/core/semiring.h, and one for log.
BUILT_IN = {
    semiring.name: semiring
    for semiring in (
        _built_in("max_plus", "max", -inf, 0, "sum", torch.add),
        _built_in("min_plus", "min", inf, 0, "sum", torch.add),
        _built_in("max_times", "max", 0, 1, "product", torch.mul, _times_other),
        _selecting("max_min", "max"),
        _selecting("min_max", "min"),
        _built_in(
            "or_and", "max", False, True, "bottleneck", torch.logical_and, None, (torch.bool,)
        ),
        _built_in("log", "logsumexp", -inf, 0, "sum", torch.add, None, FLOATS),
    )
}
MAX_PLUS, LOG = BUILT_IN["max_plus"], BUILT_IN["log"]
# Only networks have it. Its product is torch.matmul.
SUM_TIMES = _built_in("sum_times", "sum", 0, 1, "product", torch.mul, None, FLOATS + COMPLEX)
_WITH_CLOSURE = [x.name for x in BUILT_IN.values() if x.has_winner and x.path_weight != "defined"]
# A plain dict, which torch.compile can read. Periodic sweeps drop what no Semiring refers to.
_DEFINED: dict[str, Semiring] = {}
_ALIVE: WeakValueDictionary[str, Semiring] = WeakValueDictionary()
_MISSES, _MISSES_BETWEEN_SWEEPS = itertools.count(1), 256


def is_definition(text: str) -> bool:
    return isinstance(text, str) and text.startswith(PREFIX)


def find_semiring(text: str) -> Semiring:
    """By its name, or its definition."""
    if text in BUILT_IN:
        return BUILT_IN[text]
    if not is_definition(text):
        accepted = ", ".join(BUILT_IN)
        raise ValueError(f"semiring is '{text}', but the accepted semirings are {accepted}")
    semiring = _DEFINED.get(text)
    if semiring is None:
        if next(_MISSES) % _MISSES_BETWEEN_SWEEPS == 0:
            _DEFINED.clear()
            _DEFINED.update(_ALIVE.copy())
        semiring = _DEFINED[text] = _ALIVE.setdefault(text, _defined(text))
    return semiring


def adds_by_function(text: str) -> bool:
    return text not in BUILT_IN and is_definition(text) and find_semiring(text).adds_by_function


def shares_gradient(text: str) -> bool:
    return (text in BUILT_IN or is_definition(text)) and find_semiring(text).shares_gradient


def find_path_semiring(text: str) -> Semiring:
    """One in which paths have weights, as networks and closures need."""
    if is_definition(text):
        if (semiring := find_semiring(text)).one is None:
            raise ValueError(
                f"the semiring {semiring.name!r} was defined without one=, but networks and "
                "closure need it. It declares that multiply is associative and commutative, has "
                "that identity and distributes over add"
            )
        return semiring
    if text not in _WITH_CLOSURE:
        raise ValueError(
            f"semiring is {text!r}, but the semirings with a closure are {', '.join(_WITH_CLOSURE)}"
        )
    return BUILT_IN[text]


def find_network_semiring(text: str) -> Semiring:
    if text in (LOG.text, SUM_TIMES.text):
        return LOG if text == LOG.text else SUM_TIMES
    if text not in BUILT_IN and not is_definition(text):
        accepted = ", ".join([*BUILT_IN, SUM_TIMES.text])
        raise ValueError(f"semiring is '{text}', but the accepted semirings are {accepted}")
    return find_semiring(text)


def as_text(semiring: str | Semiring) -> str:
    """A user's argument, as the operators take it."""
    if isinstance(semiring, str):
        return semiring
    if not isinstance(semiring, Semiring):
        raise wrong_type("semiring", semiring, "a name such as 'max_plus', or from define_semiring")
    return semiring.definition
