"""A function of a few numbers, as a list of the steps in csrc/jit/arithmetic.h."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from torch_tropical._dtypes import nearest
from torch_tropical._semiring import saturating

MOST_STEPS = 256


class Operation(NamedTuple):
    evaluate: Callable[..., Tensor]
    signature: str  # A letter for each argument, then for the result: n for a number, t a truth.
    only: Literal["floats", "integers"] | None = None
    cost: int = 1  # In instructions, roughly.


def _dividing(divide: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
    if x.is_floating_point():
        return divide(x, y)
    return torch.where(y == 0, 0, divide(x, torch.where(y == 0, 1, y)))


# Stored definitions hold these names, so none may go or change its meaning.
OPERATIONS = {
    "add": Operation(torch.add, "nnn"),
    "sub": Operation(torch.sub, "nnn"),
    "mul": Operation(torch.mul, "nnn"),
    "div": Operation(torch.div, "nnn", "floats", 15),
    "floordiv": Operation(
        partial(_dividing, partial(torch.div, rounding_mode="floor")), "nnn", cost=100
    ),
    "remainder": Operation(partial(_dividing, torch.remainder), "nnn", cost=100),
    "pow": Operation(torch.pow, "nnn", cost=100),
    "neg": Operation(torch.neg, "nn", cost=0),
    "abs": Operation(torch.abs, "nn"),
    "minimum": Operation(torch.minimum, "nnn"),
    "maximum": Operation(torch.maximum, "nnn"),
    # The same values as the two above, but other gradients at a tie. See `clamp_kind`.
    "atmost": Operation(torch.clamp_max, "nnn"),
    "atleast": Operation(torch.clamp_min, "nnn"),
    "clamp": Operation(torch.clamp, "nnnn", cost=2),  # Between two tensors.
    "tensor": Operation(torch.positive, "nn", cost=0),  # A constant that was not a Python number.
    "exp": Operation(torch.exp, "nn", "floats", 15),
    "log": Operation(torch.log, "nn", "floats", 30),
    "log1p": Operation(torch.log1p, "nn", "floats", 30),
    "sqrt": Operation(torch.sqrt, "nn", "floats", 15),
    "tanh": Operation(torch.tanh, "nn", "floats", 40),
    "sigmoid": Operation(torch.sigmoid, "nn", "floats", 30),
    # Past this threshold it is the identity, to the last digit of float64.
    "softplus": Operation(partial(torch.nn.functional.softplus, threshold=40), "nn", "floats", 45),
    "andbits": Operation(torch.bitwise_and, "nnn", "integers"),
    "orbits": Operation(torch.bitwise_or, "nnn", "integers"),
    "xorbits": Operation(torch.bitwise_xor, "nnn", "integers"),
    "invert": Operation(torch.bitwise_not, "nn", "integers", 0),
    "lshift": Operation(torch.bitwise_left_shift, "nnn", "integers", 3),
    "rshift": Operation(torch.bitwise_right_shift, "nnn", "integers", 3),
    "lt": Operation(torch.lt, "nnt"),
    "le": Operation(torch.le, "nnt"),
    "eq": Operation(torch.eq, "nnt"),
    "both": Operation(torch.logical_and, "ttt"),
    "either": Operation(torch.logical_or, "ttt"),
    "differ": Operation(torch.logical_xor, "ttt"),
    "unless": Operation(torch.logical_not, "tt"),
    "where": Operation(torch.where, "tnnn"),
    "satadd": Operation(saturating.add, "nnn", "integers", 4),
    "satsub": Operation(saturating.sub, "nnn", "integers", 4),
    "satmul": Operation(saturating.mul, "nnn", "integers", 8),
    "satfloordiv": Operation(saturating.floordiv, "nnn", "integers", 100),
    "satpow": Operation(saturating.power, "nnn", "integers", 100),
    "satneg": Operation(saturating.neg, "nn", "integers"),
    "satabs": Operation(saturating.absolute, "nn", "integers", 2),
    "satlshift": Operation(saturating.lshift, "nnn", "integers", 8),
}
# For each step that can overflow, the one that saturates.
SATURATING = {name.removeprefix("sat"): name for name in OPERATIONS if name.startswith("sat")}
INPUT, CONSTANT = "input", "constant"


class Step(NamedTuple):
    name: str
    arguments: tuple[int, ...] = ()  # The positions of earlier steps.
    number: str = ""  # Which input, or the constant. As text, -0.0 is not 0.0 and NaN is itself.

    @property
    def is_truth(self) -> bool:
        return self.name in OPERATIONS and OPERATIONS[self.name].signature.endswith("t")


def clamp_kind(name: str, x: Step, bound: Step) -> Literal["number", "relu", "tensor"]:
    """Which PyTorch function an atleast or atmost stands for. Each has its own rule for a tie."""
    if bound.name == CONSTANT:
        return "number"
    return "relu" if name == "atleast" and x == Step(CONSTANT, (), "0") else "tensor"


def as_number(text: str) -> float:
    """Integers that a dtype can hold keep every digit."""
    try:
        is_integer = text.lstrip("-").isdigit() and abs(float(text)) <= 2**64
        return int(text) if is_integer else float(text)
    except ValueError:
        raise ValueError(f"it has {text[:20]!r} in place of a number") from None


@dataclass(frozen=True)
class Program:
    """The last step is the result, and a number."""

    steps: tuple[Step, ...]

    @classmethod
    def parse(cls, text: str) -> "Program":
        """Reads a function of two inputs. Whatever passes is safe to write into C++ source."""
        words = [step.split("_") for step in text.split("~")]
        if len(words) > MOST_STEPS:
            raise ValueError(f"it has {len(words)} steps, but may have at most {MOST_STEPS}")
        steps: list[Step] = []
        kinds: dict[str, str] = {}  # As in a signature, by the position as it is written.
        for position, (name, *rest) in enumerate(words):
            if (name == CONSTANT and len(rest) == 1) or (name == INPUT and rest in (["0"], ["1"])):
                steps.append(Step(name, (), repr(as_number(rest[0]))))
            elif name not in OPERATIONS:
                raise ValueError(f"step {position} is unknown")
            elif "".join(kinds.get(x, "?") for x in rest) != OPERATIONS[name].signature[:-1]:
                raise ValueError(f"step {position} has the wrong arguments")
            else:
                steps.append(Step(name, tuple(map(int, rest))))
            kinds[str(position)] = "t" if steps[-1].is_truth else "n"
        if steps[-1].is_truth:
            raise ValueError("its result is not a number")
        return cls(tuple(steps))

    def __str__(self) -> str:
        return "~".join(
            "_".join([step.name, *(map(str, step.arguments) if step.arguments else [step.number])])
            for step in self.steps
        )

    @property
    def operations(self) -> list[Operation]:
        return [OPERATIONS[step.name] for step in self.steps if step.arguments]

    @property
    def constants(self) -> list[float]:
        return [as_number(step.number) for step in self.steps if step.name == CONSTANT]

    def can_overflow(self) -> bool:
        return any(step.name in SATURATING for step in self.steps)

    def saturating(self) -> "Program":
        """With integer steps that stop at the dtype's extremes, where these wrap."""
        return self.rewritten(lambda build, name, *terms: build(SATURATING.get(name, name), *terms))

    def marking(self, mark: float) -> "Program":
        """Gives `mark` where the result depends on a step that saturated, or on a marked input."""
        build = Builder()
        result = build.inline(self.saturating(), (build.input(0), build.input(1)))
        any_of = partial(reduce, partial(build, "either"))
        never = build("lt", 0, 0)
        tainted: list[Value] = []  # For each step, whether an overflow has reached it.
        for value in build.values[: result.position + 1]:
            name, arguments, _ = value.step
            causes = [tainted[position] for position in arguments]
            if name == INPUT:
                causes = [build("eq", value, mark)]
            elif name in SATURATING.values():
                causes += [build("eq", value, math.inf), build("eq", value, -math.inf)]
            elif name == "where":  # The branch that is not taken does no harm.
                condition = build.values[arguments[0]]
                causes[1] = build("both", condition, causes[1])
                causes[2] = build("both", build("unless", condition), causes[2])
            tainted.append(any_of(causes) if causes else never)
        return build.finish(build("where", tainted[-1], mark, result))

    def rewritten(self, rule: Callable[..., "Value"]) -> "Program":
        """With rule(builder, name, *arguments) in the place of each operation."""
        build = Builder()
        values: list[Value] = []
        for name, arguments, number in self.steps:
            if name == INPUT:
                values.append(build.input(int(number)))
            elif name == CONSTANT:
                values.append(build.number(as_number(number)))
            else:
                values.append(rule(build, name, *(values[x] for x in arguments)))
        return build.finish(values[-1])

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Evaluates it with PyTorch's operators, and so with all of their derivatives."""
        inputs = torch.broadcast_tensors(*inputs)
        like = inputs[0]
        values: list[Tensor] = []
        for name, arguments, number in self.steps:
            if name == INPUT:
                values.append(inputs[int(number)])
            elif name == CONSTANT:
                constant = _scalar(number, like.dtype)
                values.append(torch.full((), constant, dtype=like.dtype, device=like.device))
            else:
                values.append(self._evaluated(name, arguments, values))
        return values[-1].expand_as(like)

    def _evaluated(self, name: str, arguments: tuple[int, ...], values: list[Tensor]) -> Tensor:
        tensors, evaluate = [values[x] for x in arguments], OPERATIONS[name].evaluate
        if name in ("atleast", "atmost"):
            x, bound = self.steps[arguments[0]], self.steps[arguments[1]]
            kind = clamp_kind(name, x, bound)
            if kind == "number":
                return evaluate(tensors[0], _scalar(bound.number, tensors[0].dtype))
            if kind == "relu":
                return tensors[1].relu()
        return evaluate(*tensors)


def _scalar(text: str, dtype: torch.dtype) -> float:
    number = nearest(as_number(text), dtype)
    # PyTorch takes no integer past int64, even for a float.
    return float(number) if abs(number) > 2**63 else number


@dataclass(frozen=True)
class Value:
    """The result of a step that a Builder holds."""

    position: int
    step: Step


Term = Value | float


class Builder:
    """Collects steps, each only once. Numbers become constants, and truths count as 1 or 0."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self._known: dict[Step, Value] = {}

    def input(self, position: int) -> Value:
        return self._value_of(Step(INPUT, (), str(position)))

    def __call__(self, name: str, *terms: Term) -> Value:
        kinds = OPERATIONS[name].signature[:-1]
        arguments = [
            self.truth(term) if kind == "t" else self.number(term)
            for kind, term in zip(kinds, terms, strict=True)
        ]
        return self._value_of(Step(name, tuple(x.position for x in arguments)))

    def number(self, term: Term) -> Value:
        if isinstance(term, Value):
            return self("where", term, 1, 0) if term.step.is_truth else term
        if not isinstance(term, int | float):
            raise TypeError(f"a constant must be a real number, and not {type(term).__name__}")
        return self._value_of(Step(CONSTANT, (), repr(+term)))

    def truth(self, term: Term) -> Value:
        if isinstance(term, Value) and term.step.is_truth:
            return term
        return self("unless", self("eq", term, 0))

    def inline(self, program: Program, inputs: Sequence[Term]) -> Value:
        values: list[Value] = []
        for step in program.steps:
            if step.name == INPUT:
                values.append(self.number(inputs[int(step.number)]))
            else:
                arguments = tuple(values[x].position for x in step.arguments)
                values.append(self._value_of(step._replace(arguments=arguments)))
        return values[-1]

    def finish(self, result: Term) -> Program:
        """Leaves out the steps that the result does not need."""
        needed = {self.number(result).position}
        for value in reversed(self.values):
            if value.position in needed:
                needed.update(value.step.arguments)
        moved = {old: new for new, old in enumerate(sorted(needed))}
        steps = (self.values[old].step for old in moved)
        return Program(
            tuple(x._replace(arguments=tuple(moved[old] for old in x.arguments)) for x in steps)
        )

    def _value_of(self, step: Step) -> Value:
        if step not in self._known:
            self.values.append(self._known.setdefault(step, Value(len(self.values), step)))
        return self._known[step]


def is_truth(term: Term) -> bool:
    return isinstance(term, Value) and term.step.is_truth
