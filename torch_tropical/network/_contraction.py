"""A network with its order of contraction, and the slicing that each way of running it needs."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from torch_tropical.network import _free_memory
from torch_tropical.network._budget import Budget, Pass
from torch_tropical.network._caches import cached
from torch_tropical.network._executor import MACHINES, kind_of
from torch_tropical.network._network import Labels, Network, Path, encode_path
from torch_tropical.network._order import Cost, Effort, find_path, path_cost
from torch_tropical.network._refusals import TooCostlyError, too_little_memory
from torch_tropical.network._slice_choice import slice_to_fit
from torch_tropical.network._task import Task

_MOST_SECONDS = 2 * 3600
_SECONDS_PER_OPERAND = 2e-6  # The host's time in each slice.
_SECONDS_PER_SLICE = 1e-4
_MOST_SLICINGS = 16  # In the cache of a contraction. Each number of samples has its own.
_LONGEST_PREFIX = 64  # More labels make more slices than can run, so they are not tried one by one.
_cached_path = cached(lambda _, network, *__: network.items)(find_path)


@dataclass(frozen=True)
class Limits:
    memory: int | None
    terms: float | None

    def memory_on(self, device: torch.device) -> int:
        return _free_memory.half_of_device(device) if self.memory is None else self.memory

    def lowered(
        self,
        budget: Budget,
        needed: float,
        device: torch.device,
        share: float = _free_memory.USUAL_SHARE,
    ) -> Budget:
        """A default limit gives way where the process cannot get what a run needs."""
        if self.memory is not None:
            return budget
        limit = _free_memory.affordable(budget.limit, min(needed, budget.limit), device, share)
        return budget if limit == budget.limit else replace(budget, limit=limit)

    def budget(self, network: Network, task: Task, device: torch.device) -> Budget:
        return Budget(network.nonempty, self.memory_on(device), task, kind_of(device))

    def terms_on(self, device: str, per_second: float | None = None) -> float:
        default = _MOST_SECONDS * (per_second or MACHINES[device].terms_per_second)
        return default if self.terms is None else self.terms


@dataclass(frozen=True)
class Slicing:
    budget: Budget
    passes: list[Pass]
    fits: bool

    @property
    def labels(self) -> Labels:
        return self.passes[0].held

    @cached_property
    def first_slices(self) -> int:
        whole, part = self.budget.network, self.passes[0].network
        return math.prod(-(-whole.sizes[label] // part.sizes[label]) for label in self.labels)

    @property
    def slices(self) -> int:
        return self.first_slices + len(self.passes) - 1

    @cached_property
    def terms(self) -> float:
        first, *later = (part.measured.terms for part in self.passes)
        return first * float(min(self.first_slices, 2**1023)) + sum(later)

    @cached_property
    def seconds(self) -> float:
        per_slice = _SECONDS_PER_SLICE + _SECONDS_PER_OPERAND * len(self.budget.network.inputs)
        rate = self.budget.task.terms_per_second(self.budget.device)
        return self.terms / rate + min(self.slices, 2**1000) * per_slice

    @cached_property
    def arena_bytes(self) -> float:
        return max(part.measured.arena_bytes for part in self.passes)

    @cached_property
    def peak_bytes(self) -> float:
        scratch = max(part.measured.scratch_bytes for part in self.passes)
        return self.arena_bytes + scratch + self.budget.fixed_bytes(self.passes[0].network)


@dataclass(frozen=True)
class Contraction:
    """A run slices the first labels of `sliced`, and finds more if all are too few."""

    network: Network
    path: Path
    sliced: Labels
    limits: Limits
    _slicings: dict[Budget, Slicing] = field(default_factory=dict, compare=False, repr=False)

    @cached_property
    def encoded_path(self) -> Tensor:
        return encode_path(self.path)

    @cached_property
    def unsliced_cost(self) -> Cost:
        return path_cost(self.network.nonempty, self.path)

    def batched(self, size: int) -> "Contraction":
        """With one more label, in front of the output and every operand. It is sliced first."""
        network, new = self.network, len(self.network.sizes)
        inputs = tuple((new, *labels) for labels in network.inputs)
        batched = Network(inputs, (new, *network.output), (*network.sizes, size))
        return Contraction(batched, self.path, (new, *self.sliced), self.limits)

    def is_too_costly(self, device: str) -> bool:
        """Even before slicing. This is far quicker to tell than what the steps would need."""
        return self.unsliced_cost.terms > self.limits.terms_on(device)

    def check_cost(self, device: torch.device) -> None:
        if self.is_too_costly(kind := kind_of(device)):
            width, terms = self.unsliced_cost
            raise TooCostlyError(width, terms, terms / MACHINES[kind].terms_per_second, kind)

    def slicing(self, budget: Budget) -> Slicing:
        slicing = self._slicings.get(budget)
        if slicing is None:
            if len(self._slicings) >= _MOST_SLICINGS:
                self._slicings.clear()
            slicing = self._slicings[budget] = self._slice(budget)
        return slicing

    def affordable(self, budget: Budget, device: torch.device) -> Budget:
        if self.limits.memory is not None:
            return budget
        needed = self.slicing(budget).peak_bytes
        lowered = self.limits.lowered(budget, needed, device)
        if lowered is budget or self.slicing(lowered).fits:
            return lowered
        return self.limits.lowered(budget, needed, device, _free_memory.GREATEST_SHARE)

    def is_refused(self, slicing: Slicing) -> bool:
        """Whether it has too many terms, or would take too long."""
        too_slow = slicing.fits and self.limits.terms is None and slicing.seconds > _MOST_SECONDS
        return too_slow or slicing.terms > self.limits.terms_on(slicing.budget.device)

    def feasible_slicing(self, budget: Budget) -> Slicing:
        slicing = self.slicing(budget)
        if self.is_refused(slicing):
            remark = ", when sliced to fit the memory limit" if slicing.slices > 1 else ""
            if (levels := budget.task.reducer.levels) > 1:
                remark += f", for up to {levels:,} levels. Fewer levels take less"
            figures = self.unsliced_cost.width, slicing.terms, slicing.seconds
            raise TooCostlyError(*figures, budget.device, remark)
        if not slicing.fits:
            needed = budget.needed(self.path, tuple(range(len(budget.network.sizes))))
            raise too_little_memory(budget.limit, needed, is_default=self.limits.memory is None)
        return slicing

    def fitted(
        self, budget: Budget, seed: int | None, effort: Effort | None = None
    ) -> "Contraction":
        """Sliced for that budget. With a seed, the path may change to suit."""
        if self._is_hopeless(budget):
            return self
        path, sliced = slice_to_fit(
            *(budget.network, self.path, self.sliced, budget.excess),
            keeps_indices=budget.keeps_every_step,
            seed=seed,
            effort=effort or Effort(budget.device, self.limits.terms_on(budget.device)),
        )
        return Contraction(self.network, path, sliced, self.limits)

    def _is_hopeless(self, budget: Budget) -> bool:
        """Whether no slicing can help. A run is then refused, and that must be quick."""
        extremes = budget.network, budget.in_single_outputs
        return (
            self.is_too_costly(budget.device) or min(map(budget.reserved, extremes)) >= budget.limit
        )

    def _slice(self, budget: Budget) -> Slicing:
        sliced = self.sliced
        if not self._is_hopeless(budget):
            lengths = *range(min(len(sliced), _LONGEST_PREFIX)), len(sliced)
            prefixes = (sliced[:length] for length in lengths)
            enough = next((x for x in prefixes if budget.excess(self.path, x) <= 1), None)
            sliced = self.fitted(budget, None).sliced if enough is None else enough
            if enough is not None or budget.excess(self.path, sliced) <= 1:
                return Slicing(budget, budget.passes(self.path, sliced), fits=True)
        return Slicing(budget, [budget.whole(self.path, sliced)], fits=False)


@cached(lambda contraction, *_: contraction.network.items)
def planned(
    network: Network,
    path: Path | None,
    limits: Limits,
    seed: int,
    task: Task,
    device: torch.device,
    time_limit: float | None = None,
) -> Contraction:
    """Finds a path, unless one is given."""
    is_given, kind = path is not None, kind_of(device)
    effort = Effort(kind, limits.terms_on(kind), time_limit)
    if path is None:
        path = _cached_path(network.nonempty, seed, effort)
    whole = Contraction(network, path, (), limits)
    has_one_output = all(size <= 1 for size in network.shape_of(network.output))
    budget = limits.budget(network, replace(task, keeps_indices=has_one_output), device)
    return whole.fitted(budget, None if is_given else seed, effort)
