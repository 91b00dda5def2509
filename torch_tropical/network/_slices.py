"""The slices of a contraction that one process runs, and the arena that they share."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from tqdm import tqdm

from torch_tropical.network import _ranks
from torch_tropical.network._budget import Budget, Dtypes
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._steps import Summing

_SECONDS_BEFORE_PROGRESS = 2
_Slices = TypeVar("_Slices", bound="Slices")


@dataclass(frozen=True)
class Options:
    keeps_states: bool = False
    group: Any = None
    progress: bool = False
    agreed_limit: int | None = None  # What the group's ranks take in place of the default.

    def budget(
        self,
        contraction: Contraction,
        device: torch.device,
        dtypes: Dtypes,
        summing: Summing | None = None,
    ) -> Budget:
        network, limits = contraction.network, contraction.limits
        budget = limits.budget(network, self.keeps_states, dtypes, device, summing)
        if self.agreed_limit is not None:
            budget = replace(budget, limit=self.agreed_limit)
        return contraction.affordable(budget, device) if self.group is None else budget


class Slice(NamedTuple):
    starts: dict[int, int]  # The first state of each held label.
    block: tuple[slice, ...]  # Its part of the output.


class Slices:
    """A context, which shows the progress. The slices' terms are taken `rounds` times."""

    def __init__(
        self,
        contraction: Contraction,
        budget: Budget,
        like: Tensor,
        options: Options,
        rounds: int = 1,
    ) -> None:
        self.network, self.path = contraction.network, contraction.encoded_path
        slicing = contraction.feasible_slicing(budget)
        self.first, *self.later = slicing.passes
        self._numbers = range(slicing.first_slices)
        self.splits_sums = budget.splits_sums(self.first.network)
        self.is_shared = options.group is not None and slicing.first_slices > 1
        if options.group is not None:
            cuts = [(part.held, part.network.sizes) for part in slicing.passes]
            task = budget.keeps_states, budget.dtypes, budget.summing
            _ranks.check_same_work(
                (self.network, contraction.path, cuts, task), options.group, like.device
            )
        if self.is_shared:
            self._numbers = _ranks.share_of(self._numbers, options.group)
        self.arena = like.new_empty(int(slicing.arena_bytes), dtype=torch.uint8)

        terms = float(self._numbers.stop - self._numbers.start) * self.first.measured.terms
        terms = rounds * terms + sum(part.measured.terms for part in self.later)
        self._bar = _progress_bar(terms) if options.progress else None

    def __enter__(self: _Slices) -> _Slices:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def __iter__(self) -> Iterator[Slice]:
        sizes, lengths = self.network.sizes, self.first.network.sizes
        for number in self._numbers:
            starts = {}
            for label in self.first.held:
                number, place = divmod(number, sizes[label] // lengths[label])
                starts[label] = place * lengths[label]
            corner = ((starts.get(label, 0), lengths[label]) for label in self.network.output)
            yield Slice(starts, tuple(slice(x, x + length) for x, length in corner))

    def moved(self, tensors: Sequence[Tensor], starts: dict[int, int]) -> Sequence[Tensor]:
        """The steps read as many states of a label as the slice has, from the first on."""
        if not starts:
            return tensors
        moved = []
        for tensor, labels in zip(tensors, self.network.inputs, strict=True):
            for dim, label in enumerate(labels):
                if start := starts.get(label):
                    tensor = tensor.narrow(dim, start, tensor.shape[dim] - start)
            moved.append(tensor)
        return moved

    def move_states(self, states: Tensor, starts: dict[int, int]) -> None:
        """The steps choose within a block, and leave a single state alone."""
        for label, start in starts.items():
            if label in self.network.summed:
                row = states[self.network.summed[label]]
                (row.add_ if self.first.network.sizes[label] > 1 else row.fill_)(start)

    def follow(self, work: Iterable[float]) -> None:
        """Takes a run of steps to its end."""
        for terms in work:
            if self._bar is not None:
                if self.arena.is_cuda:
                    torch.cuda.current_stream(self.arena.device).synchronize()
                self._bar.update(terms)


def _progress_bar(terms: float) -> "tqdm[Any]":
    return tqdm(total=terms, unit=" terms", unit_scale=True, delay=_SECONDS_BEFORE_PROGRESS)
