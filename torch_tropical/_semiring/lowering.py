"""Spells each PyTorch operation that a semiring may use in the steps of a program."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from torch_tropical._semiring.program import Builder, Program, Term, Value, is_truth

OWN_DTYPE = object()  # What x.dtype gives.
_Lowering = Callable[..., Any]


def _unary(name: str) -> _Lowering:
    return lambda build, input: build(name, input)


def _binary(name: str, on_truths: str | None = None) -> _Lowering:
    def lowering(build: Builder, input: Term, other: Term) -> Term:
        if on_truths and is_truth(input) and is_truth(other):
            return build(on_truths, input, other)
        return build(name, input, other)

    return lowering


def _with_alpha(lowering: _Lowering) -> _Lowering:
    return lambda build, input, other, *, alpha=1: lowering(
        build, input, other if alpha == 1 else build("mul", other, alpha)
    )


def _div(build: Builder, input: Term, other: Term, *, rounding_mode: str | None = None) -> Term:
    if rounding_mode not in (None, "floor"):
        raise TypeError("rounding_mode may only be 'floor'")
    return build("floordiv" if rounding_mode else "div", input, other)


def _truediv(build: Builder, input: Term, other: Term) -> Term:
    """PyTorch's / multiplies a number on its left by a reciprocal."""
    if isinstance(input, Value) or input == 1:
        return build("div", input, other)
    return build("mul", build("div", 1, other), input)


def _pow(build: Builder, input: Term, exponent: Term) -> Term:
    """PyTorch has the same special cases."""
    if exponent in (-2, -1, -0.5):
        return build("div", 1, _pow(build, input, -exponent))
    if exponent in (2, 3):
        return build("mul", _pow(build, input, exponent - 1), input)
    if exponent == 0.5:
        return build("sqrt", input)
    return input if exponent == 1 else build("pow", input, exponent)


def _clamp(build: Builder, input: Term, min: Term | None = None, max: Term | None = None) -> Term:
    if isinstance(min, Value) and isinstance(max, Value):
        return build("clamp", input, min, max)
    raised = input if min is None else build("atleast", input, min)
    return raised if max is None else build("atmost", raised, max)


def _isinf(build: Builder, input: Term) -> Term:
    return build("either", build("eq", input, math.inf), build("eq", input, -math.inf))


def _logaddexp(build: Builder, input: Term, other: Term) -> Term:
    # Equal infinities have no difference.
    same = build("both", _isinf(build, input), build("eq", input, other))
    gap = build("abs", build("where", same, 0, build("sub", input, other)))
    excess = build("log1p", build("exp", build("neg", gap)))
    return build("add", build("maximum", input, other), excess)


def _softplus(build: Builder, input: Term, beta: float = 1, threshold: float = 20) -> Term:
    if isinstance(beta, Value) or isinstance(threshold, Value):
        raise TypeError("beta and threshold must be numbers")
    scaled = input if beta == 1 else build("mul", input, beta)
    soft = build("softplus", scaled)
    soft = soft if beta == 1 else build("div", soft, beta)
    return build("where", build("lt", threshold, scaled), input, soft)


def _cast(build: Builder, input: Term, dtype: Any = None) -> Term:
    if not is_truth(input) and dtype is not OWN_DTYPE:
        raise TypeError("only a comparison can be converted, as all else has the operands' dtype")
    return build.number(input)


def _attribute(_: Builder, __: Term, name: str) -> object:
    if name != "dtype":
        raise TypeError(f"a value has no .{name}, because the functions work entry by entry")
    return OWN_DTYPE


def _full_like(_: Builder, input: Term, fill_value: Term, *, dtype: Any = OWN_DTYPE) -> Term:
    if dtype is not OWN_DTYPE:
        raise TypeError("every value has the operands' dtype")
    return fill_value


_SPELLINGS: dict[str, _Lowering] = {
    "add": _with_alpha(_binary("add", "either")),
    "sub subtract": _with_alpha(_binary("sub")),
    "mul multiply": _binary("mul", "both"),
    "div divide true_divide": _div,
    "truediv": _truediv,
    "floordiv floor_divide": _binary("floordiv"),
    "mod remainder": _binary("remainder"),
    "neg negative": _unary("neg"),
    "pos positive": lambda _, input: input,
    "abs absolute": _unary("abs"),
    "sign": lambda build, input: build("sub", build("lt", 0, input), build("lt", input, 0)),
    "pow": _pow,
    "square": partial(_pow, exponent=2),
    "reciprocal": partial(_pow, exponent=-1),
    "rsqrt": partial(_pow, exponent=-0.5),
    "sqrt": _unary("sqrt"),
    "exp": _unary("exp"),
    "log": _unary("log"),
    "log1p": _unary("log1p"),
    "logaddexp": _logaddexp,
    "tanh": _unary("tanh"),
    "sigmoid special_expit": _unary("sigmoid"),
    "softplus": _softplus,
    "minimum min": _binary("minimum", "both"),
    "maximum max": _binary("maximum", "either"),
    "clamp clip": _clamp,
    "clamp_min": lambda build, input, min: _clamp(build, input, min),
    "clamp_max": lambda build, input, max: _clamp(build, input, None, max),
    "relu": lambda build, input, inplace=False: build("atleast", 0, input),
    "where": lambda build, condition, input, other: build("where", condition, input, other),
    "lt less": _binary("lt"),
    "le less_equal": _binary("le"),
    "gt greater": lambda build, input, other: build("lt", other, input),
    "ge greater_equal": lambda build, input, other: build("le", other, input),
    "eq": _binary("eq"),
    "ne not_equal": lambda build, input, other: build("unless", build("eq", input, other)),
    "isnan": lambda build, input: build("unless", build("eq", input, input)),
    "isinf": _isinf,
    "logical_and": _binary("both"),
    "logical_or": _binary("either"),
    "logical_xor": _binary("differ"),
    "logical_not": _unary("unless"),
    "and_ bitwise_and": _binary("andbits", "both"),
    "or_ bitwise_or": _binary("orbits", "either"),
    "xor bitwise_xor": _binary("xorbits", "differ"),
    "invert bitwise_not": lambda build, input: build(
        "unless" if is_truth(input) else "invert", input
    ),
    "lshift bitwise_left_shift": _binary("lshift"),
    "rshift bitwise_right_shift": _binary("rshift"),
    "zeros_like": partial(_full_like, fill_value=0),
    "ones_like": partial(_full_like, fill_value=1),
    "full_like": _full_like,
    "to float double int long": _cast,
    "type_as": lambda build, input, other: build.number(input),
    "getattr": _attribute,
}
# Their gradient at a bound depends on whether that is a tensor or a Python number.
CLAMPS = "clamp", "clip", "clamp_min", "clamp_max"
# By the name of the function, method or operator. Each takes a Builder, then PyTorch's arguments.
LOWERINGS = {name: lowering for names, lowering in _SPELLINGS.items() for name in names.split()}


def lowered(name: str) -> Program:
    """PyTorch's function of two values."""
    build = Builder()
    return build.finish(LOWERINGS[name](build, build.input(0), build.input(1)))
