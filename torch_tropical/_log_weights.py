"""The operator for the log product's derivatives, which csrc/ops/log_weights.h describes.

It is linear in each of its three weights, so each of its own derivatives is another call. It takes
the operands and the normalizers for constants.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import DispatchKeySet
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.function import _SingleLevelFunction

from torch_tropical._dispatch import has_tangent, records_graph, redispatch
from torch_tropical._library import LOG_WEIGHTS, REGISTRATIONS

ONTO_A, ONTO_B, ONTO_OUTPUTS = range(3)
Weights = Sequence[Tensor | None]


class Terms(NamedTuple):
    """The terms of a log product, each with its weight in its output."""

    normalizers: Tensor
    a: Tensor
    b: Tensor

    def summed(self, onto: int, weights: Weights) -> Tensor:
        result: Tensor = LOG_WEIGHTS(*self, *weights, onto)
        return result


def _replaced(weights: Weights, side: int, weight: Tensor | None) -> Weights:
    return [weight if position == side else x for position, x in enumerate(weights)]


class _WeightedSum(_SingleLevelFunction):
    """Links a finished sum to its weights: ((result, terms, weights, onto), x, y, z).

    The weights in the tuple have their tangents, and the inputs have none.
    """

    @staticmethod
    def forward(ctx: Any, call: tuple[Tensor, Terms, Weights, int], *_: Tensor | None) -> Tensor:
        result, terms, weights, ctx.onto = call
        ctx.save_for_backward(*terms, *weights)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        terms, weights = Terms(*saved[:3]), _replaced(saved[3:], ctx.onto, grad)
        return None, *(
            terms.summed(side, _replaced(weights, side, None)) if is_wanted else None
            for side, is_wanted in enumerate(ctx.needs_input_grad[1:])
        )


def _with_derivatives(keys: DispatchKeySet, *arguments: Any) -> Any:
    """Like PyTorch's own kernels, this serves one level of torch.func, and passes the call on."""
    terms, weights, onto = Terms(*arguments[:3]), arguments[3:6], arguments[6]
    pairs = [torch._unpack_dual(x, 0) if has_tangent(x) else (x, None) for x in weights]
    primals = [primal for primal, _ in pairs]
    result = redispatch(LOG_WEIGHTS, keys, *terms, *primals, onto)
    if records_graph(*[x for x in primals if x is not None]):
        with enable_single_level_autograd_function():
            apply = _WeightedSum.apply  # type: ignore[attr-defined]
            result = apply((result, terms, weights, onto), *primals)
    changes = [
        terms.summed(onto, _replaced(primals, side, tangent))
        for side, (_, tangent) in enumerate(pairs)
        if tangent is not None
    ]
    return torch._make_dual(result, sum(changes[1:], changes[0]), 0) if changes else result


REGISTRATIONS.impl(LOG_WEIGHTS, _with_derivatives, "Autograd", with_keyset=True)
