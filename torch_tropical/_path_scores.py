"""Links scores to the entries along their paths, so that they have derivatives."""

import torch
from torch import Tensor

from torch_tropical._picking import picked


class PathScores:
    """Takes tensors in the form of _sequences.Sequences."""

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
        """Never expands x."""
        family = self._sequences * x.shape[0] // self._sequences.shape[0]
        within = [
            place.clamp(max=size - 1) for place, size in zip(places, x.shape[1:], strict=True)
        ]
        # Transitions of every sequence and step are large, and each entry is picked once at most.
        is_shared = x.dim() == 2 or x.shape[0] == 1 or x.shape[1] == 1
        return picked(x, (family, *within), is_shared)


def link_sum(entries: Tensor, used: Tensor, dim: int = 1) -> Tensor:
    """Has the derivatives of the sum along dim, and a value that leaves the score as it is.

    That value is zero, unless an entry is infinite or NaN. Then the score already is.
    """
    entries = torch.where(used, entries, 0)
    return (entries - entries.detach().nan_to_num(0, 0, 0)).sum(dim)


def with_derivatives_of(similar: Tensor, values: Tensor) -> Tensor:
    """The values, with the derivatives of a tensor that equals them but for rounding."""
    return torch.where(similar.isfinite(), values + (similar - similar.detach()), similar)
