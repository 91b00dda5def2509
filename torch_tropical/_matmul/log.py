"""The derivatives of the product in the log semiring.

All come from the operator log_weights in csrc/torch/matmul.h. It is linear in each of its three
weights, so each of its own derivatives is another call. Its other inputs are constants.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from torch_tropical._dtypes import widened
from torch_tropical._torch import modes
from torch_tropical._torch.autograd import in_both_modes, link, recomputed_gradients
from torch_tropical._torch.library import LOG_PRODUCT, LOG_WEIGHTS, register_derivatives

ONTO_A, ONTO_B, ONTO_OUTPUTS = range(3)
Weights = Sequence[Tensor | None]


class Terms(NamedTuple):
    """The terms of a log product, each with its weight in its output."""

    normalizers: Tensor
    a: Tensor
    b: Tensor

    def summed(self, onto: int, weights: Weights) -> Tensor:
        return cast(Tensor, LOG_WEIGHTS(*self, *weights, onto))


def _replaced(weights: Weights, side: int, weight: Tensor | None) -> Weights:
    return [weight if position == side else x for position, x in enumerate(weights)]


def _weights_backward(
    onto: int, grad: Tensor, saved: Sequence[Any], wanted: Sequence[bool]
) -> Weights:
    terms, weights = Terms(*saved[:3]), _replaced(saved[3:], onto, grad)
    return [
        terms.summed(side, _replaced(weights, side, None)) if is_wanted else None
        for side, is_wanted in enumerate(wanted)
    ]


def _with_derivatives(keys: modes.DispatchKeySet, *arguments: Any) -> Any:
    terms, weights, onto = arguments[:3], arguments[3:6], arguments[6]

    def compute(*primals: Tensor | None) -> Any:
        return modes.redispatch(LOG_WEIGHTS, keys, *terms, *primals, onto)

    def changes_by(primals: Weights, side: int, tangent: Tensor) -> list[Tensor]:
        return [Terms(*terms).summed(onto, _replaced(primals, side, tangent))]

    return in_both_modes(compute, weights, partial(_weights_backward, onto), changes_by, terms)


register_derivatives(LOG_WEIGHTS, _with_derivatives)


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


def _surrogate(normalizers: Tensor, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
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


def _product_backward(grad: Tensor, saved: Sequence[Tensor], wanted: Sequence[bool]) -> Weights:
    normalizers, *inputs = saved  # Those are a, b, and c if there is one.
    if torch.is_grad_enabled():
        return recomputed_gradients(partial(_surrogate, normalizers), inputs, wanted, widened(grad))
    terms, weights = Terms(normalizers, *inputs[:2]), (None, None, widened(grad).contiguous())
    sums = [terms.summed(side, weights) if wanted[side] else None for side in (ONTO_A, ONTO_B)]
    if any(wanted[2:]):
        addend = _addend_terms(normalizers, inputs[2])
        sums.append(addend.summed(ONTO_A, (None, None, weights[2][..., None, None]))[..., 0, 0])
    else:
        sums.append(None)  # Autograd drops it where there is no c.
    return [x if x is None else x.to(dtype=grad.dtype) for x in sums]


def log_product(
    keys: modes.DispatchKeySet, c: Tensor | None, a: Tensor, b: Tensor
) -> tuple[Tensor, Tensor]:
    inputs = (a, b) if c is None else (a, b, c)
    if modes.is_transformed(*inputs):
        constants = [x if x is None else x.detach() for x in (c, a, b)]
        values, normalizers = modes.redispatch(LOG_PRODUCT, keys, *constants)
        surrogate = _surrogate(normalizers, *inputs)
        return (values + (surrogate - surrogate.detach())).to(values.dtype), normalizers
    values, normalizers = modes.redispatch(LOG_PRODUCT, keys, c, a, b)
    if modes.records_graph(*inputs):
        values = link(values, inputs, _product_backward, (normalizers, *inputs))
    return values, normalizers


register_derivatives(LOG_PRODUCT, log_product)
