"""Writes a definition as the UserOperation of csrc/core/semiring.h, without its name."""

import enum

import torch

from torch_tropical._dtypes import HALVES, nearest, widened_dtype
from torch_tropical._semiring.definition import FIRST_INPUT, Definition
from torch_tropical._semiring.program import CONSTANT, INPUT, Builder, Program, Value, as_number


class OperandOrder(enum.IntEnum):
    """As in csrc/core/semiring.h."""

    AS_WRITTEN = 0
    MIRRORED = 1
    FIRST_ALONE = 2


_TYPES = {
    torch.float16: "Float16",
    torch.bfloat16: "BFloat16",
    torch.float32: "float",
    torch.float64: "double",
    torch.int8: "signed char",
    torch.int16: "short",
    torch.int32: "int",
    torch.int64: "long long",
}
_ALIASES = {"atleast": "maximum", "atmost": "minimum"}
_OPPOSITES = {"maximum": "minimum", "minimum": "maximum"}
# In half precision PyTorch gives these a constant in float32, and the others a rounded one.
_TAKE_WIDE_CONSTANTS = "add", "sub", "mul", "div"
# Loops are unrolled in full up to the first cost. Past the second, a function is called.
_LIGHT_COST = 5
_INLINE_COST = 24
_REDUCTION_INLINE_COST = 400  # The kernels of csrc/contract unroll little.


def source_of(definition: Definition, dtype: torch.dtype, order: OperandOrder, header: str) -> str:
    score, selects = _score(definition, dtype, order), definition.has_winner
    wide = widened_dtype(dtype) if dtype.is_floating_point else dtype
    # As in log, half precision is computed in float32 where the terms share the gradient.
    shares_gradient = definition.add in ("sum", "logsumexp")
    members = [_function("apply", score, wide if shares_gradient else dtype, is_compared=selects)]
    cost = _cost(score)
    if not selects:
        zero = f"jit::Arithmetic<Entry, V>::constant({_bits(definition.zero, dtype)})"
        members.append(_function("add", addition := definition.sum(dtype), wide))
        members.append(f"  template <class V> static TT_INLINE V zero() {{ return {zero}; }}")
        cost += _cost(addition)
    if shares_gradient and dtype.is_floating_point:
        build = Builder()
        factor = build.finish(build.inline(definition.factor, _entries(build, order)))
        for name, program in ("term", score), ("factor", factor):
            members.append(_function(name, program, wide, inline_cost=_REDUCTION_INLINE_COST))
    derivatives = definition.derivatives if dtype.is_floating_point else None
    if derivatives and selects:
        members.append(_function("to_left", derivatives[0], dtype, inputs=3))
        members.append(_function("to_right", derivatives[1], dtype, inputs=3))
        members.append(
            "  template <class V> static TT_INLINE V gradient_to(V g, V own, V y, bool left) {\n"
            "    return left ? to_left(g, own, y) : to_right(g, y, own);\n  }"
        )
    flags = {
        "kMinimizes": definition.add == "min",
        "kNormalizes": definition.add == "logsumexp",
        "kZeroIsNoPath": True,
        "kGradientReadsOperands": derivatives is not None,
        "kIsLight": cost <= _LIGHT_COST,
        "kEndsInArithmetic": _ends_in_arithmetic(score),
        "kEndsInExtremum": score.steps[-1].name in _OPPOSITES,
    }
    return "\n".join(
        [
            '#include "jit/arithmetic.h"',
            "namespace tropical {",
            "struct UserOperation {",
            f"  using Entry = {_TYPES[dtype]};",
            *(f"  static constexpr bool {name} = {str(x).lower()};" for name, x in flags.items()),
            *members,
            "};",
            "using UserScoring = Scoring<UserOperation, UserOperation::Entry>;",
            "}",
            f'#include "jit/{header}"\n',
        ]
    )


def _entries(build: Builder, order: OperandOrder) -> list[Value]:
    """Those of a and of b."""
    return [build.input(0), build.input(1)][:: -1 if order == OperandOrder.MIRRORED else 1]


def _score(definition: Definition, dtype: torch.dtype, order: OperandOrder) -> Program:
    """From the scores of two entries to that of their term. See csrc/core/scoring.h."""
    if order == OperandOrder.FIRST_ALONE:
        return FIRST_INPUT
    build = Builder()
    entries = _entries(build, order)
    multiply = definition.term(dtype).rewritten(_for_values_only)
    if definition.add != "min":
        return build.finish(build.inline(multiply, entries))
    flip = "neg" if dtype.is_floating_point else "invert"
    term = build.inline(multiply, [build(flip, x) for x in entries])
    return build.finish(_negated(build, term) if flip == "neg" else build(flip, term))


def _for_values_only(build: Builder, name: str, *arguments: Value) -> Value:
    """Drops the distinctions that only a gradient needs."""
    if name == "tensor":
        return arguments[0]
    if name == "clamp":
        return build("minimum", build("maximum", *arguments[:2]), arguments[2])
    return build(_ALIASES.get(name, name), *arguments)


def _negated(build: Builder, value: Value) -> Value:
    """Pushes the negation into the last operation if it can, so that the program ends in that."""
    arguments = [build.values[position] for position in value.step.arguments]
    match value.step.name:
        case "add":
            return build("sub", build("neg", arguments[0]), arguments[1])
        case "sub":
            return build("sub", *arguments[::-1])
        case "mul":
            return build("mul", build("neg", arguments[0]), arguments[1])
        case name if name in _OPPOSITES:
            return build(_OPPOSITES[name], *(build("neg", x) for x in arguments))
    return build("neg", value)


def _ends_in_arithmetic(program: Program) -> bool:
    """Whether a GPU returns every NaN as one bit pattern, which csrc/matmul/cuda/tiled may rely on.

    The compiler could drop an operation with a constant, or with a choice among constants.
    """
    varies: list[bool] = []
    for name, arguments, _ in program.steps:
        varies.append(name == INPUT or (name != "where" and any(varies[x] for x in arguments)))
    name, arguments, _ = program.steps[-1]
    return name in ("add", "sub", "mul") and all(varies[x] for x in arguments)


def _cost(program: Program) -> int:
    return sum(operation.cost for operation in program.operations)


def _bits(number: float, dtype: torch.dtype) -> str:
    """The argument of Arithmetic::constant."""
    if dtype.is_floating_point:
        wide = widened_dtype(dtype)
        rounded = torch.tensor(float(number), dtype=torch.float64, device="cpu").to(dtype).to(wide)
        number = rounded.view(torch.int64 if wide == torch.float64 else torch.int32).item()
    return f"Size({int(nearest(number, dtype)) % 2**64:#x}ULL)"


def _function(
    name: str,
    program: Program,
    dtype: torch.dtype,
    inputs: int = 2,
    is_compared: bool = False,
    inline_cost: int = _INLINE_COST,
) -> str:
    program = program.rewritten(_for_values_only)

    def argument(position: int, user: str) -> str:
        step = program.steps[position]
        if step.name == CONSTANT:
            own = torch.float32 if dtype in HALVES and user in _TAKE_WIDE_CONSTANTS else dtype
            return f"A::constant({_bits(as_number(step.number), own)})"
        return f"x{step.number}" if step.name == INPUT else f"v{position}"

    inlining = "TT_INLINE" if _cost(program) <= inline_cost else "TT_OUT_OF_LINE"
    parameters = ", ".join(f"V x{position}" for position in range(inputs))
    lines = [
        "  template <class V, bool ByFma = false>",
        f"  static {inlining} V {name}({parameters}) {{",
        f"    using A = jit::Arithmetic<{_TYPES[dtype]}, V, ByFma>;",
    ]
    for position, step in enumerate(program.steps):
        if step.arguments:
            arguments = ", ".join(argument(x, step.name) for x in step.arguments)
            lines.append(f"    const auto v{position} = A::{step.name}({arguments});")
    result = argument(len(program.steps) - 1, "")
    lines.append(f"    return A::opaque({result});" if is_compared else f"    return {result};")
    return "\n".join([*lines, "  }"])
