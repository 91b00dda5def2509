"""The derivatives of a network in the log semiring.

A plain backward pass runs the compiled steps in reverse. Every other mode takes the network apart
into products, which have them all.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_tropical._recomputing import pulled_back, suits_kernels
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._pairwise import step_by_step


class Recipe(NamedTuple):
    """Both take the operands. A trace that needs no plan must not make one."""

    contraction: Callable[[Sequence[Tensor]], Contraction]
    gradients: Callable[[Sequence[Tensor], Tensor], Sequence[Tensor]]


class _LogNetwork(torch.autograd.Function):
    """Links a finished value to its operands: ((value, recipe), *operands)."""

    @staticmethod
    def forward(ctx: Any, finished: tuple[Tensor, Recipe], *operands: Tensor) -> Tensor:
        value, ctx.recipe = finished
        ctx.save_for_backward(*operands)
        return value

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        operands = ctx.saved_tensors
        if suits_kernels(grad):
            return None, *ctx.recipe.gradients(operands, grad)
        contraction, wanted = ctx.recipe.contraction(operands), ctx.needs_input_grad[1:]
        return None, *pulled_back(lambda *x: step_by_step(contraction, x), operands, wanted, grad)


def with_backward(value: Tensor, operands: Sequence[Tensor], recipe: Recipe) -> Tensor:
    link = super(torch.autograd.Function, _LogNetwork).apply
    linked: Tensor = link((value, recipe), *operands)
    return linked
