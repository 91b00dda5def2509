"""The derivatives of a path's score, which is linear in the entries along the path.

PyTorch's own gathers and scatters carry them, so every mode and order has them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_tropical._chain.operators import DECODE, OWN_ARGUMENTS, SCORE_PATHS, call
from torch_tropical._chain.sequences import Sequences
from torch_tropical._dtypes import widened_dtype
from torch_tropical._torch import modes
from torch_tropical._torch.autograd import in_both_modes
from torch_tropical._torch.library import register_derivatives


class Places(NamedTuple):
    """What each path takes. See PathScoring in csrc/chain/paths.h."""

    last_states: Tensor  # (batch, paths)
    states: Tensor  # From here on (batch, paths, time).
    takes_state: Tensor
    entries: Tensor
    takes_entry: Tensor
    columns: Tensor  # Of the emissions.

    def ends(self, position: int) -> Tensor:
        return self.states[..., 0] if position == 2 else self.last_states

    def linked(self, scores: Tensor, sequences: Sequences) -> Any:
        def changes_by(_: Sequence[Any], position: int, tangent: Tensor) -> list[Tensor]:
            return [self._gathered(position, tangent).to(scores.dtype)]

        return in_both_modes(lambda *_: scores, sequences[:4], _backward, changes_by, self)

    def _gathered(self, position: int, x: Tensor) -> Tensor:
        if position == 0:
            taken, is_taken = x.gather(2, self.columns.mT).mT, self.takes_state
        elif position == 1:
            if x.numel() == 0:
                return x.sum().expand(self.last_states.shape)
            taken = x.reshape(-1).gather(0, self.entries.reshape(-1)).view(self.entries.shape)
            is_taken = self.takes_entry
        else:
            ends = self.ends(position).clamp(max=x.shape[1] - 1)
            taken = x.expand(ends.shape[0], -1).gather(1, ends)[..., None]
            is_taken = self.takes_state[..., :1]
        return torch.where(is_taken, taken, 0).sum(2, dtype=torch.float64)

    def add_gradients(self, grad: Tensor, sums: Sequence[Tensor | None]) -> None:
        """Adds in place to the gradient of each of the four scores that is given one.

        Those of the initial and final scores have a row for each sequence.
        """
        grad, zero = grad[..., None], grad.new_zeros(())
        amounts = torch.where(self.takes_state, grad, zero)
        of_emissions, of_transitions = sums[:2]
        if of_emissions is not None:
            of_emissions.scatter_add_(2, self.columns.mT, amounts.mT.to(of_emissions.dtype))
        if of_transitions is not None and of_transitions.numel() > 0:
            of_arcs = torch.where(self.takes_entry, grad, zero).to(of_transitions.dtype)
            of_transitions.view(-1).scatter_add_(0, self.entries.reshape(-1), of_arcs.reshape(-1))
        for position in 2, 3:
            if (own := sums[position]) is not None:
                ends = self.ends(position)
                ends = torch.zeros_like(ends) if own.shape[1] == 1 else ends
                own.scatter_add_(1, ends, amounts[..., 0].to(own.dtype))


def _backward(grad: Tensor, saved: Sequence[Any], wanted: Sequence[bool]) -> list[Tensor | None]:
    places, inputs = Places(*saved[:-4]), saved[-4:]
    # Under vmap the sums must be mapped if either the gradient or the path is.
    like = grad[:, :0] + places.last_states[:, :0]

    def zeros(position: int, x: Tensor) -> Tensor:
        if position > 1:
            return like.new_zeros(grad.shape[0], x.shape[1], dtype=torch.float64)
        # An entry that many steps take would drift in float32. The others may be very many.
        is_shared = position == 1 and (x.shape[0] == 1 or x.shape[1] == 1)
        return like.new_zeros(x.shape, dtype=torch.float64 if is_shared else widened_dtype(x.dtype))

    sums = [zeros(i, x) if wanted[i] else None for i, x in enumerate(inputs)]
    places.add_gradients(grad, sums)
    return sums


def wants_derivatives(sequences: Sequences) -> bool:
    return modes.wants_derivatives(*[x for x in sequences[:4] if x is not None])


def _score_with_derivatives(keys: modes.DispatchKeySet, *arguments: Any) -> Any:
    sequences = Sequences(*arguments[: OWN_ARGUMENTS.start])
    scores, *places = modes.redispatch(SCORE_PATHS, keys, *arguments)
    if wants_derivatives(sequences):
        scores = Places._make([*places, places[1]]).linked(scores, sequences)
    return scores, *places


def _decode_with_derivatives(keys: modes.DispatchKeySet, *arguments: Any) -> Any:
    sequences, (labels, _) = Sequences(*arguments[: OWN_ARGUMENTS.start]), arguments[OWN_ARGUMENTS]
    scores, paths = modes.redispatch(DECODE, keys, *arguments)
    if not wants_derivatives(sequences):
        return scores, paths
    # What a path takes does not depend on the scores.
    batch, time, columns = sequences.emissions.shape
    shapes = (batch, time, columns if labels is None else labels.shape[1]), sequences[1].shape
    zero = torch.zeros((), device=paths.device)
    bare = Sequences(zero.expand(shapes[0]), zero.expand(shapes[1]), None, None, *sequences[4:])
    _, *places = call(SCORE_PATHS, *bare, paths)
    taken = places[1]
    if labels is not None:
        taken = labels.gather(1, taken.flatten(1)).view(taken.shape).clamp(0, columns - 1)
    return Places._make([*places, taken]).linked(scores, sequences), paths


register_derivatives(SCORE_PATHS, _score_with_derivatives)
register_derivatives(DECODE, _decode_with_derivatives)
