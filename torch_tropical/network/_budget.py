"""How much memory a task takes, and how it stays within a limit.

Intermediates shrink by slicing. Indices add up over all steps, so slicing does little for them.
With a single output, a pass therefore keeps only those nearest the root. The labels that these
decide are then held at their states, and a further pass over what is left decides more.
Values that a reverse pass needs add up too. Those are recomputed from checkpoints.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torch_tropical.network._executor import Measure, Schedule, schedule
from torch_tropical.network._network import Labels, Network, Path, encode_path
from torch_tropical.network._task import MASK_BYTES, STATE_BYTES, Task

_SMALL_RESULTS = 2**16
_MOST_BYTES = 2**1000  # A cap, so that a size converts to a float.
_LEAST_INDEX_BYTES = 16
_LONGEST_BLOCK = 2**16
_MOST_THREADS = 256
_CUDA_PADDING = 2**13  # Its allocator rounds each tensor up to 512 bytes.
_CUDA_SLACK = 2**22  # It may also hand out a block that is a mebibyte too large.


class Pass(NamedTuple):
    held: Labels
    network: Network
    measured: Measure


@dataclass(frozen=True)
class Budget:
    network: Network
    limit: int
    task: Task
    device: str

    @cached_property
    def outputs(self) -> int:
        return math.prod(self.network.shape_of(self.network.output))

    @property
    def keeps_every_step(self) -> bool:
        """Whether memory adds up over the steps."""
        return self.task.keeps_indices and self.outputs > 1

    def splits_sums(self, part: Network) -> bool:
        """Whether several slices add to one output."""
        return part is not self.network and part.summed_shape != self.network.summed_shape

    @cached_property
    def in_single_outputs(self) -> Network:
        return self.network.sliced(self.network.output)

    def result_bytes(self, part: Network) -> int:
        """The whole network's results, and also one slice's if `part` is a slice."""
        task = self.task
        per_output = task.entry_bytes + len(self.network.summed) * STATE_BYTES * task.assignments
        whole, in_part = task.merging_bytes(self.splits_sums(part))
        whole += per_output + (1 if task.keeps_indices else 0)
        whole += task.given.itemsize + 1 if task.copies_operands else 0
        in_part += per_output + MASK_BYTES if part.sizes != self.network.sizes else 0
        size = self.outputs * whole + math.prod(part.shape_of(part.output)) * in_part
        return size + (_CUDA_PADDING if self.device == "cuda" else 0)

    def fixed_bytes(self, part: Network) -> int:
        """The results, and the operands in the working dtype."""
        widened = self.network.operand_entries if self.task.copies_operands else 0
        return min(self.result_bytes(part) + widened * self.task.operand_entry_bytes, _MOST_BYTES)

    def reserved(self, part: Network) -> int:
        """The share of the limit that the intermediates cannot have."""
        fixed = self.fixed_bytes(part)
        if 3 * self.limit // 4 < fixed <= _SMALL_RESULTS:  # Or nothing would be left to slice into.
            fixed = self.limit // 2
        return fixed + (min(self.limit // 16, _CUDA_SLACK) if self.device == "cuda" else 0)

    def needed(self, path: Path, sliced: Labels) -> float:
        _, part, whole = self.whole(path, sliced)
        kept = whole.kept_bytes
        if self._may_take_passes:  # Less room would mean very many of them.
            kept = min(kept, max(whole.value_bytes / 4, kept / 256, _LEAST_INDEX_BYTES))
        return whole.value_bytes + whole.scratch_bytes + kept + self.reserved(part)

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
            if whole.kept_bytes <= spare or not self._may_take_passes:
                return self._hoisting([*passes, last] if passes else [self._in_blocks(path, last)])
            passes.append(Pass(held, part, self._measure(path, part, spare)))
            held = (*held, *passes[-1].measured.decided)

    def whole(self, path: Path, sliced: Labels) -> Pass:
        """A pass that keeps all the indices, whether they fit or not."""
        part = self.network.sliced(sliced)
        return Pass(sliced, part, self._measure(path, part))

    @property
    def _may_take_passes(self) -> bool:
        return self.task.keeps_indices and self.outputs == 1

    def _hoisting(self, passes: list[Pass]) -> list[Pass]:
        """Gives the small steps what room is left."""
        room = self.limit - self.reserved(passes[0].network)
        scratch = max(x.measured.scratch_bytes for x in passes)

        def hoisting(own: Measure) -> Measure:
            spare = max(room - scratch - own.arena_bytes, 0) // 1
            return own._replace(hoisted_bytes=min(own.hoistable_bytes, spare))

        return [x._replace(measured=hoisting(x.measured)) for x in passes]

    def _in_blocks(self, path: Path, best: Pass) -> Pass:
        """Lets a slice take several states of a long label, as many as fit."""
        for label in best.held:
            for block in self._blocks_of(label):
                part = best.network.resized({label: block})
                measured = self._measure(path, part)
                if measured.arena_bytes + measured.scratch_bytes + self.reserved(part) > self.limit:
                    break
                best = Pass(best.held, part, measured)
        return best

    def _blocks_of(self, label: int) -> Iterator[int]:
        """Each about twice the last. Those of a summed label divide it, since terms count once."""
        size, last = self.network.sizes[label], 1
        if label not in self.network.summed:
            yield from (
                -(-size >> halvings) for halvings in range((size - 1).bit_length() - 1, 0, -1)
            )
            return
        for block in range(2, min(size // 2, _LONGEST_BLOCK) + 1):
            if size % block == 0 and block >= 2 * last:
                yield (last := block)

    def _tile_bytes(self, steps: Schedule) -> float:
        """The CPU takes only as many threads as this has tiles for."""
        most = min(steps.value_bytes / 4, _MOST_THREADS * steps.tile_bytes)
        return 0 if self.device == "cuda" else max(steps.tile_bytes, most // 1)

    def _measure(self, path: Path, part: Network, index_budget: float = math.inf) -> Measure:
        task, room = self.task, self.limit - self.reserved(part)

        def within(budget: float) -> Measure:
            settings = task.reducer, task.entry_bytes, self.device, budget, task.keeps_values
            steps = schedule(part, encode_path(path), *settings)
            measured = task.measure(steps, self.device, self.limit, room)
            more = max(self._tile_bytes(steps) - measured.kernel_bytes, 0)
            return measured._replace(
                scratch_bytes=measured.scratch_bytes + more,
                kernel_bytes=measured.kernel_bytes + more,
                hoistable_bytes=steps.hoisted_bytes,
            )

        measured = within(index_budget if task.keeps_indices or task.keeps_values else 0)
        spare = room - measured.value_bytes - measured.scratch_bytes
        return (
            within(max(spare, 0)) if task.keeps_values and spare < measured.kept_bytes else measured
        )
