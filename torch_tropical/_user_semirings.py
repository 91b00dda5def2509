"""The public face of the semirings that users define."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from torch_tropical._arguments import wrong_type
from torch_tropical._semirings import Algebra, find_semiring
from torch_tropical._untraced import untraced
from torch_tropical.jit._captured import Captured, Captures
from torch_tropical.jit._definition import Definition
from torch_tropical.jit._laws import checked
from torch_tropical.jit._tracing import trace

_Function = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True, init=False, repr=False)
class Semiring:
    """What :func:`define_semiring` returns. It can be pickled, copied, compared and hashed."""

    _text: str
    # The compiler can look it up while it is held, but cannot trace the parsing.
    _algebra: Algebra = field(compare=False)
    _captured: tuple[Captured, ...] = field(default=(), compare=False)

    def __init__(self, definition: str) -> None:
        if not isinstance(definition, str):
            raise wrong_type("definition", definition, "a str")
        Definition.parse(definition)
        object.__setattr__(self, "_text", definition)
        object.__setattr__(self, "_algebra", find_semiring(definition))

    @property
    def definition(self) -> str:
        """All of it as text, which the operators in ``torch.ops.torch_tropical`` take.

        ``Semiring(definition)`` gives it back, in any later release.
        """
        for captured in self._captured:
            captured.check()
        return self._text

    @property
    def name(self) -> str:
        return self._algebra.name

    def __repr__(self) -> str:
        return f"Semiring({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Semiring, (self.definition,)

    # A copy runs the same functions, so it watches the same tensors.
    def __copy__(self) -> "Semiring":
        return self

    def __deepcopy__(self, _: object) -> "Semiring":
        return self


Semiring.__module__ = "torch_tropical"  # Pickles store it.
torch.serialization.add_safe_globals([Semiring])


def as_text(semiring: str | Semiring) -> str:
    """As the operators take it."""
    if isinstance(semiring, str):
        return semiring
    if not isinstance(semiring, Semiring):
        raise wrong_type("semiring", semiring, "a name such as 'max_plus', or from define_semiring")
    return semiring.definition


@untraced
def define_semiring(
    name: str,
    add: Literal["max", "min"] | _Function,
    multiply: _Function,
    zero: float,
    one: float | None = None,
) -> Semiring:
    """A semiring of your own, which runs on the built-in kernels. Each is compiled on first use.

    The functions are traced once, here. They work entry by entry, and may use arithmetic,
    comparisons, ``where``, ``minimum``, ``maximum``, ``clamp``, ``abs``, ``exp``, ``log``,
    ``sqrt``, powers and, for integers, bit operations. If they read a tensor or a NumPy array
    and that is edited later, using the semiring is a ``RuntimeError``.

    Args:
        name: What messages call it.
        add: ``"max"`` or ``"min"``, which give indices and gradients, or an associative and
            commutative function of two terms, which gives neither.
        multiply: The term of an entry of ``a`` and one of ``b``.
        zero: The identity of ``add``, and so the sum of no terms.
        one: The identity of ``multiply``. Giving it declares that ``multiply`` is associative and
            commutative and distributes over ``add``, which networks and :func:`closure` need.

    Raises:
        ValueError: A function cannot be traced, or one of these laws fails on sample values.
    """
    if not isinstance(name, str):
        raise wrong_type("name", name, "a str")
    if isinstance(add, str) and add not in ("max", "min"):
        raise ValueError(f"add is {add!r}, but must be 'max', 'min' or a function")
    captures = Captures()
    definition = Definition(
        name,
        add if isinstance(add, str) else trace(add, "add", captures),
        trace(multiply, "multiply", captures),
        _as_identity(zero, "zero"),
        None if one is None else _as_identity(one, "one"),
    )
    semiring = Semiring(str(checked(definition)))
    object.__setattr__(semiring, "_captured", captures.watched(name))
    return semiring


def _as_identity(given: Any, role: str) -> float:
    number = given.item() if isinstance(given, Tensor) and given.numel() == 1 else given
    if not isinstance(number, numbers.Real):
        raise TypeError(f"{role} is {given!r:.60}, but must be a number")
    if number != number:
        raise ValueError(f"{role} is NaN, which is the identity of nothing")
    if not isinstance(number, numbers.Integral):
        return float(number)
    # It reaches the operators as a float.
    if abs(int(number)) > 2**53 and number not in (-(2**63), 2**63 - 1):
        raise ValueError(f"{role} is {number}, but past 2**53 only the extremes of int64 are taken")
    return int(number)
