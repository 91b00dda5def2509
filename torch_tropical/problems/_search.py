"""A problem as the bounded search takes it, and its findings in the problem's own terms."""

import math
import time
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_tropical._dtypes import nearest
from torch_tropical._torch.autograd import beneath_transforms
from torch_tropical._torch.modes import can_read
from torch_tropical.network._plan_record import as_limits
from torch_tropical.network._refusals import check_room
from torch_tropical.network._task import STATE_BYTES
from torch_tropical.problems import _precision
from torch_tropical.problems._bound import Allowance, Findings, Goal, Outcome, bounded_search
from torch_tropical.problems._instance import Instance
from torch_tropical.problems._settings import Settings
from torch_tropical.problems._task import Task
from torch_tropical.problems._values import added_anew, finished, valued, with_gradient

# The most bytes that the tensors around a search take, with the temporaries that make them.
_BYTES_PER_WEIGHT = 36  # As it is read, masked, widened and negated.
_BYTES_PER_DECIMAL = 40  # More for a weight whose digits are needed for counting.
_BYTES_PER_ENTRY = 24  # In its stack, masked, and in a row.
_BYTES_PER_LABEL = 32  # Of a table's scope or of the model.
_BYTES_PER_STATE = 5 * STATE_BYTES  # Of an assignment, on its way to the result.
_BYTES_PER_TERM = 64  # What a table adds to an assignment's value.


class SearchResult(NamedTuple):
    """The best assignment that was found, and a bound that no value passes.

    ``proved`` says whether the value is the optimum: a bool, or nested lists of them for a batch.
    Under ``vmap`` it is a tensor.
    """

    value: Tensor
    assignment: Tensor
    bound: Tensor
    proved: Any


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a search, which had come as far as `best`."""

    def __init__(self, best: SearchResult) -> None:
        super().__init__()
        self.best = best


class Search:
    """It works in 64 bits on the CPU, and takes the columns of a batch in turn."""

    def __init__(self, task: Task) -> None:
        self.task, self.instance, self.reading = task, task.instance, task.reading

    def run(self, goal: Goal, allowance: Allowance) -> list[Findings]:
        task, start = self.task, time.monotonic()
        self.check_room("the bound's copies of the model", 1)
        self.check_room(f"the {goal.listed:,} best", goal.listed)
        stacks, aside = task.wide_stacks
        entries, rests = self._in_rows(stacks), self._peaks(aside).double().sum(0)
        network = task.layout.encoded()
        # Scoring the results takes about as long as that did.
        deadline = allowance.deadline - (time.monotonic() - start)
        allowance = allowance._replace(deadline=deadline, taken_bytes=self._model_bytes)

        def shown(column: int, score: float) -> float:
            return self.instance.model.sign * (score + rests[column].item()) / task.scale

        findings = bounded_search(
            network, entries, goal, allowance, task.device, task.settings, shown
        )
        if findings and findings[-1].outcome is Outcome.INTERRUPTED:
            raise KeyboardInterrupt if self.reading.batch else Interrupted(self.result(findings))
        return findings

    def has_room_for(self, assignments: int) -> bool:
        return self._bytes_with(assignments) <= self._memory_limit

    def check_room(self, subject: str, assignments: int) -> None:
        check_room(subject, self._bytes_with(assignments), self._memory_limit)

    def assignments(self, findings: list[Findings], k: int) -> tuple[Tensor, ...]:
        """What `finished` gives for the first k, and then their values in 64 bits, by column."""
        instance, (stacks, aside) = self.instance, self.task.wide_stacks
        shape = len(instance.model.sizes), k, len(findings)
        rows = stacks[0].new_zeros(shape, dtype=torch.int64)
        is_feasible = rows.new_zeros(shape[1:], dtype=torch.bool)
        for column, own in enumerate(findings):
            count = min(len(own.assignments), k)
            rows[:, :count, column], is_feasible[:count, column] = own.assignments[:k].T, True
        states = instance.states(slice(None), rows, k, self.reading)
        is_feasible &= self.task.layout.choose_isolated(aside, states)[1]
        wide, states, is_feasible = added_anew(instance, self.reading, states, is_feasible)
        best_of = stacks + aside if all(x.outcome is Outcome.PROVED for x in findings) else None
        results = finished(instance, self.reading, best_of, states, is_feasible, wide)
        return *(x.to(self.task.device) for x in results), wide

    def outcome(self, findings: list[Findings]) -> tuple[Tensor, ...]:
        """What `finished` gives for the best, then the bounds, and which are proved."""
        *results, wide = self.assignments(findings, 1)
        extras = self._bounds(findings, wide[0])
        return *results, *(self.reading.unflattened(x.to(self.task.device)) for x in extras)

    def result(self, findings: list[Findings]) -> SearchResult:
        return _as_result(self.instance, *self.outcome(findings))

    def past_rounding(self, scores: Tensor, are_rounded: bool = False) -> Tensor:
        """Raises each column's sum of an entry from each table by what rounding can have taken.

        A sum of n terms is off by at most n 2⁻⁵³ of their sizes, which are within twice `sizes`.
        """
        if not scores.is_floating_point() or (not are_rounded and self._has_exact_sums):
            return scores
        peaks = self._true_peaks
        sizes = scores.abs() + peaks.abs().sum(0)
        return scores + sizes * ((len(peaks) + 4) * 2.0**-50) + math.ulp(0)

    @cached_property
    def _has_exact_sums(self) -> bool:
        stacks, aside = self.task.true_stacks
        return _precision.has_exact_sums(stacks + aside)

    @cached_property
    def _true_peaks(self) -> Tensor:
        stacks, aside = self.task.true_stacks
        return self._peaks(stacks + aside)

    @property
    def _memory_limit(self) -> int:
        return as_limits(self.task.settings.memory_limit, None).memory_on(torch.device("cpu"))

    @cached_property
    def _model_bytes(self) -> int:
        """Of the tensors. The operator counts its own memory."""
        model, reading, task = self.instance.model, self.reading, self.task
        factors = {id(x): x for x in (*model.factors, *(x.factors for x in task.layout.parts))}
        entries = sum(len(x.scopes) * math.prod(x.shape) for x in factors.values())
        labels = len(model.sizes) + sum(x.scopes.numel() + len(x.scopes) for x in factors.values())
        weights = sum(map(len, reading.weights.values()))
        per_weight = _BYTES_PER_WEIGHT + (_BYTES_PER_DECIMAL if task.is_counting else 0)
        per_column = weights * per_weight + entries * _BYTES_PER_ENTRY
        return per_column * reading.columns + labels * _BYTES_PER_LABEL

    def _bytes_with(self, assignments: int) -> int:
        """Once the operator has ended with so many for each column."""
        model, columns = self.instance.model, self.reading.columns
        tables = model.table_count * columns
        terms = min(assignments * tables, max(tables, _precision.ENTRIES_PER_PIECE))
        states = assignments * len(model.sizes) * columns
        return self._model_bytes + states * _BYTES_PER_STATE + terms * _BYTES_PER_TERM

    def _in_rows(self, stacks: list[Tensor]) -> Tensor:
        """All entries, with a row for each column."""
        flat = [x.flatten(0, -2).expand(-1, self.reading.columns).T for x in stacks]
        return (torch.cat(flat, 1) if len(flat) > 1 else flat[0]).contiguous()

    def _peaks(self, stacks: Iterable[Tensor]) -> Tensor:
        """(tables, columns), with 0 for a table that forbids everything."""
        none = torch.empty(0, self.reading.columns, dtype=torch.int64, device="cpu")
        peaks = torch.cat(
            [none, *(_precision.peaks_of(x).expand(-1, none.shape[1]) for x in stacks)]
        )
        return peaks.masked_fill(peaks == nearest(-math.inf, peaks.dtype), 0)

    def _bounds(self, findings: list[Findings], values: Tensor) -> tuple[Tensor, Tensor]:
        """In the problem's dtype, rounded away from the optimum; and which columns are proved."""
        task, instance, model = self.task, self.instance, self.instance.model
        (stacks, aside), searched = task.true_stacks, task.wide_stacks[0]
        zero = nearest(-math.inf, searched[0].dtype)
        flags = partial(values.new_tensor, dtype=torch.bool)
        rest, is_possible = task.layout.choose_isolated(aside)
        is_open = flags([x.bound != zero for x in findings]) & is_possible
        is_proved = flags([x.outcome is Outcome.PROVED or x.bound <= x.best for x in findings])
        scores = values.new_tensor([x.bound if x.bound != zero else 0 for x in findings])
        are_rounded = False
        if values.is_floating_point() and searched is not stacks:
            # The search has seen decimal units, or penalties that were scaled down. A table
            # then adds at most its largest excess over what was seen.
            excesses = self._peaks(map(partial(_excess, task.scale), stacks, searched))
            are_rounded = task.scale != 1 or bool(excesses.any())
            scores = scores / task.scale + excesses.sum(0)
        scores = self.past_rounding(scores + rest, are_rounded)
        if not task.is_counting:  # Decimal units may rank near ties otherwise.
            scores = self.past_rounding(model.sign * values).where(is_proved, scores)
        bounds = model.sign * scores + 0  # Not -0.
        if model.cutoff is not None:
            is_open &= bounds < model.cutoff
        narrow = valued(instance, _outward(bounds, instance.dtype, model.sign), is_open)
        return narrow, is_proved | ~is_open


def _excess(scale: int, true: Tensor, seen: Tensor) -> Tensor:
    excess = seen.to(torch.float64, copy=True).div_(-scale).add_(true)
    return excess.masked_fill_(true == -math.inf, -math.inf)


def _outward(bounds: Tensor, dtype: torch.dtype, sign: int) -> Tensor:
    """The nearest that the dtype holds on the far side of the optimum."""
    if not dtype.is_floating_point:
        return torch.clamp(bounds, torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    narrow = bounds.to(dtype)
    further = narrow.nextafter(narrow.new_tensor(sign * math.inf))
    return narrow.where(sign * (narrow.double() - bounds) >= 0, further)


def search(instance: Instance, settings: Settings) -> SearchResult:
    allowance = Allowance(time.monotonic() + settings.seconds)

    def run(*inputs: Tensor) -> tuple[Tensor, ...]:
        own = Search(Task(instance, instance.split, instance.model.reading(inputs), settings))
        return own.outcome(own.run(Goal(), allowance))

    inputs = instance.inputs()
    values, states, is_feasible, *others = beneath_transforms(run, *inputs)
    values = with_gradient(instance, inputs, values, states, is_feasible)
    return _as_result(instance, values, states, is_feasible, *others)


def bound_beside(instance: Instance, optimum: float) -> float:
    """The bound that `search` gives with that proved value, for a problem without a batch."""
    own = Search(Task(instance, instance.split, instance.constant_reading(), Settings()))
    sign = instance.model.sign
    score = torch.tensor([sign * optimum], dtype=instance.wide_dtype, device="cpu")
    return sign * own.past_rounding(score).item()


def _as_result(instance: Instance, *outcome: Tensor) -> SearchResult:
    values, states, _, bounds, is_proved = outcome
    shown = instance.shown(states.squeeze(-2))
    proved = is_proved.tolist() if can_read(is_proved, is_proved.device) else is_proved
    return SearchResult(values.squeeze(-1), shown, bounds, proved)
