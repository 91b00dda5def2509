"""Makes a semiring from a user's functions."""

import numbers
from collections.abc import Callable
from typing import Any

from torch import Tensor

from torch_tropical._arguments import wrong_type
from torch_tropical._semiring.captured import Captures
from torch_tropical._semiring.definition import NAMED_ADDITIONS, Definition, NamedAddition
from torch_tropical._semiring.laws import checked
from torch_tropical._semiring.semiring import Semiring
from torch_tropical._semiring.tracing import trace
from torch_tropical._torch.modes import untraced

_Function = Callable[[Tensor, Tensor], Tensor]


@untraced
def define_semiring(
    name: str,
    add: NamedAddition | _Function,
    multiply: _Function,
    zero: float,
    one: float | None = None,
) -> Semiring:
    """A semiring of your own, which runs on the built-in kernels. Each is compiled on first use.

    The functions are traced once, here. They work entry by entry, and may use arithmetic,
    comparisons, ``where``, ``minimum``, ``maximum``, ``clamp``, ``abs``, ``exp``, ``log``,
    ``sqrt``, ``tanh``, ``sigmoid``, ``softplus``, powers and, for integers, bit operations. If they
    read a tensor or a NumPy array and that is edited later, using the semiring is a
    ``RuntimeError``.

    Args:
        name: What messages call it.
        add: ``"max"`` or ``"min"``, which give indices and gradients; ``"sum"`` or
            ``"logsumexp"``, which give gradients; or an associative and commutative function of
            two terms, which gives neither.
        multiply: The term of an entry of ``a`` and one of ``b``.
        zero: The identity of ``add``, and so the sum of no terms.
        one: The identity of ``multiply``. Giving it declares that ``multiply`` is associative and
            commutative and distributes over ``add``, which networks and :func:`closure` need.

    Raises:
        ValueError: A function cannot be traced, or one of these laws fails on sample values.
    """
    if not isinstance(name, str):
        raise wrong_type("name", name, "a str")
    if isinstance(add, str) and add not in NAMED_ADDITIONS:
        raise ValueError(
            f"add is {add!r}, but must be 'max', 'min', 'sum', 'logsumexp' or a function"
        )
    captures = Captures()
    definition = Definition(
        name,
        add if isinstance(add, str) else trace(add, "add", captures),
        trace(multiply, "multiply", captures),
        _as_identity(zero, "zero"),
        None if one is None else _as_identity(one, "one"),
    )
    return Semiring(str(checked(definition))).watching(captures.watched(name))


def _as_identity(given: Any, role: str) -> float:
    number = given.item() if isinstance(given, Tensor) and given.numel() == 1 else given
    if not isinstance(number, numbers.Real):
        raise wrong_type(role, given, "a number")
    if number != number:
        raise ValueError(f"{role} is NaN, which is the identity of nothing")
    if not isinstance(number, numbers.Integral):
        return float(number)
    # It reaches the operators as a float.
    if abs(int(number)) > 2**53 and number not in (-(2**63), 2**63 - 1):
        raise ValueError(f"{role} is {number}, but past 2**53 only the extremes of int64 are taken")
    return int(number)
