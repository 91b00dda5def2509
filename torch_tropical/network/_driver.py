"""The slice driver: runs a task on each of this process's slices, and merges their totals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from torch_tropical.network import _executor, _ranks
from torch_tropical.network._budget import Budget, Pass
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._executor import Buffers
from torch_tropical.network._task import Slice, Task, Totals

SECONDS_BEFORE_PROGRESS = 2
_Starts = dict[int, int]  # The first state of each held label.


@dataclass(frozen=True)
class Options:
    group: Any = None
    progress: bool = False
    agreed_limit: int | None = None  # What the group's ranks take in place of the default.

    def budget(self, contraction: Contraction, device: torch.device, task: Task) -> Budget:
        budget = contraction.limits.budget(contraction.network, task, device)
        if self.agreed_limit is not None:
            budget = replace(budget, limit=self.agreed_limit)
        return contraction.affordable(budget, device) if self.group is None else budget


def run_task(
    contraction: Contraction, budget: Budget, operands: Sequence[Tensor], options: Options
) -> Totals:
    with SliceDriver(contraction, budget, operands, options) as driver:
        totals = driver.accumulate(driver.task)
    return driver.task.finish(totals)


class SliceDriver:
    """Owns the arena and the progress bar, which expects each slice to run `rounds` times."""

    def __init__(
        self,
        contraction: Contraction,
        budget: Budget,
        operands: Sequence[Tensor],
        options: Options,
        rounds: int = 1,
    ) -> None:
        self._network, self._path = contraction.network, contraction.encoded_path
        slicing = contraction.feasible_slicing(budget)
        self._first, *self._later = slicing.passes
        self.task = replace(budget.task, splits_sums=budget.splits_sums(self._first.network))
        self._numbers = range(slicing.first_slices)
        self._group = options.group if slicing.first_slices > 1 else None
        if options.group is not None:
            cuts = [(part.held, part.network.sizes) for part in slicing.passes]
            work = self._network, contraction.path, cuts, budget.task
            _ranks.check_same_work(work, options.group, operands[0].device)
        if self._group is not None:
            self._numbers = _ranks.share_of(self._numbers, self._group)
        self._operands = self.task.prepare(operands)
        self._arena = operands[0].new_empty(int(slicing.arena_bytes), dtype=torch.uint8)
        terms = float(self._numbers.stop - self._numbers.start) * self._first.measured.terms
        terms = rounds * terms + sum(part.measured.terms for part in self._later)
        bar = partial(tqdm, unit=" terms", unit_scale=True, delay=SECONDS_BEFORE_PROGRESS)
        self._bar = bar(total=terms) if options.progress else None

    def __enter__(self) -> "SliceDriver":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
        del self._arena, self._operands

    def accumulate(self, task: Task) -> Totals:
        """`task` is the budget's, or one that needs no more memory."""
        network, like = self._network, self._operands[0]
        if not self._first.held:
            totals = task.run(self._slice(task, {}), like)
        else:
            totals = task.empty(network.shape_of(network.output), len(network.summed), like)
            for starts in self._all_starts():
                part = self._slice(task, starts)
                block: Any = ..., *part.block
                fresh: Any = ..., *part.fresh
                later = [x[fresh] for x in task.run(part, like)]
                task.merge([x[block][fresh] for x in totals], later)
                del later
            if self._group is not None:
                outputs = math.prod(self._first.network.shape_of(network.output))
                flat = [x.unsqueeze(-1).flatten(-1 - len(network.output)) for x in totals]
                _ranks.merge(flat, outputs, task.merge, self._group)
        for rest in self._later:  # They decide the states whose indices did not fit.
            states, rows = totals[1].flatten().tolist(), network.summed
            starts = {x: states[rows[x]] for x in rest.held if x in rows}
            self._run(task, rest, starts, Buffers(totals[0], totals[1]))
        return totals

    def _all_starts(self) -> Iterator[_Starts]:
        sizes, lengths = self._network.sizes, self._first.network.sizes
        for number in self._numbers:
            starts = {}
            for label in self._first.held:
                number, place = divmod(number, -(-sizes[label] // lengths[label]))
                starts[label] = min(place * lengths[label], sizes[label] - lengths[label])
            yield starts

    def _slice(self, task: Task, starts: _Starts) -> Slice:
        network = self._first.network
        shape = network.shape_of(network.output)
        corner = list(zip((starts.get(label, 0) for label in network.output), shape, strict=True))
        block = tuple(slice(x, x + length) for x, length in corner)
        fresh = tuple(slice(-x % length, None) for x, length in corner)
        run = partial(self._run, task, self._first, starts)
        return Slice(shape, block, fresh, network.summed_shape, run)

    def _run(self, task: Task, part: Pass, starts: _Starts, buffers: Buffers) -> None:
        device, rows = self._arena.device, self._network.summed
        inputs = part.network, self._path, self._moved(self._operands, part, starts), task.reducer
        buffers = buffers._replace(gradients=self._moved(buffers.gradients, part, starts))
        speed = task.terms_per_second(_executor.kind_of(device))
        for terms in _executor.run(*inputs, part.measured, self._arena, buffers, speed):
            if self._bar is not None:
                if device.type == "cuda":
                    torch.cuda.current_stream(device).synchronize()
                self._bar.update(terms)
        if buffers.states is not None and part is self._first:
            # The steps choose within a block, and leave a single state alone.
            for label in starts.keys() & rows.keys():
                row = buffers.states[rows[label]]
                (row.add_ if part.network.sizes[label] > 1 else row.fill_)(starts[label])

    def _moved(self, tensors: Sequence[Tensor], part: Pass, starts: _Starts) -> Sequence[Tensor]:
        """Views of the slice's states. All slices give one shape, and so share a program."""
        if not starts or not tensors:
            return tensors
        moved = []
        for tensor, labels in zip(tensors, self._network.inputs, strict=True):
            for dim, label in enumerate(labels):
                if label in starts:
                    tensor = tensor.narrow(dim, starts[label], part.network.sizes[label])
            moved.append(tensor)
        return moved
