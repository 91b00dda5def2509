"""The definition of a user's semiring, and the text in which the operators take it.

The text stands on its own, so a program that was exported with it runs in any later process.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal
from urllib.parse import parse_qsl, urlencode

import torch

from torch_tropical._dtypes import FLOATS, INTEGERS
from torch_tropical._semiring.derivative import derivatives
from torch_tropical._semiring.lowering import lowered
from torch_tropical._semiring.program import Builder, Program, Term, as_number

PREFIX = "semiring="  # csrc/torch/user_semirings.h looks for it too.
_VERSION = "1"
_OPTIONAL_FIELDS = "one", "with_zero", "mark"
_FIELDS = "semiring", "name", "add", "multiply", "zero", *_OPTIONAL_FIELDS, "derivative"
_HIGHEST_ORDER = 8  # Each derivative has up to three times the steps of the one before.
FIRST_INPUT = Program.parse("input_0")

NamedAddition = Literal["max", "min", "sum", "logsumexp"]
Addition = NamedAddition | Literal["function"]
# Each as a function of two terms.
NAMED_ADDITIONS: dict[NamedAddition, Program] = {
    "max": lowered("maximum"),
    "min": lowered("minimum"),
    "sum": lowered("add"),
    "logsumexp": lowered("logaddexp"),
}


@dataclass(frozen=True)
class Definition:
    name: str
    add: NamedAddition | Program
    multiply: Program
    zero: float
    one: float | None = None
    # The value of every term that has the infinite zero as a factor, if they all agree. Integer
    # dtypes have no infinity, so their kernels test for the zero and give this.
    with_zero: float | None = None
    # A sentinel for integer overflow, which spreads through terms and sums as NaN does.
    mark: float | None = None
    # The operands in which `factor` has been differentiated, such as "aab".
    derivative: str = ""

    @classmethod
    def parse(cls, text: str) -> "Definition":
        try:
            fields = _fields_of(text)
            one, with_zero, mark = (
                _identity(fields[x]) if x in fields else None for x in _OPTIONAL_FIELDS
            )
            return cls(
                fields["name"],
                _addition(fields["add"]),
                Program.parse(fields["multiply"]),
                _identity(fields["zero"]),
                one,
                with_zero,
                mark,
                _derivative(fields.get("derivative", "")),
            )
        except (KeyError, ValueError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(
                f"the semiring's definition is damaged, or from a later release: {reason}"
            ) from None

    def __str__(self) -> str:
        fields: dict[str, object] = {"semiring": _VERSION, "name": self.name, "add": self.add}
        fields |= {"multiply": self.multiply, "zero": self.zero}
        fields |= {"one": self.one, "with_zero": self.with_zero, "mark": self.mark}
        fields["derivative"] = self.derivative or None
        present = {key: x for key, x in fields.items() if x is not None}
        return urlencode(present, errors="replace")

    @property
    def addition(self) -> Addition:
        return "function" if isinstance(self.add, Program) else self.add

    @property
    def has_winner(self) -> bool:
        return self.add in ("max", "min")

    @property
    def programs(self) -> tuple[Program, Program]:
        """`multiply` and `add`."""
        return self.multiply, self.add if isinstance(self.add, Program) else NAMED_ADDITIONS[
            self.add
        ]

    @cached_property
    def dtypes(self) -> tuple[torch.dtype, ...]:
        """Those that have every operation, and hold every constant."""
        programs = self.programs
        needs = {operation.only for program in programs for operation in program.operations}
        constants = [self.zero, self.one or 0, self.with_zero or 0, self.mark or 0]
        constants += [x for program in programs for x in program.constants]
        finite = [x for x in constants if abs(x) != math.inf]

        def takes(dtype: torch.dtype) -> bool:
            if dtype.is_floating_point:
                overflow = any(abs(x) > torch.finfo(dtype).max for x in finite)
                return not overflow and "integers" not in needs
            limits = torch.iinfo(dtype)
            fit = all(limits.min <= x <= limits.max and x % 1 == 0 for x in finite)
            return fit and "floats" not in needs

        return tuple(filter(takes, FLOATS + INTEGERS))

    @cached_property
    def derivatives(self) -> tuple[Program, Program] | None:
        """None if each side takes the whole gradient, whatever the entries."""
        sides = derivatives(self.multiply)
        return None if sides == (FIRST_INPUT, FIRST_INPUT) else sides

    def differentiated(self, side: int) -> "Definition":
        if len(self.derivative) == _HIGHEST_ORDER:
            raise NotImplementedError(
                f"the semiring {self.name!r} has derivatives only up to order {_HIGHEST_ORDER}"
            )
        return replace(self, derivative="".join(sorted(self.derivative + "ab"[side])))

    @property
    def factor(self) -> Program:
        """A derivative of the term in a "sum". In "logsumexp" one of exp(term), over exp(term)."""
        build = Builder()
        entries = build.input(0), build.input(1)

        def slope(program: Program, side: int) -> Term:
            return build.inline(derivatives(program)[side], (1, *entries))

        factor = self.multiply if self.add == "sum" else build.finish(1)
        for side in map("ab".index, self.derivative):
            change = slope(factor, side)
            if self.add == "logsumexp":
                growth = build("mul", build.inline(factor, entries), slope(self.multiply, side))
                change = build("add", change, growth)
            factor = build.finish(change)
        return factor

    @property
    def marking_overflow(self) -> "Definition":
        """For int64. The mark of a maximum or a minimum is its best value, which always wins."""
        if not any(map(Program.can_overflow, self.programs)):
            return self
        # A sum's zero may be either extreme.
        marks = {"max": 2**63 - 1, "min": -(2**63)}
        return replace(self, mark=marks.get(self.addition, 1 - 2**63))

    @property
    def adding(self) -> "Definition":
        """The same sum, over the entries of the left operand."""
        return Definition(self.name, self.add, FIRST_INPUT, self.zero)

    def term(self, dtype: torch.dtype) -> Program:
        """`multiply`, as it runs in that dtype."""
        multiply = self._in_dtype(self.multiply, dtype)
        if dtype.is_floating_point or self.with_zero is None:
            return multiply
        build = Builder()
        x, y = build.input(0), build.input(1)
        has_zero = build("either", build("eq", x, self.zero), build("eq", y, self.zero))
        term = build.inline(multiply, (x, y))
        return build.finish(build("where", has_zero, self.with_zero, term))

    def sum(self, dtype: torch.dtype) -> Program:
        """`add`, as it runs in that dtype."""
        _, add = self.programs
        return add if self.has_winner else self._in_dtype(add, dtype)

    def _in_dtype(self, program: Program, dtype: torch.dtype) -> Program:
        if dtype.is_floating_point:
            return program
        if self.mark is not None:
            return program.marking(self.mark)
        # A sum that saturated would depend on the order of its terms, and one that wraps does not.
        return program.saturating() if self.has_winner else program


def _fields_of(text: str) -> dict[str, str]:
    pairs = parse_qsl(text, keep_blank_values=True)
    fields = dict(pairs)
    if fields["semiring"] != _VERSION:
        raise ValueError(f"its format is {fields['semiring']!r:.20}, and not {_VERSION}")
    # To pass over a damaged name would drop an optional field, and so change results.
    if unknown := [key for key in fields if key not in _FIELDS]:
        raise ValueError(f"it has the unknown field {unknown[0][:20]!r}")
    if len(fields) < len(pairs):
        raise ValueError("it has a field twice")
    return fields


def _addition(text: str) -> NamedAddition | Program:
    return text if text in NAMED_ADDITIONS else Program.parse(text)


def _derivative(text: str) -> str:
    if len(text) > _HIGHEST_ORDER or text.strip("ab"):
        raise ValueError(f"it has the unknown derivative {text[:20]!r}")
    return text


def _identity(text: str) -> float:
    if math.isnan(number := as_number(text)):
        raise ValueError("its zero or one is NaN")
    return number
