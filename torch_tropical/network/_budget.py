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
from torch_tropical.network._steps import Measure, Summing, measure, measure_sums

_STATE_BYTES = 8
_MASK_BYTES = 4  # For each output, the temporaries of a comparison.
_TOTAL_BYTES = 16  # For each output, the running total of a sum over slices.
_MERGING_BYTES = 48  # The temporaries of adding to that.
_SMALL_RESULTS = 2**16
_MOST_BYTES = 2**1000  # Fits a float.
_LEAST_INDEX_BYTES = 16
_LONGEST_BLOCK = 2**16
_CUDA_PADDING = 2**13  # Its allocator rounds each tensor up to 512 bytes.
_CUDA_SLACK = 2**22  # It may also hand out a block that is a mebibyte too large.


class Pass(NamedTuple):
    held: Labels
    network: Network
    measured: Measure


class Dtypes(NamedTuple):
    given: torch.dtype
    working: torch.dtype  # That in which the steps run.
    in_logarithms: bool = False  # Whether they add the logarithms of a product's factors.
    adds_slices: bool = False  # Whether a user's sum adds the slices' results up, in float64.


@dataclass(frozen=True)
class Budget:
    network: Network
    limit: int
    keeps_states: bool
    dtypes: Dtypes
    device: str
    summing: Summing | None = None

    @cached_property
    def outputs(self) -> int:
        return math.prod(self.network.shape_of(self.network.output))

    @property
    def keeps_every_step(self) -> bool:
        """Whether memory adds up over the steps, in their indices or their values."""
        if self.summing:
            return self.summing.keeps_values
        return self.keeps_states and self.outputs > 1

    @property
    def _converts(self) -> bool:
        given, working, in_logarithms, _ = self.dtypes
        return given != working or in_logarithms or self.summing == Summing("count")

    def splits_sums(self, part: Network) -> bool:
        """Whether several slices add to one output."""
        return any(part.sizes[label] < self.network.sizes[label] for label in self.network.summed)

    @cached_property
    def in_single_outputs(self) -> Network:
        return self.network.sliced(self.network.output)

    def result_bytes(self, part: Network) -> int:
        """With those of a slice, if the part is one."""
        given, working, _, adds_slices = self.dtypes
        is_sliced = part.sizes != self.network.sizes
        rows, samples = len(self.network.summed), self.summing.samples if self.summing else 0
        per_output = working.itemsize + rows * _STATE_BYTES * (self.keeps_states + samples)
        narrowing = (given.itemsize + 1) * self._converts
        whole = per_output + self.keeps_states + narrowing
        in_part = (per_output + _MASK_BYTES) * is_sliced
        counts = self.summing == Summing("count")
        if counts or ((self.summing or adds_slices) and self.splits_sums(part)):
            # Counting holds on to its first results during later runs.
            whole += _TOTAL_BYTES * (1 + counts) + _MASK_BYTES
            in_part += _MERGING_BYTES + samples * (_STATE_BYTES + 1)
        size = self.outputs * whole + math.prod(part.shape_of(part.output)) * in_part
        return size + (_CUDA_PADDING if self.device == "cuda" else 0)

    def fixed_bytes(self, part: Network) -> int:
        """The results, and the operands in the working dtype."""
        widened = self.network.operand_entries * self.dtypes.working.itemsize * self._converts
        return min(self.result_bytes(part) + widened, _MOST_BYTES)

    def reserved(self, part: Network) -> int:
        """The share of the limit that the intermediates cannot have."""
        fixed = self.fixed_bytes(part)
        if 3 * self.limit // 4 < fixed <= _SMALL_RESULTS:  # Or nothing would be left to slice into.
            fixed = self.limit // 2
        return fixed + (min(self.limit // 16, _CUDA_SLACK) if self.device == "cuda" else 0)

    def needed(self, path: Path, sliced: Labels) -> float:
        _, part, whole = self.whole(path, sliced)
        indices = whole.index_bytes
        if self.outputs == 1:  # Less room would mean very many passes.
            indices = min(indices, max(whole.value_bytes / 4, indices / 256, _LEAST_INDEX_BYTES))
        return whole.value_bytes + whole.scratch_bytes + indices + self.reserved(part)

    def excess(self, path: Path, sliced: Labels) -> float:
        return self.needed(path, sliced) / self.limit

    def passes(self, path: Path, sliced: Labels) -> list[Pass]:
        """The first runs for every slice. The others run once, within the best slice."""
        room = self.limit - self.reserved(self.network.sliced(sliced))
        passes: list[Pass] = []
        held, scratch = sliced, 0.0
        while True:
            _, part, whole = last = self.whole(path, held)
            scratch = max(scratch, whole.scratch_bytes)  # The passes share one arena.
            spare = max(room - scratch - whole.value_bytes, _LEAST_INDEX_BYTES)
            if whole.index_bytes <= spare or self.outputs > 1:
                return [*passes, last] if passes else [self._in_blocks(path, last)]
            passes.append(Pass(held, part, self._measure(path, part, spare)))
            held = (*held, *passes[-1].measured.decided)

    def whole(self, path: Path, sliced: Labels) -> Pass:
        """A pass that keeps all the indices, whether they fit or not."""
        part = self.network.sliced(sliced)
        return Pass(sliced, part, self._measure(path, part))

    def _in_blocks(self, path: Path, best: Pass) -> Pass:
        """Lets a slice take several states of a long label, as many as fit and divide its size."""
        for label in best.held:
            size = self.network.sizes[label]
            for block in range(2, min(size // 2, _LONGEST_BLOCK) + 1):
                if size % block == 0 and block >= 2 * best.network.sizes[label]:
                    part = best.network.resized({label: block})
                    measured = self._measure(path, part)
                    if (
                        measured.arena_bytes + measured.scratch_bytes + self.reserved(part)
                        > self.limit
                    ):
                        break
                    best = Pass(best.held, part, measured)
        return best

    def _measure(self, path: Path, part: Network, index_budget: float = math.inf) -> Measure:
        steps = part, encode_path(path), self.dtypes.working.itemsize, self.device
        if self.summing:
            return measure_sums(*steps, self.limit - self.reserved(part), self.summing)
        return measure(*steps, self.limit, index_budget if self.keeps_states else 0)
