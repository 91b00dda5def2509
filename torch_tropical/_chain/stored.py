"""The operators that programs exported by release 0.1.0 name, in terms of the present ones."""

import math

import torch
from torch import Tensor

from torch_tropical._chain.operators import DECODE
from torch_tropical._chain.sequences import Sequences
from torch_tropical._chain.trellis import Trellis, forward_algorithm
from torch_tropical._torch.library import REGISTRATIONS


def _viterbi(
    emissions: Tensor,
    transitions: Tensor,
    initial: Tensor | None,
    final: Tensor | None,
    lengths: Tensor | None,
) -> tuple[Tensor, Tensor]:
    scores, paths = DECODE(*Sequences(emissions, transitions, initial, final, lengths), 1)
    return scores.squeeze(1), paths.squeeze(1)


def _in_one_batch(transitions: Tensor, batch: torch.Size) -> Tensor:
    if all(size == 1 for size in transitions.shape[:-3]):
        return transitions.reshape(1, *transitions.shape[-3:])
    return transitions.expand(*batch, -1, -1, -1).flatten(0, -4)


def _log_chain(
    initial: Tensor, emissions: Tensor, transitions: Tensor, _with_normalizers: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The alphas, with time first, are true once raised by the shifts up to their step."""
    batch, (time, states) = emissions.shape[:-2], emissions.shape[-2:]
    count = math.prod(batch)
    scores = emissions.reshape(count, time, states)
    sequences = Sequences(scores, _in_one_batch(transitions, batch), initial.reshape(count, states))
    _, alphas, normalizers, _ = forward_algorithm(sequences, True)[2]
    # Blocks of time have their own shifts, so each is found from the step's best state.
    high, low, total = normalizers.unbind(-1)
    lowering = (high + scores.detach().transpose(0, 1) - alphas.detach()) + (low + total.log())
    shifts = lowering.gather(2, alphas.argmax(2, keepdim=True))[..., 0].nan_to_num(0, 0, 0)
    results = alphas, shifts, normalizers
    return tuple(x.reshape(time, *batch, *x.shape[2:]).to(emissions.dtype) for x in results)  # type: ignore[return-value]


def _log_chain_backward(
    grad: Tensor, alphas: Tensor, normalizers: Tensor, transitions: Tensor, want_transitions: bool
) -> tuple[Tensor, Tensor]:
    time, batch, states = alphas.shape[0], alphas.shape[1:-1], alphas.shape[-1]
    own = alphas.double().reshape(time, math.prod(batch), states)
    matrices = _in_one_batch(transitions, batch).double()
    weights = normalizers.double().reshape(*own.shape, -1)
    # With shifts that match no table, every step goes arc by arc.
    shifts = own.new_full(own.shape[:2], torch.nan)
    trellis = Trellis(Sequences(own.transpose(0, 1), matrices), own, weights, shifts)
    adjoints = trellis.propagated(grad.double().reshape(own.shape), True)
    gradient = alphas.new_empty(0)
    if want_transitions:
        summed = trellis.summed(1, (None, None, adjoints))
        whole = summed if len(summed) == 1 else summed.unflatten(0, batch)
        gradient = (
            whole.sum_to_size(transitions.shape) if len(summed) > 1 else whole.view_as(transitions)
        )
    return adjoints.reshape(alphas.shape).to(alphas.dtype), gradient.to(alphas.dtype)


for _schema, _function in {
    "_viterbi(Tensor emissions, Tensor transitions, Tensor? initial, Tensor? final, "
    "Tensor? lengths) -> (Tensor, Tensor)": _viterbi,
    "_log_chain(Tensor initial, Tensor emissions, Tensor transitions, bool with_normalizers) -> "
    "(Tensor, Tensor, Tensor)": _log_chain,
    "_log_chain_backward(Tensor grad, Tensor alphas, Tensor normalizers, Tensor transitions, "
    "bool want_transitions) -> (Tensor, Tensor)": _log_chain_backward,
}.items():
    REGISTRATIONS.impl(REGISTRATIONS.define(_schema), _function, "CompositeImplicitAutograd")
