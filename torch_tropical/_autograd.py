"""The operators' kernels at the Autograd key.

Ordinary reverse mode runs the backward kernel. Forward mode, torch.func and higher derivatives go
through WinningTerms instead: torch.library.register_autograd would give them a silent zero.
"""

from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKeySet

from torch_tropical._dispatch import below_autograd, is_transformed, records_graph
from torch_tropical._library import MATMUL, MATMUL_BACKWARD, MATMUL_WITH_INDICES
from torch_tropical._semirings import find_semiring
from torch_tropical._winning_terms import WinningTerms


def _redispatch(operator: Any, keys: DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
    lower_keys = keys & torch._C._after_autograd_keyset
    return below_autograd(operator.redispatch, lower_keys, *args, **kwargs)


def _narrowest_index_dtype(a: Tensor) -> torch.dtype:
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


class _TropicalMatmul(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        a: Tensor,
        b: Tensor,
        semiring: str,
        index_dtype: torch.dtype,
        keys: DispatchKeySet,
    ) -> tuple[Tensor, Tensor]:
        values, indices = _redispatch(
            MATMUL_WITH_INDICES, keys, a, b, semiring, index_dtype=index_dtype
        )
        narrowest = _narrowest_index_dtype(a)
        saved_indices = (
            indices.to(narrowest) if narrowest.itemsize < index_dtype.itemsize else indices
        )
        operands = (a, b) if find_semiring(semiring).derivative else ()
        ctx.save_for_backward(saved_indices, *operands)
        ctx.semiring, ctx.shapes = semiring, (a.shape, b.shape)
        ctx.mark_non_differentiable(indices)
        ctx.set_materialize_grads(False)
        return values, indices

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * 5
        indices, *operands = ctx.saved_tensors
        if not operands:
            stand_in = torch.empty((), dtype=grad.dtype, device=grad.device)
            operands = [stand_in.expand(shape) for shape in ctx.shapes]
        want_a, want_b = ctx.needs_input_grad[:2]
        deterministic = torch.are_deterministic_algorithms_enabled()
        grad_a, grad_b = MATMUL_BACKWARD(
            grad, indices, *operands, ctx.semiring, want_a, want_b, deterministic
        )
        return grad_a if want_a else None, grad_b if want_b else None, None, None, None


def _matmul(keys: DispatchKeySet, a: Tensor, b: Tensor, semiring: str = "max_plus") -> Any:
    if is_transformed(a, b) or records_graph(a, b):
        return _matmul_with_indices(keys, a, b, semiring, index_dtype=_narrowest_index_dtype(a))[0]
    return _redispatch(MATMUL, keys, a, b, semiring)


def _matmul_with_indices(
    keys: DispatchKeySet,
    a: Tensor,
    b: Tensor,
    semiring: str = "max_plus",
    *,
    index_dtype: torch.dtype = torch.int64,
) -> Any:
    if is_transformed(a, b):
        values, indices = _redispatch(
            MATMUL_WITH_INDICES, keys, a.detach(), b.detach(), semiring, index_dtype=index_dtype
        )
        return WinningTerms(a, b, indices, find_semiring(semiring)).values(values), indices
    if records_graph(a, b):
        return _TropicalMatmul.apply(a, b, semiring, index_dtype, keys)
    return _redispatch(MATMUL_WITH_INDICES, keys, a, b, semiring, index_dtype=index_dtype)


def _matmul_backward(
    keys: DispatchKeySet,
    grad: Tensor,
    indices: Tensor,
    a: Tensor,
    b: Tensor,
    semiring: str,
    want_a: bool,
    want_b: bool,
    deterministic: bool,
) -> Any:
    if is_transformed(grad, a, b) or records_graph(grad, a, b):
        terms = WinningTerms(a, b, indices, find_semiring(semiring))
        return (
            terms.gradient(0, grad) if want_a else grad.new_empty(0),
            terms.gradient(1, grad) if want_b else grad.new_empty(0),
        )
    return _redispatch(
        MATMUL_BACKWARD, keys, grad, indices, a, b, semiring, want_a, want_b, deterministic
    )


_registrations = torch.library.Library("torch_tropical", "IMPL")
_registrations.impl(MATMUL, _matmul, "Autograd", with_keyset=True)
_registrations.impl(MATMUL_WITH_INDICES, _matmul_with_indices, "Autograd", with_keyset=True)
_registrations.impl(MATMUL_BACKWARD, _matmul_backward, "Autograd", with_keyset=True)
