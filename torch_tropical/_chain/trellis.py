"""The forward algorithm's trellis, and its derivatives in every mode and of every order.

An arc from i to j has the weight exp(alpha[t - 1, i] + transition + emission[t, j] - alpha[t, j]).
The two operators of csrc/chain/propagation.h are linear maps made of those weights, so each of
their own derivatives is a few more calls of the same two. All their tensors have time first.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from torch_tropical._chain.operators import (
    FORWARD_ALGORITHM,
    ONTO_ARCS,
    ONTO_SOURCES,
    ONTO_TARGETS,
    OWN_ARGUMENTS,
    PROPAGATE,
    SUM_ARCS,
    call,
)
from torch_tropical._chain.path_derivatives import wants_derivatives
from torch_tropical._chain.sequences import Sequences
from torch_tropical._torch import modes
from torch_tropical._torch.autograd import in_both_modes, primal_of
from torch_tropical._torch.library import register_derivatives

Factors = Sequence[Tensor | None]  # Of the sources, the arcs and the targets.
Gradients = Sequence[Tensor | None]


class Trellis(NamedTuple):
    sequences: Sequences
    alphas: Tensor
    normalizers: Tensor
    shifts: Tensor

    def propagated(
        self, sources: Tensor | None, backward: bool, last_sources: Tensor | None = None
    ) -> Tensor:
        return cast(Tensor, call(PROPAGATE, *self.arguments(), sources, last_sources, backward))

    def summed(self, onto: int, factors: Factors) -> Tensor:
        return cast(Tensor, call(SUM_ARCS, *self.arguments(), *factors, onto))

    def arguments(self) -> tuple[Any, ...]:
        return *self.sequences, *self[1:]

    def where_reached(self, x: Tensor) -> Tensor:
        """A tangent or gradient of padding or of -inf is often NaN, and would spread."""
        return torch.where(self.alphas != -torch.inf, x, 0)

    def of_emissions(self, tangent: Tensor) -> Tensor:
        return self.where_reached(tangent.transpose(0, 1).double())

    def of_transitions(self, tangent: Tensor) -> Tensor:
        return torch.where(self.sequences.transitions > -torch.inf, tangent.double(), 0)

    def like_emissions(self, x: Tensor) -> Tensor:
        emissions = self.sequences.emissions
        layout = torch.contiguous_format if emissions.is_contiguous() else torch.preserve_format
        return x.transpose(0, 1).to(emissions.dtype, memory_format=layout)

    def at_last_step(self, x: Tensor) -> Tensor:
        """Keeps only each sequence's last step of x, which broadcasts to the alphas."""
        time, lengths = self.alphas.shape[0], self.sequences.lengths
        steps = torch.arange(1, time + 1, device=x.device)[:, None, None]
        return torch.where(steps == (time if lengths is None else lengths[:, None]), x, 0)


def _trellis_in(arguments: Sequence[Any]) -> Trellis:
    return Trellis(Sequences(*arguments[: OWN_ARGUMENTS.start]), *arguments[OWN_ARGUMENTS][:3])


def forward_algorithm(sequences: Sequences, with_weights: bool) -> tuple[Tensor, Tensor, Trellis]:
    """The totals, the probabilities of the last states, and the trellis, all in float64."""
    emissions, transitions = sequences[:2]
    states = emissions.shape[2]
    is_dense = sequences.first_offset is None and sequences.arcs is None
    if is_dense and transitions.shape[2:] != (states, states):
        sequences = Sequences(emissions, transitions.expand(-1, -1, states, states), *sequences[2:])
    totals, endings, *trellis = call(FORWARD_ALGORITHM, *sequences, with_weights)
    return totals, endings, Trellis(sequences, *trellis)


def _restored(first_offset: int | None, count: int, saved: Sequence[Any]) -> tuple[Any, ...]:
    trellis = _trellis_in([*saved[:5], first_offset, *saved[6:]])
    return trellis, *saved[len(trellis.arguments()) : count]


def _linked(
    result: Tensor,
    inputs: Sequence[Tensor | None],
    kept: tuple[Any, ...],
    backward: Callable[..., Gradients],
    change: Callable[..., Tensor],
) -> Any:
    """`kept` is a trellis and further tensors.

    The two rules are backward(*kept, grad, wanted) and change(*kept, position, tangent).
    """
    arguments = kept[0].arguments()
    constants = *arguments[:5], None, *arguments[6:], *kept[1:]  # Only tensors can be saved.
    restored = partial(_restored, arguments[5], len(constants))
    return in_both_modes(
        lambda *_: result,
        inputs,
        lambda grad, saved, wanted: backward(*restored(saved), grad, wanted),
        lambda _, *which: [change(*restored([primal_of(x) for x in constants]), *which)],
        constants,
    )


# The forward algorithm. A result is saved before it gets its tangent, so where forward mode goes
# through a backward pass, that computes its own result again.


def _gradients(trellis: Trellis, adjoints: Tensor, wanted: Sequence[bool]) -> Gradients:
    """Those of the emissions, the transitions and the initial scores."""
    return (
        trellis.like_emissions(adjoints) if wanted[0] else None,
        trellis.summed(ONTO_ARCS, (None, None, adjoints)) if wanted[1] else None,
        adjoints[0] if wanted[2] else None,
    )


def _alphas_backward(trellis: Trellis, grad: Tensor, wanted: Sequence[bool]) -> Gradients:
    if modes.has_tangent(*trellis.sequences[:3]):
        trellis = forward_algorithm(trellis.sequences, True)[2]
    return _gradients(trellis, trellis.propagated(trellis.where_reached(grad), True), wanted)


def _alphas_change(trellis: Trellis, position: int, tangent: Tensor) -> Tensor:
    if position == 0:
        sources = trellis.of_emissions(tangent)
    elif position == 1:
        sources = trellis.summed(ONTO_TARGETS, (None, trellis.of_transitions(tangent), None))
    else:
        steps = torch.arange(trellis.alphas.shape[0], device=tangent.device)[:, None, None]
        sources = trellis.where_reached(torch.where(steps == 0, tangent.double(), 0))
    return trellis.propagated(sources, False)


def _weighted(endings: Tensor, x: Tensor) -> Tensor:
    return endings * torch.where(endings != 0, x, 0)


def _through_softmax(endings: Tensor, x: Tensor) -> Tensor:
    weighted = _weighted(endings, x)
    return weighted - endings * weighted.sum(1, keepdim=True)


def _endings_backward(trellis: Trellis, endings: Tensor, grad: Tensor, _: Any) -> Gradients:
    if modes.has_tangent(*trellis.sequences[:4]):
        endings = forward_algorithm(trellis.sequences, True)[1]
    of_last = _through_softmax(endings, grad)
    return trellis.at_last_step(of_last), None if trellis.sequences.final is None else of_last


def _endings_change(trellis: Trellis, endings: Tensor, position: int, tangent: Tensor) -> Tensor:
    of_last = trellis.at_last_step(tangent).sum(0) if position == 0 else tangent
    return _through_softmax(endings, of_last)


def _totals_backward(
    trellis: Trellis, endings: Tensor, grad: Tensor, wanted: Sequence[bool]
) -> Gradients:
    # A gradient of 0 stays 0, even where the total is NaN.
    of_last = torch.where(endings.isnan() & (grad == 0)[:, None], 0, endings) * grad[:, None]
    adjoints = trellis.propagated(None, True, of_last)
    return *_gradients(trellis, adjoints, wanted), of_last if wanted[3] else None


def _totals_change(trellis: Trellis, endings: Tensor, position: int, tangent: Tensor) -> Tensor:
    if position < 3:
        tangent = trellis.at_last_step(_alphas_change(trellis, position, tangent)).sum(0)
    return _weighted(endings, tangent).sum(1)


def _forward_with_derivatives(keys: modes.DispatchKeySet, *arguments: Any) -> Any:
    sequences = Sequences(*arguments[: OWN_ARGUMENTS.start])
    if not wants_derivatives(sequences):
        return modes.redispatch(FORWARD_ALGORITHM, keys, *arguments)
    totals, endings, alphas, *constants = modes.redispatch(
        FORWARD_ALGORITHM, keys, *sequences, True
    )
    kept: tuple[Any, ...] = (Trellis(sequences, alphas, *constants),)
    alphas = _linked(alphas, sequences[:3], kept, _alphas_backward, _alphas_change)
    trellis = Trellis(sequences, alphas, *constants)
    kept = trellis, endings
    endings = _linked(endings, (alphas, sequences.final), kept, _endings_backward, _endings_change)
    totals = _linked(totals, sequences[:4], (trellis, endings), _totals_backward, _totals_change)
    return totals, endings, *(x if arguments[-1] else x[:0] for x in trellis[1:])


# A propagation. Its inputs are the emissions, the transitions, the alphas and the sources.


def _propagation_backward(
    backward: bool, trellis: Trellis, sources: Tensor, result: Tensor, grad: Tensor, wanted: Any
) -> Gradients:
    if modes.has_tangent(*trellis.sequences[:2], trellis.alphas, sources):
        result = trellis.propagated(sources, backward)
    grad = trellis.where_reached(grad)
    adjoint = trellis.propagated(grad, not backward)
    # Each pair is the sources and the result: of the propagation that goes forward, and the other.
    pairs = (grad, adjoint), (sources, result)
    (forward_sources, ahead), (backward_sources, behind) = pairs if backward else pairs[::-1]
    return (
        trellis.like_emissions(behind * (ahead - forward_sources)) if wanted[0] else None,
        trellis.summed(ONTO_ARCS, (ahead, None, behind)) if wanted[1] else None,
        behind * forward_sources - ahead * backward_sources if wanted[2] else None,
        adjoint if wanted[3] else None,
    )


def _propagation_change(
    backward: bool, trellis: Trellis, sources: Tensor, result: Tensor, position: int, tangent: Any
) -> Tensor:
    def scaling(onto: int, rates: Tensor) -> Tensor:
        """The change as the weights of all arcs out of each source, or into each target, grow."""
        if (onto == ONTO_SOURCES) == backward:
            return trellis.propagated(rates * (result - sources), backward)
        return trellis.propagated(rates * result, backward) - rates * result

    if position == 0:
        return scaling(ONTO_TARGETS, trellis.of_emissions(tangent))
    if position == 1:
        rates = trellis.of_transitions(tangent)
        factors = (None, rates, result) if backward else (result, rates, None)
        tangent = trellis.summed(ONTO_SOURCES if backward else ONTO_TARGETS, factors)
    elif position == 2:
        return scaling(ONTO_SOURCES, tangent) - scaling(ONTO_TARGETS, tangent)
    return trellis.propagated(tangent, backward)


def _propagate_with_derivatives(keys: modes.DispatchKeySet, *arguments: Any) -> Any:
    trellis, (sources, last_sources, backward) = _trellis_in(arguments), arguments[-3:]
    result = modes.redispatch(PROPAGATE, keys, *arguments)
    inputs = *trellis.sequences[:2], trellis.alphas
    if not modes.wants_derivatives(*inputs, *[x for x in (sources, last_sources) if x is not None]):
        return result
    if last_sources is not None:
        at_ends = trellis.at_last_step(last_sources)
        sources = at_ends if sources is None else sources + at_ends
    elif sources is None:
        sources = torch.zeros_like(result)
    rules = partial(_propagation_backward, backward), partial(_propagation_change, backward)
    return _linked(result, (*inputs, sources), (trellis, sources, result), *rules)


# A sum over arcs. Its inputs are the emissions, the transitions, the alphas and the three factors.


def _replaced(factors: Factors, side: int, factor: Tensor | None) -> Factors:
    return [factor if position == side else x for position, x in enumerate(factors)]


def _times(x: Tensor, factor: Tensor | None) -> Tensor:
    return x if factor is None else x * factor


def _sum_backward(onto: int, trellis: Trellis, *rest: Any) -> Gradients:
    *own_factors, grad, wanted = rest
    is_of_arcs = onto == ONTO_ARCS
    grad = trellis.of_transitions(grad) if is_of_arcs else trellis.where_reached(grad)
    factors = _replaced(own_factors, onto, grad)
    of_logs = wanted[2], wanted[1], wanted[0] or wanted[2]
    of_factors = wanted[3:]
    sums = [
        trellis.summed(side, _replaced(factors, side, None)) if any(reasons) else None
        for side, reasons in enumerate(zip(of_logs, of_factors, strict=True))
    ]
    by_source, by_arc, by_target = (
        cast(Tensor, _times(cast(Tensor, x), factor) if is_needed else None)
        for x, factor, is_needed in zip(sums, factors, of_logs, strict=True)
    )
    return (
        trellis.like_emissions(by_target) if wanted[0] else None,
        by_arc,
        by_source - by_target if wanted[2] else None,
        *(x if is_wanted else None for x, is_wanted in zip(sums, of_factors, strict=True)),
    )


def _sum_change(onto: int, trellis: Trellis, *rest: Any) -> Tensor:
    *factors, position, tangent = rest

    def scaling(side: int, rates: Tensor) -> Tensor:
        if side == onto:
            return trellis.summed(onto, factors) * rates
        return trellis.summed(onto, _replaced(factors, side, _times(rates, factors[side])))

    if position == 0:
        return scaling(ONTO_TARGETS, trellis.of_emissions(tangent))
    if position == 1:
        return scaling(ONTO_ARCS, trellis.of_transitions(tangent))
    if position == 2:
        return scaling(ONTO_SOURCES, tangent) - scaling(ONTO_TARGETS, tangent)
    return trellis.summed(onto, _replaced(factors, position - 3, tangent))


def _sum_with_derivatives(keys: modes.DispatchKeySet, *arguments: Any) -> Any:
    trellis, (*factors, onto) = _trellis_in(arguments), arguments[-4:]
    result = modes.redispatch(SUM_ARCS, keys, *arguments)
    inputs = *trellis.sequences[:2], trellis.alphas, *factors
    rules = partial(_sum_backward, onto), partial(_sum_change, onto)
    return _linked(result, inputs, (trellis, *factors), *rules)


register_derivatives(FORWARD_ALGORITHM, _forward_with_derivatives)
register_derivatives(PROPAGATE, _propagate_with_derivatives)
register_derivatives(SUM_ARCS, _sum_with_derivatives)
