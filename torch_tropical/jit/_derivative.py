"""Differentiates a program as PyTorch's autograd would, ties and kinks included."""

from collections.abc import Sequence

from torch_tropical.jit._program import Builder, Program, Term, Value


def _passed_back(build: Builder, grad: Term, result: Value) -> Sequence[Term | None]:
    """What goes to each argument of the step that made `result`."""
    arguments = [build.values[position] for position in result.step.arguments]
    x, y = arguments[0], arguments[-1]

    def only_if(condition: Term, amount: Term = grad) -> Term:
        return build("where", condition, amount, 0)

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
        case "atleast":
            return only_if(build("le", y, x)), only_if(build("lt", x, y))
        case "atmost":
            return only_if(build("le", x, y)), only_if(build("lt", y, x))
        case "exp":
            return (times(result),)
        case "log":
            return (build("div", grad, x),)
        case "log1p":
            return (build("div", grad, build("add", x, 1)),)
        case "sqrt":
            return (build("div", grad, build("mul", result, 2)),)
        case "where":
            return None, only_if(x), unless(x)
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
