"""Rewrites a program whose integers wrap into one that saturates, or that reports an overflow."""

from functools import partial, reduce
from math import inf

from torch_tropical._semiring.program import INPUT, SATURATING, Builder, Program, Value


def can_overflow(program: Program) -> bool:
    return any(step.name in SATURATING for step in program.steps)


def saturating(program: Program) -> Program:
    return program.rewritten(lambda build, name, *terms: build(SATURATING.get(name, name), *terms))


def marking(program: Program, mark: float) -> Program:
    """Gives `mark` where the result depends on a step that saturated, or on a marked input."""
    build = Builder()
    result = build.inline(saturating(program), (build.input(0), build.input(1)))
    any_of = partial(reduce, partial(build, "either"))
    never = build("lt", 0, 0)
    tainted: list[Value] = []  # For each step, whether an overflow has reached it.
    for value in build.values[: result.position + 1]:
        name, arguments, _ = value.step
        causes = [tainted[position] for position in arguments]
        if name == INPUT:
            causes = [build("eq", value, mark)]
        elif name in SATURATING.values():
            causes += [build("eq", value, inf), build("eq", value, -inf)]
        elif name == "where":  # The branch that is not taken does no harm.
            condition = build.values[arguments[0]]
            causes[1] = build("both", condition, causes[1])
            causes[2] = build("both", build("unless", condition), causes[2])
        tainted.append(any_of(causes) if causes else never)
    return build.finish(build("where", tainted[-1], mark, result))
