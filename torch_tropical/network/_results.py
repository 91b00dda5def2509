"""The value of a contraction, and the states of its summed labels that attain it."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_tropical._path_semirings import PathSemiring, UserPathSemiring
from torch_tropical.network._network import Network


class Results(NamedTuple):
    value: Tensor
    states: Tensor | None = None  # A row for each summed label, shaped like the value.

    @staticmethod
    def allocate(network: Network, like: Tensor, keeps_states: bool) -> "Results":
        shape = network.shape_of(network.output)
        rows = len(network.summed)
        states = like.new_zeros((rows, *shape), dtype=torch.int64) if keeps_states else None
        return Results(like.new_empty(shape), states)

    def at(self, *place: slice) -> "Results":
        states = None if self.states is None else self.states[(slice(None), *place)]
        return Results(self.value[place], states)

    def flattened(self) -> list[Tensor]:
        """Those that exist, each with one last dimension for the output."""
        outputs = self.value.numel()
        rows = [] if self.states is None else [self.states.view(len(self.states), outputs)]
        return [self.value.view(outputs), *rows]

    def improve(self, later: "Results", semiring: PathSemiring) -> None:
        """The kernels' tie rule: a later term must be strictly better, or the first NaN."""
        if isinstance(semiring, UserPathSemiring) and semiring.sums:
            self.value.copy_(semiring.add(self.value, later.value.to(self.value.dtype)))
            return
        no_better = torch.ge if semiring.minimizes else torch.le
        stays = no_better(later.value, self.value).logical_or_(self.value.isnan())
        for own, other in zip(self, later, strict=True):
            if own is not None and other is not None:
                torch.where(stays, own, other, out=own)
