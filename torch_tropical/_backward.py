"""Ordinary reverse mode: what a product saves, and how it calls the backward kernel."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_tropical._library import ADDEND_WON, MATMUL_BACKWARD
from torch_tropical._semirings import find_semiring
from torch_tropical._winning_terms import widened


def narrowest_index_dtype(a: Tensor) -> torch.dtype:
    k = a.shape[-1] if a.dim() > 0 else 0
    for dtype in (torch.int16, torch.int32):
        fits = k - 1 <= torch.iinfo(dtype).max
        if isinstance(fits, torch.SymBool):
            # Asking for its truth would specialize the compiled graph. The import takes a second.
            from torch.fx.experimental.symbolic_shapes import statically_known_true

            fits = statically_known_true(fits)
        if fits:
            return dtype
    return torch.int64


class TropicalMatmul(torch.autograd.Function):
    """Called as (run, semiring, a, b, c), where run() gives values and indices. c may be None."""

    @staticmethod
    def forward(
        ctx: Any,
        run: Callable[[], tuple[Tensor, Tensor]],
        semiring: str,
        a: Tensor,
        b: Tensor,
        c: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        values, indices = run()
        narrowest = narrowest_index_dtype(a)
        saved_indices = (
            indices.to(narrowest) if narrowest.itemsize < indices.dtype.itemsize else indices
        )
        reads_operands = find_semiring(semiring).pass_back and any(ctx.needs_input_grad[2:4])
        ctx.save_for_backward(saved_indices, *((a, b) if reads_operands else ()))
        ctx.semiring, ctx.shapes = semiring, (a.shape, b.shape)
        ctx.addend_shape = None if c is None else c.shape
        ctx.mark_non_differentiable(indices)
        ctx.set_materialize_grads(False)
        return values, indices

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * 5
        indices, *operands = ctx.saved_tensors
        want_a, want_b, want_c = ctx.needs_input_grad[2:]
        grad_a = grad_b = grad_c = None
        if want_a or want_b:
            if not operands:
                stand_in = torch.empty((), dtype=grad.dtype, device=grad.device)
                operands = [stand_in.expand(shape) for shape in ctx.shapes]
            deterministic = torch.are_deterministic_algorithms_enabled()
            grad_a, grad_b = MATMUL_BACKWARD(
                grad, indices, *operands, ctx.semiring, want_a, want_b, deterministic
            )
        if want_c:
            grad_c = torch.where(indices == ADDEND_WON, grad, 0)
            if grad_c.shape != ctx.addend_shape:
                grad_c = widened(grad_c).sum_to_size(ctx.addend_shape).to(grad.dtype)
        return None, None, grad_a if want_a else None, grad_b if want_b else None, grad_c
