"""A backward pass that is itself differentiable, for those whose kernels are not."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor

from torch_tropical._dispatch import is_transformed


def suits_kernels(grad: Tensor) -> bool:
    """Whether a backward pass is a plain one: not batched, and with no derivative of its own."""
    return not (torch.is_grad_enabled() or is_legacy_batchedtensor(grad) or is_transformed(grad))


def pulled_back(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], wanted: Sequence[bool], grad: Tensor
) -> list[Tensor | None]:
    """The gradients of the wanted inputs, through a function that repeats the forward pass."""
    with torch.enable_grad():
        # One input may be the same as another, or come from it.
        views = [x.view_as(x) for x in inputs]
        value = function(*views)
    sources = [x for x, is_wanted in zip(views, wanted, strict=True) if is_wanted]
    gradients = iter(
        torch.autograd.grad(
            value, sources, grad, create_graph=torch.is_grad_enabled(), allow_unused=True
        )
    )
    return [next(gradients) if is_wanted else None for is_wanted in wanted]
