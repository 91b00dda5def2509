"""Ordinary reverse mode: what a product saves, and how it calls the backward kernel."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from torch_tropical._library import ADDEND_WON, MATMUL_BACKWARD
from torch_tropical._picking import widened
from torch_tropical._semirings import find_semiring

_LONGEST_K = (torch.int16, 2**15), (torch.int32, 2**31)


def narrowest_index_dtype(a: Tensor | None) -> torch.dtype:
    shape = () if a is None else a.shape  # The kernels have a message for None.
    k = shape[-1] if shape else 0
    if type(k) is int and k <= 2**15:  # The usual case, at half the cost.
        return torch.int16
    for dtype, longest in _LONGEST_K:
        fits = k <= longest
        if fits is not True and isinstance(fits, torch.SymBool):
            # Asking for its truth would specialize the compiled graph. The import takes a second.
            from torch.fx.experimental.symbolic_shapes import statically_known_true

            fits = statically_known_true(fits)
        if fits:
            return dtype
    return torch.int64


def narrowed(indices: Tensor, a: Tensor) -> Tensor:
    if indices.dtype is torch.int16:
        return indices
    narrowest = narrowest_index_dtype(a)
    return indices.to(narrowest) if narrowest.itemsize < indices.dtype.itemsize else indices


class HasTangentError(NotImplementedError):
    """An input of TropicalMatmul is a dual tensor."""


class TropicalMatmul(torch.autograd.Function):
    """Links a finished product to its inputs: ((values, indices, semiring), a, b, c or nothing).

    The tuple hides the results from autograd, which would take them for inputs.
    """

    @staticmethod
    def forward(
        ctx: Any, product: tuple[Tensor, Tensor, str], a: Tensor, b: Tensor, c: Tensor | None = None
    ) -> Tensor:
        values, indices, semiring = product
        if find_semiring(semiring).pass_back and any(ctx.needs_input_grad[1:3]):
            ctx.save_for_backward(indices, a, b)
        else:
            ctx.save_for_backward(indices)
        ctx.call = semiring, a.shape, b.shape, None if c is None else c.shape
        ctx.set_materialize_grads(False)
        return values

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> NoReturn:
        raise HasTangentError

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * 4
        indices, *operands = ctx.saved_tensors
        semiring, a_shape, b_shape, c_shape = ctx.call
        want_a, want_b, *want_c = ctx.needs_input_grad[1:]
        grad_a = grad_b = grad_c = None
        if any(want_c):  # First, so that its temporaries are gone before the large gradients come.
            grad_c = torch.where(indices == ADDEND_WON, grad, 0)
            if grad_c.shape != c_shape:
                grad_c = widened(grad_c).sum_to_size(c_shape).to(grad.dtype)
        if want_a or want_b:
            if not operands:
                stand_in = indices.new_empty((), dtype=grad.dtype)  # A DTensor, if they are one.
                operands = [stand_in.expand(a_shape), stand_in.expand(b_shape)]
            deterministic = torch.are_deterministic_algorithms_enabled()
            grad_a, grad_b = MATMUL_BACKWARD(
                grad, indices, *operands, semiring, want_a, want_b, deterministic
            )
        return None, grad_a if want_a else None, grad_b if want_b else None, grad_c


# Function.apply only adds support for torch.func, which never comes this way.
record = super(torch.autograd.Function, TropicalMatmul).apply
