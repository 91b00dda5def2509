"""Calls the compiled executor, which lays out and runs all the steps of one slice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torch_tropical._torch.modes import below_autograd
from torch_tropical.network._network import Network
from torch_tropical.network._operands import Stacks, holders

_MEASURE = torch.ops.torch_tropical._measure_steps.default
_RUN = torch.ops.torch_tropical._run_steps.default


@dataclass(frozen=True)
class Machine:
    """Machine in csrc/network/schedule.h describes the first seven numbers."""

    longest_narrow_k: int
    least_product_terms: int
    most_small_terms: int
    longest_small_sum: int
    least_fused_entries: int
    tile_columns: int
    tile_column_bytes: int
    most_hoisted_bytes: int  # For the small steps that run ahead of the others, many at a time.
    least_narrowed_terms: int  # From here on it pays to look whether a narrower dtype is exact.
    # Rough speeds on the fast paths and on the generic kernels, for estimates and for returning to
    # Python a few times a second.
    terms_per_second: float
    summed_terms_per_second: float

    def numbers(self, reducer: "Reducer") -> tuple[int, ...]:
        has_plain_entries = reducer.planes == reducer.levels == 1
        return (
            *(self.longest_narrow_k, self.least_product_terms, self.most_small_terms),
            *(self.longest_small_sum, self.least_fused_entries, self.tile_columns),
            self.tile_column_bytes if has_plain_entries else 0,
        )


MACHINES = {
    "cpu": Machine(8, 2**20, 2**17, 2**14, 2**13, 64, 2**12, 0, 2**25, 5e9, 2e8),
    "cuda": Machine(32, 0, 2**20, 2**11, 2**17, 64, 2**11, 2**25, 2**34, 2e12, 2e11),
}


def kind_of(device: torch.device) -> str:
    return "cuda" if device.type == "cuda" else "cpu"


class Schedule(NamedTuple):
    """What the executor reports of a slice's steps, without running them."""

    value_bytes: float
    kept_bytes: float  # Of the indices or the values that outlast their step.
    hoisted_bytes: float  # What would serve all the small steps that can run ahead.
    tile_bytes: float  # The most that a thread of the CPU needs for fused steps.
    terms: float
    product_terms: float  # These two are the most of any step that is a matrix product.
    product_bytes: float
    most_entries: float
    outputs: float
    beam_bytes: float  # For each of the k best, if the values are kept.
    decided: list[int]  # The labels whose states follow from the indices that are kept.


class Measure(NamedTuple):
    """The memory and the work of a slice."""

    value_bytes: float
    kept_bytes: float
    scratch_bytes: float
    kernel_bytes: float  # The part of the scratch memory that the kernels may take.
    terms: float
    decided: list[int]
    hoistable_bytes: float = 0
    hoisted_bytes: float = 0  # As much of that as the other needs leave room for.

    @property
    def arena_bytes(self) -> float:
        return self.value_bytes + self.kept_bytes + self.hoisted_bytes


class Reducer(NamedTuple):
    """ChosenReducer in csrc/network/chosen_reducer.h describes the numbers."""

    name: str  # In csrc/reducers/all.h, or a semiring's.
    parameter: int = 0
    planes: int = 1
    levels: int = 1


class Buffers(NamedTuple):
    """What the steps write, as run_steps in csrc/torch/network.h describes it."""

    value: Tensor
    states: Tensor | None = None
    scores: Tensor | None = None
    grad: Tensor | None = None
    gradients: Sequence[Tensor] = ()  # In Stacks if the operands are.


def schedule(
    network: Network,
    path: Tensor,
    reducer: Reducer,
    entry_bytes: int,
    device: str,
    kept_budget: float,
    keeps_values: bool,
) -> Schedule:
    """The budget holds the values that are kept, or else the indices nearest the root."""
    machine = MACHINES[device]
    settings = min(entry_bytes, 2**62), machine.numbers(reducer), kept_budget, keeps_values
    figures, decided = _MEASURE(network.encoded, path, *settings, machine.most_hoisted_bytes)
    return Schedule._make((*figures, decided))


def run(
    network: Network,
    path: Tensor,
    operands: Sequence[Tensor],
    reducer: Reducer,
    measured: Measure,
    arena: Tensor,
    buffers: Buffers,
    speed: float,
) -> Iterator[float]:
    """Yields the terms done, about ten times a second."""
    machine = MACHINES[kind_of(arena.device)]
    arguments = (
        *(arena, *buffers[:-1], holders(buffers.gradients)),
        *(holders(operands), isinstance(operands, Stacks)),
        *(network.encoded, path, *reducer, machine.numbers(reducer)),
        *(measured.kept_bytes, measured.hoisted_bytes, int(measured.kernel_bytes)),
    )
    step = 0
    while True:
        step, terms = below_autograd(_RUN, *arguments, step, speed / 10)
        yield terms
        if step == 0:
            return
