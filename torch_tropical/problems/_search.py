"""A problem as the bounded search takes it, and its findings in the problem's own terms."""

import itertools
import math
import time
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
from torch_tropical.problems._layout import Layout
from torch_tropical.problems._model import Named, Reading
from torch_tropical.problems._settings import Settings
from torch_tropical.problems._values import added_anew, finished, valued, with_gradient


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
    """It works in 64 bits on the CPU, and takes the columns of a batch in turn.

    `in_units` has scores that are integers, and how many of their units make 1.
    """

    def __init__(
        self,
        instance: Instance,
        layout: Layout,
        reading: Reading,
        settings: Settings,
        in_units: tuple[Named, int] | None = None,
    ) -> None:
        self.instance, self.layout = instance, layout
        self.reading, self.settings = reading, settings
        self._units = in_units[0] if in_units else None
        self._scale = in_units[1] if in_units else 1
        own = next(iter(reading.weights.values())).device
        self.device = own if settings.device is None else torch.device(settings.device)

    def run(self, goal: Goal, allowance: Allowance) -> list[Findings]:
        if not goal.of_levels and goal.wanted > 1:
            check_room(f"the {goal.wanted:,} best", *self.room_for(goal.wanted))
        (stacks, aside), start = self._stacks, time.monotonic()
        entries, rests = self._in_rows(stacks), self._peaks(aside).double().sum(0)
        # Scoring the results passes over the entries as that did, some tens of times.
        deadline = allowance.deadline - 20 * (time.monotonic() - start)

        def shown(column: int, score: float) -> float:
            return self.instance.model.sign * (score + rests[column].item()) / self._scale

        question = self.layout.network, entries, goal, allowance._replace(deadline=deadline)
        findings = bounded_search(*question, self.device, self.settings, shown)
        if findings and findings[-1].outcome is Outcome.INTERRUPTED:
            raise KeyboardInterrupt if self.reading.batch else Interrupted(self.result(findings))
        return findings

    def room_for(self, assignments: int) -> tuple[int, int]:
        """The bytes of so many in each column, with the copies that are made; and the limit."""
        states = assignments * len(self.instance.model.sizes) * self.reading.columns
        limit = as_limits(self.settings.memory_limit, None).memory_on(torch.device("cpu"))
        return 4 * STATE_BYTES * states, limit

    def assignments(self, findings: list[Findings], k: int) -> tuple[Tensor, ...]:
        """What `finished` gives for the first k, and then their values in 64 bits, by column."""
        instance, (stacks, aside) = self.instance, self._stacks
        shape = len(instance.model.sizes), k, len(findings)
        rows = stacks[0].new_zeros(shape, dtype=torch.int64)
        is_feasible = rows.new_zeros(shape[1:], dtype=torch.bool)
        for column, own in enumerate(findings):
            count = min(len(own.assignments), k)
            rows[:, :count, column], is_feasible[:count, column] = own.assignments[:k].T, True
        states = instance.states(slice(None), rows, k, self.reading)
        is_feasible &= self.layout.choose_isolated(aside, states)[1]
        wide, states, is_feasible = added_anew(instance, self.reading, states, is_feasible)
        best_of = stacks + aside if all(x.outcome is Outcome.PROVED for x in findings) else None
        results = finished(instance, self.reading, best_of, states, is_feasible, wide)
        return *(x.to(self.device) for x in results), wide

    def outcome(self, findings: list[Findings]) -> tuple[Tensor, ...]:
        """What `finished` gives for the best, then the bounds, and which are proved."""
        *results, wide = self.assignments(findings, 1)
        extras = self._bounds(findings, wide[0])
        return *results, *(self.reading.unflattened(x.to(self.device)) for x in extras)

    def result(self, findings: list[Findings]) -> SearchResult:
        return _as_result(self.instance, *self.outcome(findings))

    def past_rounding(self, scores: Tensor, are_rounded: bool = False) -> Tensor:
        """Raises each column's sum of an entry from each table by what rounding can have taken.

        A sum of n terms is off by at most n 2⁻⁵³ of their sizes, which are within twice `sizes`.
        """
        stacks = list(itertools.chain(*self._true_stacks))
        if not scores.is_floating_point() or (
            not are_rounded and _precision.has_exact_sums(self._in_rows(stacks))
        ):
            return scores
        peaks = self._peaks(stacks)
        sizes = scores.abs() + peaks.abs().sum(0)
        return scores + sizes * ((len(peaks) + 4) * 2.0**-50) + math.ulp(0)

    @cached_property
    def _true_scores(self) -> Named:
        instance, weights = self.instance, self.reading.weights
        wide = {name: x.to("cpu", instance.wide_dtype) for name, x in weights.items()}
        return instance.as_scores(wide, "cpu")

    @cached_property
    def _scores(self) -> Named:
        instance, weights = self.instance, self.reading.weights
        if self._units is not None:
            return {name: x.to("cpu", torch.int64) for name, x in self._units.items()}
        if not instance.model.has_exact_ties:
            return self._true_scores
        weights = _precision.comparable(weights, instance.model.vectors, instance.wide_dtype)
        return instance.as_scores({n: x.to(instance.wide_dtype) for n, x in weights.items()}, "cpu")

    @cached_property
    def _stacks(self) -> tuple[list[Tensor], list[Tensor]]:
        return self.layout.stacks(self._scores, self.reading)

    @cached_property
    def _true_stacks(self) -> tuple[list[Tensor], list[Tensor]]:
        return self.layout.stacks(self._true_scores, self.reading)

    def _in_rows(self, stacks: list[Tensor]) -> Tensor:
        """All entries, with a row for each column."""
        flat = [x.flatten(0, -2).expand(-1, self.reading.columns).T for x in stacks]
        return torch.cat(flat, 1).contiguous()

    def _peaks(self, stacks: list[Tensor]) -> Tensor:
        """(tables, columns), with 0 for a table that forbids everything."""
        none = torch.empty(0, self.reading.columns, dtype=torch.int64, device="cpu")
        peaks = torch.cat(
            [none, *(_precision.peaks_of(x).expand(-1, none.shape[1]) for x in stacks)]
        )
        return peaks.masked_fill(peaks == nearest(-math.inf, peaks.dtype), 0)

    def _bounds(self, findings: list[Findings], values: Tensor) -> tuple[Tensor, Tensor]:
        """In the problem's dtype, rounded away from the optimum; and which columns are proved."""
        instance, model = self.instance, self.instance.model
        (stacks, aside), searched = self._true_stacks, self._stacks[0]
        zero = nearest(-math.inf, searched[0].dtype)
        flags = partial(values.new_tensor, dtype=torch.bool)
        rest, is_possible = self.layout.choose_isolated(aside)
        is_open = flags([x.bound != zero for x in findings]) & is_possible
        is_proved = flags([x.outcome is Outcome.PROVED or x.bound <= x.best for x in findings])
        scores = values.new_tensor([x.bound if x.bound != zero else 0 for x in findings])
        are_rounded = False
        if values.is_floating_point():
            # The search may have seen decimal units, or penalties that were scaled down. A table
            # then adds at most its largest excess over what was seen.
            pairs = zip(stacks, searched, strict=True)
            excesses = self._peaks(
                [x.where(x == -math.inf, x - y.double() / self._scale) for x, y in pairs]
            )
            are_rounded = self._scale != 1 or bool(excesses.any())
            scores = scores / self._scale + excesses.sum(0)
        scores = self.past_rounding(scores + rest, are_rounded)
        if self._units is None:  # Decimal units may rank near ties otherwise.
            scores = self.past_rounding(model.sign * values).where(is_proved, scores)
        bounds = model.sign * scores + 0  # Not -0.
        if model.cutoff is not None:
            is_open &= bounds < model.cutoff
        narrow = valued(instance, _outward(bounds, instance.dtype, model.sign), is_open)
        return narrow, is_proved | ~is_open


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
        own = Search(instance, instance.split, instance.model.reading(inputs), settings)
        return own.outcome(own.run(Goal(), allowance))

    inputs = instance.inputs()
    values, states, is_feasible, *others = beneath_transforms(run, *inputs)
    values = with_gradient(instance, inputs, values, states, is_feasible)
    return _as_result(instance, values, states, is_feasible, *others)


def bound_beside(instance: Instance, optimum: float) -> float:
    """The bound that `search` gives with that proved value, for a problem without a batch."""
    own = Search(instance, instance.split, instance.constant_reading(), Settings())
    sign = instance.model.sign
    score = torch.tensor([sign * optimum], dtype=instance.wide_dtype, device="cpu")
    return sign * own.past_rounding(score).item()


def _as_result(instance: Instance, *outcome: Tensor) -> SearchResult:
    values, states, _, bounds, is_proved = outcome
    shown = instance.shown(states.squeeze(-2))
    proved = is_proved.tolist() if can_read(is_proved, is_proved.device) else is_proved
    return SearchResult(values.squeeze(-1), shown, bounds, proved)
