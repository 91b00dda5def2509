"""The best path through each of a batch of sequences."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_tropical._chain.sequences import checked_sequences
from torch_tropical._lengths import Lengths
from torch_tropical._matmul.vmap import stacked
from torch_tropical._torch import modes
from torch_tropical._torch.autocast import without_repeats
from torch_tropical._torch.indexing import link_sum, picked
from torch_tropical._torch.internals import is_wrapped, register_namedtuple
from torch_tropical._torch.library import register_derivatives

VITERBI = torch.ops.torch_tropical._viterbi.default


class ScoresAndPaths(NamedTuple):
    """Each sequence's best score, and the states that attain it."""

    scores: Tensor
    paths: Tensor


# Exported programs store this name, so it must never change.
register_namedtuple(ScoresAndPaths, serialized_type_name="torch_tropical.ScoresAndPaths")


def viterbi(
    emissions: Tensor,
    transitions: Tensor,
    *,
    initial: Tensor | None = None,
    final: Tensor | None = None,
    lengths: Lengths = None,
) -> ScoresAndPaths:
    """Finds the states whose initial, emission, transition and final scores have the largest sum.

    Args:
        emissions: A float tensor of shape ``(batch, time, states)``.
        transitions: ``transitions[..., i, j]`` scores the step from state i to state j, and -inf
            forbids it. Its shape is ``(states, states)``, or has four dimensions and broadcasts to
            ``(batch, time - 1, states, states)``.
        initial: Scores the first state. It broadcasts to ``(batch, states)``.
        final: Likewise, the state at each sequence's own last step.
        lengths: An integer from 1 to ``time`` for each sequence, as a tensor on any device, a
            list or a NumPy array. What lies past a sequence's length is ignored,
            even NaN.

    Returns:
        Differentiable ``scores`` of shape ``(batch,)``, and int64 ``paths`` of shape
        ``(batch, time)`` with -1 past the length. An impossible sequence has the score -inf, a path
        of -1 and zero gradient.
    """
    sequences = checked_sequences(emissions, transitions, initial, final, lengths)
    if modes.can_skip_autograd(*[x for x in sequences if x is not None]):
        result = modes.below_autograd(VITERBI, *sequences)
    else:
        result = VITERBI(*sequences)
    return ScoresAndPaths(result[0], result[1])


@torch.library.register_fake(VITERBI)
def _fake(emissions: Tensor, *_: Tensor | None) -> tuple[Tensor, Tensor]:
    batch, time, _states = emissions.shape
    return emissions.new_empty(batch), emissions.new_empty(batch, time, dtype=torch.int64)


def _with_derivatives(keys: modes.DispatchKeySet, *inputs: Any) -> tuple[Tensor, Tensor]:
    """PyTorch's own operators carry the derivatives, so every mode and order has them."""
    wanted = [x if x is not None and modes.wants_derivatives(x) else None for x in inputs]
    detached = [x if y is None else x.detach() for x, y in zip(inputs, wanted, strict=True)]
    scores, paths = modes.redispatch(VITERBI, keys, *detached)
    if any(x is not None for x in wanted):
        scores = _PathScores(paths).linked(scores, *wanted[:4])
    return scores, paths


register_derivatives(VITERBI, _with_derivatives)


def _is_constant(x: Tensor) -> bool:
    return not (is_wrapped(x) or modes.records_graph(x) or modes.has_tangent(x))


@torch.library.register_vmap(VITERBI)
def _batched(info: Any, dims: tuple[int | None, ...], *inputs: Any) -> Any:
    """One call on a longer batch, in which sequences that share their transitions are adjacent."""
    in_front: list[Any] = [
        x if x is None else stacked(x, dim) for x, dim in zip(inputs, dims, strict=True)
    ]
    emissions, transitions, *others = in_front
    mapped = int(dims[1] is None)  # Where the mapped dimension goes: before the batch, or after.
    sizes = info.batch_size, emissions.shape[1]

    def joined(x: Tensor) -> Tensor:
        return x.expand(*sizes, *x.shape[2:]).movedim(0, mapped).flatten(0, 1)

    if not mapped and _is_constant(transitions):  # Or flatten would copy what was expanded.
        transitions = without_repeats(transitions).expand(sizes[0], -1, -1, -1, -1)
    results = VITERBI(
        joined(emissions),
        transitions.flatten(0, 1),
        *[None if x is None else joined(x) for x in others],
    )
    return tuple(x.unflatten(0, sizes[::-1] if mapped else sizes) for x in results), (mapped,) * 2


class _PathScores:
    """Links scores to the entries along their paths. The tensors are shaped as in Sequences."""

    def __init__(self, paths: Tensor) -> None:
        batch, time = paths.shape
        self._on_path = paths >= 0
        self._states = paths.clamp(min=0)
        self._sequences = torch.arange(batch, device=paths.device)[:, None]
        self._steps = torch.arange(time, device=paths.device)

    def linked(
        self,
        scores: Tensor,
        emissions: Tensor | None,
        transitions: Tensor | None,
        initial: Tensor | None,
        final: Tensor | None,
    ) -> Tensor:
        """The same values, with derivatives in those tensors that are not None."""
        on_path, states = self._on_path, self._states
        total = scores
        if emissions is not None:
            total = total + link_sum(emissions.gather(2, states[..., None])[..., 0], on_path)
        if transitions is not None:
            total = total + self._link_moves(transitions)
        if initial is not None:
            total = total + link_sum(self._entries(initial, states[:, :1]), on_path[:, :1])
        if final is not None:
            last_states = states.gather(1, (on_path.sum(1, keepdim=True) - 1).clamp(min=0))
            total = total + link_sum(self._entries(final, last_states), on_path[:, :1])
        return total.to(scores.dtype)

    def _link_moves(self, transitions: Tensor) -> Tensor:
        if transitions.shape[1] == 0:
            return transitions.sum()
        # Step 0 has no move, but is only masked: a size of time - 1 would specialize a trace.
        steps, states = self._steps, self._states
        moves = self._entries(transitions, (steps - 1).clamp(min=0), states.roll(1, 1), states)
        return link_sum(moves, self._on_path & (steps > 0))

    def _entries(self, x: Tensor, *places: Tensor) -> Tensor:
        """x[sequence, *places], where x broadcasts. Expanding it would expand its gradient."""
        rows = self._sequences * x.shape[0] // self._sequences.shape[0]
        within = [
            place.clamp(max=size - 1) for place, size in zip(places, x.shape[1:], strict=True)
        ]
        # Transitions of every sequence and step are large, and each entry is picked once at most.
        is_shared = x.dim() == 2 or x.shape[0] == 1 or x.shape[1] == 1
        return picked(x, (rows, *within), is_shared)
