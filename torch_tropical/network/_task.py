"""A task: one way to accumulate a network's terms, from its operands to its result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor

from torch_tropical.network._executor import MACHINES, Buffers, Measure, Reducer, Schedule

# What the steps find: an optimum of sums or of products, a value in log, or its probabilities.
Goal = Literal["max", "min", "product", "log", "probabilities"]
# What the slices so far add up to. The output's dimensions come last in each tensor.
Totals = Sequence[Tensor]
AnyTask = TypeVar("AnyTask", bound="Task")

STATE_BYTES = 8
MASK_BYTES = 4  # For each output, the temporaries of a comparison.
TOTAL_BYTES = 16  # For each output, the running total of a sum over slices.
MERGING_BYTES = 48  # The temporaries of adding to that.


def uncompared(default: Any = None) -> Any:
    """A field that has no bearing on memory, so that tasks which differ in it share a slicing."""
    return field(default=default, compare=False, repr=False)


class Slice(NamedTuple):
    shape: tuple[int, ...]  # Of its value.
    block: tuple[slice, ...]  # Its part of the output.
    # The part of that which no earlier block covers. The last block of a label may overlap.
    fresh: tuple[slice, ...]
    sizes: tuple[int, ...]  # How many states it has of each summed label.
    run: Callable[[Buffers], None]  # Takes its steps. States come back as the whole network's.

    def own_part(self, grad: Tensor) -> Tensor:
        """Of the output's gradient, with 0 for what an earlier block has taken."""
        own = grad.new_zeros(self.shape)
        own[self.fresh] = grad[self.block][self.fresh]
        return own


@dataclass(frozen=True)
class Task(ABC):
    """The driver prepares the operands, merges each slice into the totals, and finishes those.

    The defaults suit a reducer that runs on the generic kernels.
    """

    given: torch.dtype
    working: torch.dtype  # The dtype in which the steps run.
    keeps_indices: bool = False
    splits_sums: bool = uncompared(False)  # Whether several slices add to one output.

    keeps_values: ClassVar[bool] = False  # Of every step, in order to go through them in reverse.

    @property
    @abstractmethod
    def reducer(self) -> Reducer:
        """What the steps run in."""

    @abstractmethod
    def prepare(self, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        """The operands, as the reducer takes them."""

    @abstractmethod
    def empty(self, shape: Sequence[int], summed: int, like: Tensor) -> Totals:
        """The totals of no slice, for an output of that shape and so many summed labels."""

    @abstractmethod
    def run(self, part: Slice, like: Tensor) -> Totals:
        """The totals of one slice."""

    @abstractmethod
    def merge(self, totals: Totals, later: Totals) -> None:
        """Adds the totals of a later slice, in place."""

    def finish(self, totals: Totals) -> Totals:
        return totals

    @property
    def goal(self) -> Goal | None:
        """None where nothing is rounded, or nothing is known of the terms."""
        return None

    def in_float64(self: AnyTask) -> AnyTask:
        return replace(self, working=torch.float64)

    @property
    def entry_bytes(self) -> int:
        return self.working.itemsize

    @property
    def operand_entry_bytes(self) -> int:
        return self.entry_bytes

    @property
    def assignments(self) -> int:
        """How many it returns for each output."""
        return int(self.keeps_indices)

    @property
    def copies_operands(self) -> bool:
        return self.given != self.working

    def merging_bytes(self, splits_sums: bool) -> tuple[int, int]:
        """What merging takes for each output of the whole network, and for each of a slice."""
        return (TOTAL_BYTES + MASK_BYTES, MERGING_BYTES) if splits_sums else (0, 0)

    def terms_per_second(self, device: str) -> float:
        return MACHINES[device].summed_terms_per_second

    def scratch_bytes(self, steps: Schedule, device: str) -> tuple[float, float]:
        """What it needs beside the arena, and what more would make large steps quicker."""
        return 0, 0

    def measure(self, steps: Schedule, device: str, limit: int, room: int) -> Measure:
        """Scratch memory that only adds speed gets half of the room, or more if that is free."""
        needed, useful = self.scratch_bytes(steps, device)
        useful += min(steps.terms / 16, room / 16, 2**24)  # For the partial sums of few results.
        arena = steps.value_bytes, steps.kept_bytes
        optional = max(int(min(useful, max(room - sum(arena) - needed, room / 2))), 0)
        return Measure(*arena, needed + optional, optional, steps.terms, [])


@dataclass(frozen=True)
class Gradients(Task):
    """Comes before a value's task among the bases. No totals: each slice adds to the gradients."""

    grad: Tensor = uncompared()
    gradients: Sequence[Tensor] = uncompared()

    keeps_values: ClassVar[bool] = True

    def empty(self, shape: Sequence[int], summed: int, like: Tensor) -> Totals:
        return ()

    def merge(self, totals: Totals, later: Totals) -> None:
        pass
