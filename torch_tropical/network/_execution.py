"""Runs a contraction slice by slice, and keeps the best of the slices' results."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from torch_tropical._path_semirings import PathSemiring
from torch_tropical.network import _ranks, _steps
from torch_tropical.network._budget import Dtypes, Pass
from torch_tropical.network._contraction import Contraction, Slicing
from torch_tropical.network._results import Results

_SECONDS_BEFORE_PROGRESS = 2


@dataclass(frozen=True)
class Options:
    keeps_states: bool
    group: Any = None
    progress: bool = False


def execute(
    contraction: Contraction,
    operands: Sequence[Tensor],
    dtypes: Dtypes,
    semiring: PathSemiring,
    options: Options,
) -> Results:
    like, network = operands[0], contraction.network
    budget = contraction.limits.budget(network, options.keeps_states, dtypes, like.device)
    slicing = contraction.feasible_slicing(budget)
    numbers = range(slicing.first_slices)
    is_shared = options.group is not None and slicing.first_slices > 1
    if options.group is not None:
        work = network, contraction.path, slicing.labels, slicing.passes[0].network.sizes
        _ranks.check_same_work(work, options.group)
        numbers = _ranks.share_of(numbers, options.group) if is_shared else numbers

    first, *later = slicing.passes
    terms = float(numbers.stop - numbers.start) * first.measured.terms
    terms += sum(part.measured.terms for part in later)
    with _progress_bar(terms) if options.progress else nullcontext() as bar:
        runner = _Runner(contraction, slicing, operands, semiring, bar)
        best = Results.allocate(network, like, options.keeps_states)
        if first.held:
            part = Results.allocate(first.network, like, options.keeps_states)
            runner.run_slices(first, numbers, part, best)
            if is_shared:
                _ranks.merge(best, part, semiring, options.group)
        else:
            runner.run(first, {}, best)
        for rest in later:
            assert best.states is not None
            states, rows = best.states.flatten().tolist(), network.summed
            runner.run(rest, {x: states[rows[x]] for x in rest.held if x in rows}, best)
    return best


def _progress_bar(terms: float) -> "tqdm[Any]":
    return tqdm(total=terms, unit=" terms", unit_scale=True, delay=_SECONDS_BEFORE_PROGRESS)


class _Runner:
    def __init__(
        self,
        contraction: Contraction,
        slicing: Slicing,
        operands: Sequence[Tensor],
        semiring: PathSemiring,
        bar: "tqdm[Any] | None",
    ) -> None:
        self._network, self._path = contraction.network, contraction.encoded_path
        self._operands, self._semiring, self._bar = operands, semiring, bar
        self._arena = operands[0].new_empty(int(slicing.arena_bytes), dtype=torch.uint8)

    def run(self, part: Pass, starts: dict[int, int], results: Results) -> None:
        buffers = self._arena, results.value, results.states
        operands = list(self._moved_to(starts)) if starts else self._operands
        name = self._semiring.name
        for terms in _steps.run(part.network, self._path, operands, name, part.measured, *buffers):
            if self._bar is not None:
                if self._arena.is_cuda:
                    torch.cuda.current_stream(self._arena.device).synchronize()
                self._bar.update(terms)

    def run_slices(self, first: Pass, numbers: range, part: Results, best: Results) -> None:
        network = self._network
        best.value.fill_(self._semiring.worst(best.value.dtype))
        for number in numbers:
            starts = {}
            for label in first.held:
                block = first.network.sizes[label]
                number, place = divmod(number, network.sizes[label] // block)
                starts[label] = place * block
            self.run(first, starts, part)
            for label, start in starts.items():
                if part.states is not None and label in network.summed:
                    states = part.states[network.summed[label]]
                    # The steps choose within a block, and leave a single state alone.
                    (states.add_ if first.network.sizes[label] > 1 else states.fill_)(start)
            corner = [starts.get(label, 0) for label in network.output]
            block_of_output = [
                slice(x, x + size) for x, size in zip(corner, part.value.shape, strict=True)
            ]
            best.at(*block_of_output).improve(part, self._semiring)

    def _moved_to(self, starts: dict[int, int]) -> Iterator[Tensor]:
        """The steps read as many states of a label as the slice has, from the first on."""
        for operand, labels in zip(self._operands, self._network.inputs, strict=True):
            for dim, label in enumerate(labels):
                if start := starts.get(label):
                    operand = operand.narrow(dim, start, operand.shape[dim] - start)
            yield operand
