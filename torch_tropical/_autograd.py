"""The operators' kernels at the Autograd key.

Ordinary reverse mode runs the backward kernel. Forward mode, torch.func and higher derivatives go
through WinningTerms instead: torch.library.register_autograd would give them a silent zero.
The log semiring has no indices, and a module of its own.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKeySet

from torch_tropical._backward import HasTangentError, narrowed, narrowest_index_dtype, record
from torch_tropical._dispatch import is_transformed, records_graph, redispatch, seem_untransformed
from torch_tropical._library import (
    ADDMM,
    ADDMM_WITH_INDICES,
    MATMUL,
    MATMUL_BACKWARD,
    MATMUL_WITH_INDICES,
    REGISTRATIONS,
)
from torch_tropical._log_product import log_product
from torch_tropical._no_gradient import without_gradient
from torch_tropical._semirings import adds_by_function, find_semiring
from torch_tropical._winning_terms import WinningTerms


def _with_indices(
    keys: DispatchKeySet, inputs: tuple[Tensor, ...], semiring: str, index_dtype: torch.dtype
) -> Any:
    """The inputs are (a, b) or (c, a, b)."""
    *addend, a, b = inputs
    operator = ADDMM_WITH_INDICES if addend else MATMUL_WITH_INDICES
    if records_graph(*inputs) and seem_untransformed(inputs):
        values, indices = redispatch(operator, keys, *inputs, semiring, index_dtype=index_dtype)
        try:
            return record((values, narrowed(indices, a), semiring), a, b, *addend), indices
        except HasTangentError:  # Inside a compiled graph.
            pass
    transformed = is_transformed(*inputs)
    tensors = [x.detach() for x in inputs] if transformed else inputs
    values, indices = redispatch(operator, keys, *tensors, semiring, index_dtype=index_dtype)
    if transformed:
        values = WinningTerms(a, b, indices, find_semiring(semiring)).values(values, *addend)
    elif records_graph(*inputs):
        values = record((values, narrowed(indices, a), semiring), a, b, *addend)
    return values, indices


def _differentiable(
    operator: Any, keys: DispatchKeySet, inputs: tuple[Tensor, ...], semiring: str
) -> Any:
    """The values of matmul or addmm."""
    *addend, a, b = inputs
    if semiring == "log":
        return log_product(keys, addend[0] if addend else None, a, b)[0]
    if adds_by_function(semiring):
        return without_gradient(
            partial(redispatch, operator, keys, *inputs, semiring), inputs, semiring
        )
    return _with_indices(keys, inputs, semiring, narrowest_index_dtype(a))[0]


def _matmul(keys: DispatchKeySet, a: Tensor, b: Tensor, semiring: str = "max_plus") -> Any:
    if records_graph(a, b) or is_transformed(a, b):
        return _differentiable(MATMUL, keys, (a, b), semiring)
    return redispatch(MATMUL, keys, a, b, semiring)


def _matmul_with_indices(
    keys: DispatchKeySet,
    a: Tensor,
    b: Tensor,
    semiring: str = "max_plus",
    *,
    index_dtype: torch.dtype = torch.int64,
) -> Any:
    return _with_indices(keys, (a, b), semiring, index_dtype)


def _addmm(
    keys: DispatchKeySet, c: Tensor, a: Tensor, b: Tensor, semiring: str = "max_plus"
) -> Any:
    if records_graph(c, a, b) or is_transformed(c, a, b):
        return _differentiable(ADDMM, keys, (c, a, b), semiring)
    return redispatch(ADDMM, keys, c, a, b, semiring)


def _addmm_with_indices(
    keys: DispatchKeySet,
    c: Tensor,
    a: Tensor,
    b: Tensor,
    semiring: str,
    *,
    index_dtype: torch.dtype,
) -> Any:
    return _with_indices(keys, (c, a, b), semiring, index_dtype)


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
    return redispatch(
        MATMUL_BACKWARD, keys, grad, indices, a, b, semiring, want_a, want_b, deterministic
    )


REGISTRATIONS.impl(MATMUL, _matmul, "Autograd", with_keyset=True)
REGISTRATIONS.impl(MATMUL_WITH_INDICES, _matmul_with_indices, "Autograd", with_keyset=True)
REGISTRATIONS.impl(ADDMM, _addmm, "Autograd", with_keyset=True)
REGISTRATIONS.impl(ADDMM_WITH_INDICES, _addmm_with_indices, "Autograd", with_keyset=True)
REGISTRATIONS.impl(MATMUL_BACKWARD, _matmul_backward, "Autograd", with_keyset=True)
