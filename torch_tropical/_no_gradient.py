"""The error for a derivative of a semiring that adds by a function.

Reverse mode gets it only when a gradient is asked for, so a compiled forward pass still runs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_tropical._dispatch import has_tangent, records_graph
from torch_tropical._semirings import find_semiring

_LIBRARY = torch.library.Library("torch_tropical", "FRAGMENT")
_LIBRARY.define("_refuse_gradient(Tensor grad, str name) -> Tensor")
_REFUSE = torch.ops.torch_tropical._refuse_gradient.default


@torch.library.impl(_LIBRARY, "_refuse_gradient", "CompositeExplicitAutograd")
def _refuse(_: Tensor | None, name: str) -> Tensor:
    raise NotImplementedError(
        f"the semiring {name!r} adds by a function, so it has no gradient. Gradients need "
        "add='max' or add='min'. Detach the operands, or call under torch.no_grad()"
    )


@torch.library.register_fake(_REFUSE, lib=_LIBRARY)
def _fake(grad: Tensor, name: str) -> Tensor:
    return grad.new_empty(())


class _WithoutGradient(torch.autograd.Function):
    """Takes ((result, name), *inputs). The tuple hides the result from autograd."""

    @staticmethod
    def forward(ctx: Any, made: tuple[Tensor, str], *inputs: Tensor) -> Tensor:
        result, ctx.name = made
        ctx.shapes = [x.shape for x in inputs]
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        never = _REFUSE(grad.detach(), ctx.name)
        return None, *(never.expand(shape) for shape in ctx.shapes)


def without_gradient(
    compute: Callable[[], Tensor], inputs: Sequence[Tensor], semiring: str
) -> Tensor:
    """`compute` must not record a graph of its own."""
    name, records = find_semiring(semiring).name, records_graph(*inputs)
    if any(map(has_tangent, inputs)) or (records and torch._C._are_functorch_transforms_active()):
        _refuse(None, name)
    result = compute()
    return _WithoutGradient.apply((result, name), *inputs) if records else result
