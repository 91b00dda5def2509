"""Differentiates a program as PyTorch's autograd would, ties and kinks included."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from torch_tropical._semiring.program import Builder, Program, Term, Value, clamp_kind


def _shares(function: Callable[..., Any], *point: float) -> list[float]:
    """The gradient that this PyTorch gives at a point."""
    with torch.inference_mode(False), torch.enable_grad():
        inputs = [torch.tensor(float(x), device="cpu", requires_grad=True) for x in point]
        result = function(*inputs)
        # Calling the node spares an import from starting autograd's threads.
        gradients = result.grad_fn(torch.ones_like(result))
    return [x.item() for x in (gradients if len(point) > 1 else [gradients])]


# Releases of PyTorch differ in who takes the gradient where a value equals its bound.
_TIES = {
    ("atleast", "number"): [*_shares(lambda x: x.clamp_min(0), 0), 0],
    ("atmost", "number"): [*_shares(lambda x: x.clamp_max(0), 0), 0],
    ("atleast", "tensor"): _shares(torch.clamp_min, 0, 0),
    ("atmost", "tensor"): _shares(torch.clamp_max, 0, 0),
}
# For a value below, at and above two equal bounds.
_BETWEEN_EQUAL_BOUNDS = [_shares(torch.clamp, x, 0, 0) for x in (-1, 0, 1)]


def _part(build: Builder, grad: Term, share: float) -> Term:
    return 0 if share == 0 else grad if share == 1 else build("mul", grad, share)


def _through_bound(
    build: Builder, grad: Term, name: str, x: Value, bound: Value, kind: str
) -> list[Term]:
    """What goes to the value and to the bound of an atleast or atmost."""

    def if_less(low: Value, high: Value, at_tie: float) -> Term:
        taken = build("where", build("le" if at_tie == 1 else "lt", low, high), grad, 0)
        if at_tie in (0, 1):
            return taken
        return build("where", build("eq", low, high), _part(build, grad, at_tie), taken)

    low, high = (bound, x) if name == "atleast" else (x, bound)
    of_value, of_bound = _TIES[name, kind]
    return [if_less(low, high, of_value), if_less(high, low, of_bound)]


def _through_clamp(build: Builder, grad: Term, x: Value, low: Value, high: Value) -> list[Term]:
    raised = build("atleast", x, low)
    to_raised, to_high = _through_bound(build, grad, "atmost", raised, high, "tensor")
    usual = [*_through_bound(build, to_raised, "atleast", x, low, "tensor"), to_high]
    parts: list[Term] = []
    for otherwise, *shares in zip(usual, *_BETWEEN_EQUAL_BOUNDS, strict=True):
        below, at, above = (_part(build, grad, share) for share in shares)
        part = build("where", build("lt", low, x), above, at)
        part = build("where", build("lt", x, low), below, part)
        parts.append(build("where", build("eq", low, high), part, otherwise))
    return parts


def _passed_back(build: Builder, grad: Term, result: Value) -> Sequence[Term | None]:
    """What goes to each argument of the step that made `result`."""
    arguments = [build.values[position] for position in result.step.arguments]
    x, y = arguments[0], arguments[-1]

    def unless(condition: Term, amount: Term = grad) -> Term:
        return build("where", condition, 0, amount)

    def times(factor: Term) -> Term:
        return build("mul", grad, factor)

    match result.step.name:
        case "add":
            return grad, grad
        case "sub":
            return grad, build("neg", grad)
        case "mul":
            return times(y), times(x)
        case "div":
            return build("div", grad, y), build("neg", times(build("div", result, y)))
        case "remainder":
            return grad, build("neg", times(build("floordiv", x, y)))
        case "pow":
            slope = build("mul", y, build("pow", x, build("sub", y, 1)))
            is_flat = build("both", build("eq", x, 0), build("le", 0, y))
            growth = unless(is_flat, build("mul", result, build("log", x)))
            return unless(build("eq", y, 0), times(slope)), times(growth)
        case "neg":
            return (build("neg", grad),)
        case "abs":
            return (times(build("sub", build("lt", 0, x), build("lt", x, 0))),)
        case "minimum" | "maximum" as name:
            share = build("where", build("eq", x, y), times(0.5), grad)
            shares = unless(build("lt", x, y), share), unless(build("lt", y, x), share)
            return shares if name == "maximum" else shares[::-1]
        case "atleast" | "atmost" as name:
            if (kind := clamp_kind(name, x.step, y.step)) == "relu":
                return None, unless(build("le", y, 0))
            return _through_bound(build, grad, name, x, y, kind)
        case "clamp":
            return _through_clamp(build, grad, *arguments)
        case "tensor":
            return (grad,)
        case "exp":
            return (times(result),)
        case "log":
            return (build("div", grad, x),)
        case "log1p":
            return (build("div", grad, build("add", x, 1)),)
        case "sqrt":
            return (build("div", grad, build("mul", result, 2)),)
        case "tanh":
            return (times(build("sub", 1, build("mul", result, result))),)
        case "sigmoid":
            return (build("mul", times(build("sub", 1, result)), result),)
        case "softplus":
            return (times(build("sigmoid", x)),)
        case "where":
            return None, build("where", x, grad, 0), unless(x)
    return [None] * len(arguments)


def derivatives(program: Program) -> tuple[Program, Program]:
    """From (gradient, x, y), the parts of the gradient that go to x and to y."""
    build = Builder()
    grad, x, y = map(build.input, range(3))
    result = build.inline(program, (x, y))
    grads: dict[int, Term] = {result.position: grad}
    for value in build.values[::-1]:
        if value.position not in grads or not value.step.arguments:
            continue
        parts = _passed_back(build, grads[value.position], value)
        for position, part in zip(value.step.arguments, parts, strict=True):
            if part is not None:
                grads[position] = build("add", grads[position], part) if position in grads else part
    return build.finish(grads.get(x.position, 0)), build.finish(grads.get(y.position, 0))
