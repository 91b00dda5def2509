"""The forward algorithm's operators: their rules for fake tensors and autograd.

csrc/ops/log_chain.h describes their arguments.
"""

from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKeySet

from torch_tropical._dispatch import below_autograd, is_transformed, records_graph, redispatch
from torch_tropical._library import MATMUL, NORMALIZER_SIZE, REGISTRATIONS
from torch_tropical._recomputing import pulled_back, suits_kernels

LOG_CHAIN = torch.ops.torch_tropical._log_chain.default
_BACKWARD = torch.ops.torch_tropical._log_chain_backward.default
_Results = tuple[Tensor, Tensor, Tensor]


@torch.library.register_fake(LOG_CHAIN)
def _fake(initial: Tensor, emissions: Tensor, _: Tensor, with_normalizers: bool) -> _Results:
    shape = emissions.shape[-2], *initial.shape
    normalizers = initial.new_empty(*shape, NORMALIZER_SIZE if with_normalizers else 0)
    return initial.new_empty(shape), initial.new_empty(shape[:-1]), normalizers


@torch.library.register_fake(_BACKWARD)
def _fake_backward(
    grad: Tensor, alphas: Tensor, normalizers: Tensor, transitions: Tensor, want_transitions: bool
) -> tuple[Tensor, Tensor]:
    shape = transitions.shape if want_transitions else 0
    return alphas.new_empty(alphas.shape), alphas.new_empty(shape)


def _step_by_step(initial: Tensor, emissions: Tensor, transitions: Tensor) -> tuple[Tensor, Tensor]:
    """The alphas and the shifts, from products that have every mode of differentiation."""
    first, *later = emissions.unbind(-2)
    matrices = transitions.unbind(-3)
    link = transitions[..., :0].sum()  # 0, for a single step, whose transitions get zero gradient.
    alpha, alphas, shifts = initial + first + link, [], []
    for step in range(len(later) + 1):
        shifts.append(alpha.detach().amax(-1))
        alphas.append(alpha - shifts[-1].nan_to_num(0, 0, 0)[..., None])
        if step < len(later):
            moves = matrices[step % len(matrices)]
            alpha = MATMUL(alphas[-1][..., None, :], moves, "log")[..., 0, :] + later[step]
    return torch.stack(alphas), torch.stack(shifts)


class _LogChain(torch.autograd.Function):
    """Links finished alphas to their inputs: ((alphas, normalizers), *inputs)."""

    @staticmethod
    def forward(ctx: Any, chain: tuple[Tensor, Tensor], *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*chain, *inputs)
        return chain[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        alphas, normalizers, *inputs = ctx.saved_tensors
        wanted = ctx.needs_input_grad[1:]
        if not suits_kernels(grad):
            return None, *pulled_back(lambda *x: _step_by_step(*x)[0], inputs, wanted, grad)
        arguments = grad, alphas, normalizers, inputs[2], wanted[2]
        adjoints, of_transitions = below_autograd(_BACKWARD, *arguments)
        return None, adjoints[0], adjoints.movedim(0, -2), of_transitions if wanted[2] else None


def _with_derivatives(keys: DispatchKeySet, *arguments: Any) -> Any:
    inputs = arguments[:3]
    if is_transformed(*inputs):
        alphas, shifts = _step_by_step(*inputs)
        return alphas, shifts, alphas.new_empty(*alphas.shape, 0)
    if not records_graph(*inputs):
        return redispatch(LOG_CHAIN, keys, *arguments)
    alphas, shifts, normalizers = redispatch(LOG_CHAIN, keys, *inputs, True)
    alphas = super(torch.autograd.Function, _LogChain).apply((alphas, normalizers), *inputs)
    return alphas, shifts, normalizers if arguments[3] else normalizers[..., :0]


REGISTRATIONS.impl(LOG_CHAIN, _with_derivatives, "Autograd", with_keyset=True)
