"""How much memory a task takes, and how it stays within a limit.

Intermediates shrink by slicing. Indices add up over all steps, so slicing does little for them.
With a single output, a pass therefore keeps only those nearest the root. The labels that these
decide are then held at their states, and a further pass over what is left decides more.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch

from torch_tropical.network._network import Labels, Network, Path, encode_path
from torch_tropical.network._steps import Measure, measure

_STATE_BYTES = 8
_MASK_BYTES = 4  # For each output, the temporaries of a comparison.
_SMALL_RESULTS = 2**16
_LEAST_INDEX_BYTES = 16
_CUDA_PADDING = 512  # What its allocator may add to a small tensor.


class Pass(NamedTuple):
    held: Labels
    network: Network
    measured: Measure


class Dtypes(NamedTuple):
    given: torch.dtype
    working: torch.dtype  # That in which the steps run.


@dataclass(frozen=True)
class Budget:
    network: Network
    limit: int
    keeps_states: bool
    dtypes: Dtypes
    device: str

    @cached_property
    def outputs(self) -> int:
        return math.prod(self.network.shape_of(self.network.output))

    @cached_property
    def operand_entries(self) -> int:
        return sum(math.prod(self.network.shape_of(labels)) for labels in self.network.inputs)

    def result_bytes(self, sliced: Labels) -> int:
        given, working = self.dtypes
        rows = len(self.network.summed) if self.keeps_states else 0
        per_output = working.itemsize + rows * _STATE_BYTES
        narrowing = 0 if given == working else given.itemsize + 1
        size = self.outputs * (per_output + self.keeps_states + narrowing)
        if sliced:
            part = math.prod(self.network.sliced(sliced).shape_of(self.network.output))
            size += part * (per_output + _MASK_BYTES)
        return size + (_CUDA_PADDING * 16 if self.device == "cuda" else 0)

    @cached_property
    def widened_bytes(self) -> int:
        given, working = self.dtypes
        padding = _CUDA_PADDING * len(self.network.inputs) if self.device == "cuda" else 0
        return 0 if given == working else self.operand_entries * working.itemsize + padding

    def reserved(self, sliced: Labels) -> int:
        """The part of the limit that the intermediates cannot have."""
        results = self.result_bytes(sliced)
        if results <= _SMALL_RESULTS:  # Or a small limit would leave nothing to slice into.
            results = min(results, self.limit // 2)
        return results + min(self.widened_bytes, self.limit // 4)

    def needed(self, path: Path, sliced: Labels) -> float:
        whole = self.whole(path, sliced).measured
        indices = whole.index_bytes
        if self.outputs == 1:  # Less room would mean very many passes.
            indices = min(indices, max(whole.value_bytes / 4, indices / 256, _LEAST_INDEX_BYTES))
        intermediates = whole.value_bytes + whole.scratch_bytes + indices
        return intermediates + self.reserved(sliced)

    def excess(self, path: Path, sliced: Labels) -> float:
        return self.needed(path, sliced) / self.limit

    def passes(self, path: Path, sliced: Labels) -> list[Pass]:
        """The first runs for every slice. The others run once, within the best slice."""
        room = self.limit - self.reserved(sliced)
        passes: list[Pass] = []
        held, scratch = sliced, 0.0
        while True:
            _, network, whole = self.whole(path, held)
            scratch = max(scratch, whole.scratch_bytes)  # The passes share one arena.
            spare = max(room - scratch - whole.value_bytes, _LEAST_INDEX_BYTES)
            if whole.index_bytes <= spare or self.outputs > 1:
                return [*passes, Pass(held, network, whole)]
            passes.append(Pass(held, network, self._measure(path, held, spare)))
            held = (*held, *passes[-1].measured.decided)

    def whole(self, path: Path, sliced: Labels) -> Pass:
        """A pass that keeps all the indices, whether they fit or not."""
        budget = math.inf if self.keeps_states else 0
        return Pass(sliced, self.network.sliced(sliced), self._measure(path, sliced, budget))

    def _measure(self, path: Path, held: Labels, index_budget: float) -> Measure:
        network = self.network.sliced(held)
        entry_bytes = self.dtypes.working.itemsize
        return measure(network, encode_path(path), entry_bytes, self.device, index_budget)
