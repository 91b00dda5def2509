"""The derivatives of the product in the log semiring."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKeySet

from torch_tropical._dispatch import is_transformed, records_graph, redispatch
from torch_tropical._library import LOG_PRODUCT, REGISTRATIONS
from torch_tropical._log_weights import ONTO_A, ONTO_B, ONTO_OUTPUTS, Terms
from torch_tropical._picking import widened
from torch_tropical._recomputing import pulled_back


def _addend_terms(normalizers: Tensor, c: Tensor) -> Terms:
    """Each output is a batch of its own, whose one term is an entry of c plus 0."""
    zeros = c.new_zeros(()).expand(*normalizers.shape[:-1], 1, 1)
    return Terms(normalizers[..., None, None, :], c[..., None, None], zeros)


def _growth(x: Tensor) -> Tensor:
    """Ones, with the derivatives of exp(x) over its present value."""
    # The tangent of -inf or NaN is often NaN itself, and would spread from padding to all else.
    change = torch.where(x > -torch.inf, widened(x), 0)
    change.detach().zero_()  # x - x.detach() would be NaN at +inf.
    return change.exp()


def _link(normalizers: Tensor, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    """Has the product's derivatives, in every mode and of every order, but not its value."""
    terms = Terms(normalizers, a.detach(), b.detach())
    growth = terms.summed(ONTO_OUTPUTS, (_growth(a), _growth(b), None))
    if c is not None:
        addend = _addend_terms(normalizers, c.detach())
        weights = _growth(c)[..., None, None], None, None
        growth = growth + addend.summed(ONTO_OUTPUTS, weights)[..., 0, 0]
    # An output of -inf has no weights, and one of NaN must not turn a zero gradient into NaN.
    has_weights = growth > 0
    return torch.where(has_weights, torch.where(has_weights, growth, 1).log(), growth)


class LogProduct(torch.autograd.Function):
    """Links a finished product to its inputs: ((values, normalizers), a, b, c or nothing)."""

    @staticmethod
    def forward(ctx: Any, product: tuple[Tensor, Tensor], *inputs: Tensor) -> Tensor:
        values, normalizers = product
        ctx.save_for_backward(normalizers, *inputs)
        return values

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        normalizers, *inputs = ctx.saved_tensors
        wanted = ctx.needs_input_grad[1:]
        if torch.is_grad_enabled():
            return None, *pulled_back(partial(_link, normalizers), inputs, wanted, widened(grad))
        terms, weights = Terms(normalizers, *inputs[:2]), (None, None, widened(grad).contiguous())
        sums = [terms.summed(side, weights) if wanted[side] else None for side in (ONTO_A, ONTO_B)]
        if any(wanted[2:]):
            addend = _addend_terms(normalizers, inputs[2])
            sums.append(addend.summed(ONTO_A, (None, None, weights[2][..., None, None]))[..., 0, 0])
        else:
            sums.append(None)  # Autograd drops it where there is no c.
        return None, *(x if x is None else x.to(grad.dtype) for x in sums)


_record = super(torch.autograd.Function, LogProduct).apply


def log_product(
    keys: DispatchKeySet, c: Tensor | None, a: Tensor, b: Tensor
) -> tuple[Tensor, Tensor]:
    inputs = (a, b) if c is None else (a, b, c)
    if is_transformed(*inputs):
        constants = [x if x is None else x.detach() for x in (c, a, b)]
        values, normalizers = redispatch(LOG_PRODUCT, keys, *constants)
        link = _link(normalizers, *inputs)
        return (values + (link - link.detach())).to(values.dtype), normalizers
    values, normalizers = redispatch(LOG_PRODUCT, keys, c, a, b)
    if records_graph(*inputs):
        values = _record((values, normalizers), *inputs)
    return values, normalizers


REGISTRATIONS.impl(LOG_PRODUCT, log_product, "Autograd", with_keyset=True)
