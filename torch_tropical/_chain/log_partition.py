"""The sum over all paths through each of a batch of sequences."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_tropical._chain.sequences import checked_sequences
from torch_tropical._dtypes import widened
from torch_tropical._lengths import Lengths
from torch_tropical._matmul.vmap import expanded, stacked
from torch_tropical._torch import library, modes
from torch_tropical._torch.autocast import entrywise, without_repeats
from torch_tropical._torch.autograd import link, recomputed_gradients, suits_kernels
from torch_tropical._torch.internals import is_jit_tracing

_MOST_STATES_IN_FLOAT64 = 64
_MOST_STEPS_IN_FLOAT32 = 256
_WIDEST_SPREAD_IN_FLOAT32 = 32

# csrc/torch/chain.h describes the arguments of these two.
LOG_CHAIN = torch.ops.torch_tropical._log_chain.default
_BACKWARD = torch.ops.torch_tropical._log_chain_backward.default
_Results = tuple[Tensor, Tensor, Tensor]


def log_partition(
    emissions: Tensor,
    transitions: Tensor,
    *,
    initial: Tensor | None = None,
    final: Tensor | None = None,
    lengths: Lengths = None,
) -> Tensor:
    """The forward algorithm: for each sequence, the log of the sum of exp(score) over all paths.

    The arguments are those of :func:`viterbi`. The gradient in ``emissions`` holds the probability
    of each state at each step. An impossible sequence gives -inf, and zero gradient.
    """
    emissions, transitions, initial, final, lengths = checked_sequences(
        emissions, transitions, initial, final, lengths
    )
    batch, time, states = emissions.shape
    nothing = emissions.new_zeros(())
    first, last = (nothing if x is None else x for x in (initial, final))
    ends = torch.full((batch,), time, device=emissions.device) if lengths is None else lengths
    is_within = torch.arange(time, device=emissions.device) < ends[:, None]
    first, last = first.expand(batch, states), last.expand(batch, states)
    offset: Tensor | int = 0
    if _suits_float32(emissions, transitions, first, last):
        (scores, by_step), (moves, by_move) = (
            _split_maxima(emissions, 1),
            _split_maxima(transitions, 2),
        )
        (first, at_first), (last, at_last) = _split_maxima(first, 1), _split_maxima(last, 1)
        offset = (
            (by_step * is_within).sum(1) + (by_move * is_within[:, 1:]).sum(1) + at_first + at_last
        )
    else:
        scores, moves = emissions.double(), entrywise(Tensor.double, transitions)
        first, last = first.double(), last.double()
    alphas, shifts, _ = LOG_CHAIN(first, scores, moves.expand(-1, -1, states, states), False)

    steps = (ends - 1).clamp(0, time - 1)[None]
    alpha = alphas.gather(0, steps[..., None].expand(1, batch, states))[0]
    shift = (shifts.nan_to_num(0, 0, 0).T * is_within).sum(1, dtype=torch.float64) + offset
    total = library.MATMUL(alpha[:, None], last[..., None], "log")[:, 0, 0] + shift
    return torch.where((ends >= 1) & (ends <= time), total, torch.nan).to(emissions.dtype)


def _suits_float32(emissions: Tensor, transitions: Tensor, first: Tensor, last: Tensor) -> bool:
    """float32 rounds a state that trails the best by far coarsely, yet it may dominate in the end.

    That cannot happen if no transition is forbidden and the scores lie close together. With few
    states float64 is as quick. A trace always takes float64, so that it serves any input.
    """
    if emissions.dtype == torch.float64 or torch.compiler.is_compiling() or is_jit_tracing():
        return False
    _, time, states = emissions.shape
    if states <= _MOST_STATES_IN_FLOAT64 or not 1 < time <= _MOST_STEPS_IN_FLOAT32:
        return False
    moves, *scores = (without_repeats(x.detach()) for x in (transitions, emissions, first, last))
    spreads = [x.amax(-1) - x.masked_fill(x.isneginf(), torch.inf).amin(-1) for x in scores]
    spreads.append(moves.amax((-2, -1)) - moves.amin((-2, -1)))
    is_wide = (torch.cat([x.flatten().float() for x in spreads]) > _WIDEST_SPREAD_IN_FLOAT32).any()
    return modes.can_read(is_wide, emissions.device) and not is_wide


def _split_maxima(x: Tensor, dims: int) -> tuple[Tensor, Tensor]:
    """x less its maxima over the last dims, and those. A large offset would cost float32 digits."""
    distinct = without_repeats(x) if modes.can_skip_autograd(x) else x
    tops = distinct.detach().amax(tuple(range(-dims, 0)), keepdim=True)
    offsets = widened(tops).nan_to_num(0, 0, 0)
    return (distinct - offsets).expand(x.shape), offsets.flatten(-dims - 1).double()


@torch.library.register_fake(LOG_CHAIN)
def _fake(initial: Tensor, emissions: Tensor, _: Tensor, with_normalizers: bool) -> _Results:
    shape = emissions.shape[-2], *initial.shape
    normalizers = initial.new_empty(*shape, library.NORMALIZER_SIZE if with_normalizers else 0)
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
    zero = transitions[..., :0].sum()  # Gives the transitions of a single step a gradient of 0.
    alpha, alphas, shifts = initial + first + zero, [], []
    for step in range(len(later) + 1):
        shifts.append(alpha.detach().amax(-1))
        alphas.append(alpha - shifts[-1].nan_to_num(0, 0, 0)[..., None])
        if step < len(later):
            moves = matrices[step % len(matrices)]
            alpha = library.MATMUL(alphas[-1][..., None, :], moves, "log")[..., 0, :] + later[step]
    return torch.stack(alphas), torch.stack(shifts)


def _backward(grad: Tensor, saved: Sequence[Tensor], wanted: Sequence[bool]) -> Any:
    alphas, normalizers, *inputs = saved
    if not suits_kernels(grad):
        return recomputed_gradients(lambda *x: _step_by_step(*x)[0], inputs, wanted, grad)
    adjoints, of_transitions = modes.below_autograd(
        _BACKWARD, grad, alphas, normalizers, inputs[2], wanted[2]
    )
    return adjoints[0], adjoints.movedim(0, -2), of_transitions if wanted[2] else None


def _with_derivatives(keys: modes.DispatchKeySet, *arguments: Any) -> Any:
    inputs = arguments[:3]
    if modes.is_transformed(*inputs):
        alphas, shifts = _step_by_step(*inputs)
        return alphas, shifts, alphas.new_empty(*alphas.shape, 0)
    if not modes.records_graph(*inputs):
        return modes.redispatch(LOG_CHAIN, keys, *arguments)
    alphas, shifts, normalizers = modes.redispatch(LOG_CHAIN, keys, *inputs, True)
    alphas = link(alphas, inputs, _backward, (alphas, normalizers, *inputs))
    return alphas, shifts, normalizers if arguments[3] else normalizers[..., :0]


library.register_derivatives(LOG_CHAIN, _with_derivatives)


@torch.library.register_vmap(LOG_CHAIN, lib=library.REGISTRATIONS)
def _batched(info: Any, dims: Sequence[int | None], *args: Any) -> tuple[Any, Any]:
    *scores, transitions = map(stacked, args[:3], dims)
    scores = [expanded(x, info.batch_size) for x in scores]
    return LOG_CHAIN(*scores, transitions, args[3]), (1, 1, 1)
