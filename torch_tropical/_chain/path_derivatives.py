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


class _Places(NamedTuple):
    """What each path takes. See PathScoring in csrc/chain/paths.h."""

    last_states: Tensor  # (batch, paths)
    states: Tensor  # From here on (batch, paths, time).
    takes_state: Tensor
    entries: Tensor
    takes_entry: Tensor

    def ends(self, position: int) -> Tensor:
        return self.states[..., 0] if position == 2 else self.last_states

    def linked(self, scores: Tensor, sequences: Sequences) -> Any:
        def changes_by(_: Sequence[Any], position: int, tangent: Tensor) -> list[Tensor]:
            return [self._gathered(position, tangent).to(scores.dtype)]

        return in_both_modes(lambda *_: scores, sequences[:4], _backward, changes_by, self)

    def _gathered(self, position: int, x: Tensor) -> Tensor:
        if position == 0:
            taken, is_taken = x.gather(2, self.states.mT).mT, self.takes_state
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


def _backward(grad: Tensor, saved: Sequence[Any], wanted: Sequence[bool]) -> list[Tensor | None]:
    places, inputs = _Places(*saved[:-4]), saved[-4:]
    gradients: list[Tensor | None] = [None] * 4
    grad, zero = grad.double()[..., None], grad.new_zeros((), dtype=torch.float64)
    amounts = torch.where(places.takes_state, grad, zero)
    if wanted[0]:
        own = amounts.to(widened_dtype(inputs[0].dtype)).mT
        gradients[0] = own.new_zeros(inputs[0].shape).scatter_add_(2, places.states.mT, own)
    if wanted[1]:
        shape = inputs[1].shape
        own = torch.where(places.takes_entry, grad, zero).reshape(-1)
        # An entry that many steps take would drift in float32. The others may be very many.
        if shape[0] != 1 and shape[1] != 1:
            own = own.to(widened_dtype(inputs[1].dtype))
        sums = own.new_zeros(inputs[1].numel())
        if inputs[1].numel() > 0:
            sums.scatter_add_(0, places.entries.reshape(-1), own)
        gradients[1] = sums.view(shape)
    for position in 2, 3:
        if wanted[position]:
            ends, states, own = places.ends(position), inputs[position].shape[1], amounts[..., 0]
            ends = torch.zeros_like(ends) if states == 1 else ends
            gradients[position] = own.new_zeros(ends.shape[0], states).scatter_add_(1, ends, own)
    return gradients


def wants_derivatives(sequences: Sequences) -> bool:
    return modes.wants_derivatives(*[x for x in sequences[:4] if x is not None])


def _score_with_derivatives(keys: modes.DispatchKeySet, *arguments: Any) -> Any:
    sequences = Sequences(*arguments[: OWN_ARGUMENTS.start])
    scores, *places = modes.redispatch(SCORE_PATHS, keys, *arguments)
    if wants_derivatives(sequences):
        scores = _Places(*places).linked(scores, sequences)
    return scores, *places


def _decode_with_derivatives(keys: modes.DispatchKeySet, *arguments: Any) -> Any:
    sequences = Sequences(*arguments[: OWN_ARGUMENTS.start])
    scores, paths = modes.redispatch(DECODE, keys, *arguments)
    if not wants_derivatives(sequences):
        return scores, paths
    # What a path takes does not depend on the scores.
    zero = torch.zeros((), device=paths.device)
    bare = *(zero.expand(x.shape) for x in sequences[:2]), None, None, *sequences[4:]
    return _Places(*call(SCORE_PATHS, *bare, paths)[1:]).linked(scores, sequences), paths


register_derivatives(SCORE_PATHS, _score_with_derivatives)
register_derivatives(DECODE, _decode_with_derivatives)
