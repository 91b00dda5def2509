"""The one way in which a result that the kernels have finished enters autograd's graph."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

import torch
from torch import Tensor

from torch_tropical._torch.internals import (
    SingleLevel,
    allow_single_level,
    is_legacy_batched,
    make_dual,
    unpack_dual,
)
from torch_tropical._torch.modes import (
    has_tangent,
    is_transformed,
    is_under_torch_func,
    records_graph,
)

# Takes the result's gradient, the saved tensors, and whether each input wants a gradient.
Backward = Callable[[Tensor, Sequence[Any], Sequence[bool]], Sequence[Tensor | None]]


class HasTangentError(NotImplementedError):
    """An input of `link` is a dual tensor."""


class Tropical(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Tensor, Backward, Sequence[Any]], *inputs: Any) -> Tensor:
        result, ctx.rule, saved = call  # The tuple keeps autograd from taking them for inputs.
        # All that save_for_backward and set_materialize_grads do, without their two calls.
        ctx.to_save, ctx.materialize_grads = tuple(saved), False
        return result

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> NoReturn:
        raise HasTangentError

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        return None, *ctx.rule(grad, ctx.saved_tensors, ctx.needs_input_grad[1:])


class TropicalLevel(SingleLevel):  # type: ignore[misc]
    forward, jvp, backward = Tropical.forward, Tropical.jvp, Tropical.backward


# Function.apply only adds support for torch.func.
_apply: Callable[..., Tensor] = super(torch.autograd.Function, Tropical).apply


def link(result: Tensor, inputs: Sequence[Any], backward: Backward, saved: Sequence[Any]) -> Tensor:
    """Gives the result a backward function. Under torch.func, only at the dispatcher's level."""
    if is_under_torch_func():
        with allow_single_level():
            return cast(Tensor, TropicalLevel.apply((result, backward, saved), *inputs))
    return _apply((result, backward, saved), *inputs)


def primal_of(x: Any) -> Any:
    return unpack_dual(x, 0)[0] if has_tangent(x) else x


def in_both_modes(
    compute: Callable[..., Tensor],
    inputs: Sequence[Tensor | None],
    backward: Backward,
    changes_by: Callable[[Sequence[Any], int, Tensor], Sequence[Tensor]],
    constants: Sequence[Tensor | None] = (),
) -> Any:
    """Like PyTorch's own Autograd kernels, handles forward and reverse mode at one level.

    `compute` redispatches. `backward` finds the constants saved, and then the inputs. `changes_by`
    takes the primals, a position and its tangent, and gives terms of the result's tangent.
    """
    pairs = [unpack_dual(x, 0) if has_tangent(x) else (x, None) for x in inputs]
    primals = [primal for primal, _ in pairs]
    result = compute(*primals)
    if records_graph(*primals):
        # link takes no dual inputs, but forward-over-reverse needs the saved inputs' tangents.
        result = link(result, primals, backward, (*constants, *inputs))
    changes: list[Tensor] = []
    for position, (_, tangent) in enumerate(pairs):
        if tangent is not None:
            changes += changes_by(primals, position, tangent)
    return make_dual(result, sum(changes[1:], changes[0]), 0) if changes else result


class _BeneathTransforms(torch.autograd.Function):
    @staticmethod
    def forward(function: Callable[..., Any], *vectors: Tensor) -> Any:
        return function(*vectors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.mark_non_differentiable(*(x for x in output if isinstance(x, Tensor)))

    @staticmethod
    def vmap(_: Any, dims: Any, function: Callable[..., Any], *vectors: Tensor) -> Any:
        pairs = list(zip(vectors, dims[1:], strict=True))
        rank = max(x.dim() - (dim is not None) for x, dim in pairs)
        in_front = [
            x if dim is None else x.movedim(dim, 0)[(slice(None), *[None] * (rank + 1 - x.dim()))]
            for x, dim in pairs
        ]
        results = _BeneathTransforms.apply(function, *in_front)
        return results, tuple(0 if isinstance(x, Tensor) else None for x in results)


def beneath_transforms(function: Callable[..., tuple[Any, ...]], *tensors: Tensor) -> Any:
    """Calls a function that branches on the entries of tensors, as constants.

    Their leading dimensions are a batch that broadcasts, and which leads each tensor of the result.
    What vmap maps becomes a further dimension of it.
    """
    constants = [x.detach() for x in tensors]
    if is_under_torch_func():
        return _BeneathTransforms.apply(function, *constants)
    return function(*constants)


def suits_kernels(grad: Tensor) -> bool:
    """Whether a backward pass is a plain one: not batched, and with no derivative of its own."""
    return not (torch.is_grad_enabled() or is_legacy_batched(grad) or is_transformed(grad))


def recomputed_gradients(
    function: Callable[..., Tensor], inputs: Sequence[Any], wanted: Sequence[bool], grad: Tensor
) -> list[Tensor | None]:
    """The gradients of the wanted inputs, through a function that repeats the forward pass."""
    with torch.enable_grad():
        # One input may be the same as another, or come from it.
        views: list[Any] = [x if x is None else x.view_as(x) for x in inputs]
        value = function(*views)
    sources = [x for x, is_wanted in zip(views, wanted, strict=True) if is_wanted]
    gradients = iter(
        torch.autograd.grad(
            value, sources, grad, create_graph=torch.is_grad_enabled(), allow_unused=True
        )
    )
    return [next(gradients) if is_wanted else None for is_wanted in wanted]
