"""The products' kernels at the Autograd key.

Ordinary reverse mode runs the backward kernel. Forward mode, torch.func and higher derivatives go
through WinningTerms instead: torch.library.register_autograd would give them a silent zero.
Sums that have no winning term take their derivatives from _semiring/shared_gradient.py.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, int16

from torch_tropical._dtypes import widened
from torch_tropical._matmul.checks import split_semiring
from torch_tropical._matmul.narrow_log import is_narrow, link_narrow
from torch_tropical._matmul.winning_terms import WinningTerms
from torch_tropical._semiring.no_gradient import without_gradient
from torch_tropical._semiring.semiring import adds_by_function, find_semiring, shares_gradient
from torch_tropical._semiring.shared_gradient import Structure
from torch_tropical._torch import library, modes
from torch_tropical._torch.autocast import register_autocast
from torch_tropical._torch.autograd import HasTangentError, link, suits_kernels

_DENSE = Structure(library.SUM_TERMS, library.WEIGH_TERMS)


def narrowest_index_dtype(a: Tensor | None) -> torch.dtype:
    shape = () if a is None else a.shape  # The operator refuses None, with a better message.
    k = shape[-1] if shape else 0
    if type(k) is int and k <= 2**15:  # The usual case, at half the cost.
        return int16
    longest = (int16, 2**15), (torch.int32, 2**31)
    return next((dtype for dtype, most in longest if modes.is_surely(k <= most)), torch.int64)


def link_product(
    values: Tensor, indices: Tensor, semiring: str, inputs: Sequence[Tensor]
) -> Tensor:
    """The inputs are (a, b) or (c, a, b)."""
    a, b, c = inputs[-2], inputs[-1], inputs[0] if len(inputs) == 3 else None
    if indices.dtype is not int16:  # They are kept until the backward pass.
        narrowest = narrowest_index_dtype(a)
        if narrowest.itemsize < indices.itemsize:
            indices = indices.to(dtype=narrowest)  # The keyword saves trying it as a device.
    reads_operands = find_semiring(semiring).gradient_to and (a.requires_grad or b.requires_grad)
    saved = (indices, a, b) if reads_operands else (indices,)
    backward = partial(_backward, semiring, a.shape, b.shape, None if c is None else c.shape)
    return link(values, inputs if c is None else (a, b, c), backward, saved)


def addend_gradient(grad: Tensor, indices: Tensor, shape: torch.Size) -> Tensor:
    won = torch.where(indices == library.ADDEND_WON, grad, 0)
    return won if won.shape == shape else widened(won).sum_to_size(shape).to(grad.dtype)


def _backward(
    semiring: str,
    a_shape: torch.Size,
    b_shape: torch.Size,
    c_shape: Any,
    grad: Tensor,
    saved: Sequence[Tensor],
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    (indices, *operands), (want_a, want_b, *want_c) = saved, wanted
    grad_a = grad_b = grad_c = None
    if any(want_c):  # First, so that its temporaries are gone before the large gradients come.
        grad_c = addend_gradient(grad, indices, c_shape)
    if want_a or want_b:
        if not operands:  # Only their shapes are read.
            entry = indices.new_empty((), dtype=grad.dtype)  # A DTensor, if the indices are one.
            operands = [entry.expand(a_shape), entry.expand(b_shape)]
        deterministic = torch.are_deterministic_algorithms_enabled()
        arguments = grad, indices, *operands, semiring, want_a, want_b, deterministic
        if type(grad) is Tensor and suits_kernels(grad):  # Saves the trip through autograd.
            grad_a, grad_b = modes.below_autograd(library.MATMUL_BACKWARD, *arguments)
        else:
            grad_a, grad_b = library.MATMUL_BACKWARD(*arguments)
    # Autograd drops the last where there is no c.
    return grad_a if want_a else None, grad_b if want_b else None, grad_c


def _with_indices(
    keys: modes.DispatchKeySet, inputs: Any, semiring: str, index_dtype: torch.dtype, records: bool
) -> Any:
    operator = library.ADDMM_WITH_INDICES if len(inputs) == 3 else library.MATMUL_WITH_INDICES
    if records and modes.seem_untransformed(inputs):
        values, indices = modes.redispatch(
            operator, keys, *inputs, semiring, index_dtype=index_dtype
        )
        try:
            return link_product(values, indices, semiring, inputs), indices
        except HasTangentError:  # Forward mode inside a compiled graph shows only this way.
            pass
    transformed = modes.is_transformed(*inputs)
    tensors = [x.detach() for x in inputs] if transformed else inputs
    values, indices = modes.redispatch(operator, keys, *tensors, semiring, index_dtype=index_dtype)
    if transformed:
        *addend, a, b = inputs
        values = WinningTerms(a, b, indices, find_semiring(semiring)).values(values, *addend)
    elif records:
        values = link_product(values, indices, semiring, inputs)
    return values, indices


def _values_and_indices(
    keys: modes.DispatchKeySet, *arguments: Any, index_dtype: torch.dtype = torch.int64
) -> Any:
    inputs, semiring = split_semiring(arguments)
    return _with_indices(keys, inputs, semiring, index_dtype, modes.records_graph(*inputs))


def _differentiable(
    operator: Any, keys: modes.DispatchKeySet, inputs: Any, semiring: str, records: bool
) -> Any:
    if (
        semiring == "log"
        and len(inputs) == 2
        and modes.seem_untransformed(inputs)
        and is_narrow(*inputs)
    ):
        with suppress(HasTangentError):
            values = modes.redispatch(operator, keys, *inputs, semiring)
            return link_narrow(_DENSE, values, *inputs)
    if shares_gradient(semiring):
        c = inputs[0] if len(inputs) == 3 else None
        return _DENSE.sum_terms(keys, c, *inputs[-2:], semiring)[0]
    if adds_by_function(semiring):
        compute = partial(modes.redispatch, operator, keys, *inputs, semiring)
        return without_gradient(compute, inputs, semiring)
    return _with_indices(keys, inputs, semiring, narrowest_index_dtype(inputs[-2]), records)[0]


def _matmul(keys: modes.DispatchKeySet, a: Tensor, b: Tensor, semiring: str = "max_plus") -> Any:
    if (records := modes.records_graph(a, b)) or modes.is_transformed(a, b):
        return _differentiable(library.MATMUL, keys, (a, b), semiring, records)
    return modes.redispatch(library.MATMUL, keys, a, b, semiring)


def _addmm(
    keys: modes.DispatchKeySet, c: Tensor, a: Tensor, b: Tensor, semiring: str = "max_plus"
) -> Any:
    if (records := modes.records_graph(c, a, b)) or modes.is_transformed(c, a, b):
        return _differentiable(library.ADDMM, keys, (c, a, b), semiring, records)
    return modes.redispatch(library.ADDMM, keys, c, a, b, semiring)


def _matmul_backward(keys: modes.DispatchKeySet, *arguments: Any) -> Any:
    grad, indices, a, b, semiring, want_a, want_b, _ = arguments
    if not modes.wants_derivatives(grad, a, b):
        return modes.redispatch(library.MATMUL_BACKWARD, keys, *arguments)
    terms = WinningTerms(a, b, indices, find_semiring(semiring))
    return (
        terms.gradient(0, grad) if want_a else grad.new_empty(0),
        terms.gradient(1, grad) if want_b else grad.new_empty(0),
    )


library.register_derivatives(library.MATMUL, _matmul)
library.register_derivatives(library.ADDMM, _addmm)
for _operator in library.MATMUL_WITH_INDICES, library.ADDMM_WITH_INDICES:
    library.register_derivatives(_operator, _values_and_indices)
library.register_derivatives(library.MATMUL_BACKWARD, _matmul_backward)
# As in PyTorch, autocast leaves a call with out= alone.
for _operator in *library.PRODUCTS, library.SUM_TERMS:
    register_autocast(_operator)
