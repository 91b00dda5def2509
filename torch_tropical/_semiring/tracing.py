"""Records what a user's function does with two values, as a program."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.proxy import GraphAppendingTracer

from torch_tropical._semiring.captured import Captures
from torch_tropical._semiring.lowering import CLAMPS, LOWERINGS
from torch_tropical._semiring.program import MOST_STEPS, Builder, Program, Value

_SUPPORTED = (
    "arithmetic, comparisons, where, minimum, maximum, clamp, abs, exp, log, sqrt, tanh, sigmoid, "
    "softplus, powers and bit operations"
)


class _Proxy(fx.Proxy):
    __array_ufunc__ = None  # NumPy's scalars then leave the operator to it.


class _Tracer(GraphAppendingTracer):
    def __init__(self, role: str, captures: Captures) -> None:
        super().__init__(fx.Graph())
        self._role, self._captures = role, captures

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def create_node(self, *args: Any, **kwargs: Any) -> fx.Node:
        if len(self.graph.nodes) >= MOST_STEPS:
            raise ValueError(f"{self._role} has more than {MOST_STEPS} operations")
        return super().create_node(*args, **kwargs)

    def create_arg(self, a: Any) -> Any:
        self._captures.note(a)
        if not isinstance(a, Tensor):
            # NumPy's scalars have .item() too.
            return super().create_arg(a.item() if hasattr(type(a), "item") else a)
        if a.numel() != 1 or a.requires_grad:
            raise ValueError(
                f"{self._role} uses a tensor of its own, but may only use constant numbers"
            )
        # A node, so that it can be told from a Python number.
        return self.create_node("call_function", torch.full_like, (None, a.item()), {})

    def to_bool(self, obj: fx.Proxy) -> bool:
        raise ValueError(
            f"{self._role} branches on a value, in a Python if, and, or, not, min or max. Only one "
            "branch would be compiled: use torch.where, &, |, ~, torch.minimum or torch.maximum"
        )


def trace(function: Callable[..., Any], role: str, captures: Captures | None = None) -> Program:
    """`role` names the function in errors. `captures` learns where its constants came from."""
    if not callable(function):
        raise TypeError(f"{role} is {function!r:.60}, but must be a function of two values")
    captures = captures or Captures()
    captures.note_arrays_of(function)
    tracer = _Tracer(role, captures)
    inputs = [tracer.proxy(tracer.graph.placeholder(name)) for name in "xy"]
    try:
        with captures:
            result = tracer.create_arg(function(*inputs))
    except (TypeError, NotImplementedError, fx.proxy.TraceError) as error:
        raise ValueError(
            f"{role} cannot be traced: {error}. It must take two values, and may use PyTorch's "
            f"{_SUPPORTED}"
        ) from error

    build = Builder()
    values: dict[fx.Node, Any] = {x.node: build.input(side) for side, x in enumerate(inputs)}
    for node in list(tracer.graph.nodes)[len(inputs) :]:
        values[node] = _lower(build, node, values, role)
    result = values[result] if isinstance(result, fx.Node) else result
    if not isinstance(result, Value | int | float):
        raise ValueError(f"{role} returns {type(result).__name__}, but must return one value")
    program = build.finish(result)
    if len(program.steps) > MOST_STEPS:
        raise ValueError(f"{role} has more than {MOST_STEPS} operations")
    return program


def _lower(build: Builder, node: fx.Node, values: dict[fx.Node, Any], role: str) -> Any:
    name = node.target if isinstance(node.target, str) else node.target.__name__
    # An operator with a tensor on its left comes as that tensor's special method.
    if name.startswith("__"):
        name = next((x for x in (name.strip("_"), name[2:-1]) if x in LOWERINGS), name)
    if name not in LOWERINGS:
        raise ValueError(f"{role} uses {name}, which is not supported. It may use {_SUPPORTED}")
    # Beside a Python number, PyTorch takes a tensor of one entry for a number too.
    has_number = any(isinstance(x, int | float) for x in (*node.args, *node.kwargs.values()))

    def value_of(argument: fx.Node) -> Any:
        value = values[argument]
        if name in CLAMPS and not has_number and isinstance(value, int | float):
            return build("tensor", value)
        return value

    arguments: Any = fx.map_arg((node.args, node.kwargs), value_of)
    args, kwargs = arguments
    if name == "where" and node.op == "call_method":
        args = (*args[1:2], args[0], *args[2:])
    try:
        if name in ("min", "max") and not all(isinstance(x, Value) for x in args):
            raise TypeError("it would reduce along a dimension. Use clamp")
        return LOWERINGS[name](build, *args, **kwargs)
    except TypeError as error:
        reason = str(error).rpartition("() ")[2]
        raise ValueError(f"{role} uses {name} in a way that is not supported: {reason}") from None
