"""A problem as the bounded search takes it, and its findings in the problem's own terms."""

import math
import time
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_tropical._dtypes import nearest
from torch_tropical._torch.autograd import beneath_transforms
from torch_tropical.network._plan_record import as_limits
from torch_tropical.network._refusals import check_room
from torch_tropical.network._task import STATE_BYTES
from torch_tropical.problems import _precision
from torch_tropical.problems._bound import (
    Allowance,
    Findings,
    Goal,
    Outcome,
    bounded_search,
    has_exact_sums,
)
from torch_tropical.problems._instance import Instance
from torch_tropical.problems._layout import Layout
from torch_tropical.problems._model import Named, Reading
from torch_tropical.problems._settings import Settings
from torch_tropical.problems._values import finished, valued, with_gradient


class SearchResult(NamedTuple):
    """The best assignment that was found, and a bound that no value passes.

    ``proved`` says whether the value is the optimum: a bool, or nested lists of them for a batch.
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

    `whole` has scores that are integers, and how many of their units make 1.
    """

    def __init__(
        self,
        instance: Instance,
        layout: Layout,
        reading: Reading,
        settings: Settings,
        whole: tuple[Named, int] | None = None,
    ) -> None:
        self.instance, self.layout, self.reading, self.settings = (
            instance,
            layout,
            reading,
            settings,
        )
        self._whole = whole[0] if whole else None
        self._scale = whole[1] if whole else 1
        own = next(iter(reading.weights.values())).device
        self.device = own if settings.device is None else torch.device(settings.device)

    def run(self, goal: Goal, allowance: Allowance) -> list[Findings]:
        """The columns share the time that is left."""
        if goal.wanted > 1 and not goal.of_levels:
            states = goal.wanted * len(self.instance.model.sizes) * self.reading.columns
            limit = as_limits(self.settings.memory_limit, None).memory_on(torch.device("cpu"))
            check_room(f"the {goal.wanted:,} best", 4 * STATE_BYTES * states, limit)
        findings: list[Findings] = []
        start, (stacks, aside) = time.monotonic(), self._stacks
        # Scoring the results takes about as long as making the stacks, a few times over.
        deadline = allowance.deadline - 3 * (time.monotonic() - start)
        for column in range(self.reading.columns):
            entries = torch.cat([x[..., column % x.shape[-1]].flatten() for x in stacks])
            rest = sum(x[..., column % x.shape[-1]].amax(1).double().sum().item() for x in aside)
            now = time.monotonic()
            own = allowance._replace(
                deadline=now + (deadline - now) / (self.reading.columns - column)
            )
            place = self.device, self.settings, partial(self._shown, rest)
            findings.append(bounded_search(self.layout.network, entries, goal, own, *place))
            if findings[-1].outcome is Outcome.INTERRUPTED:
                raise (
                    KeyboardInterrupt if self.reading.batch else Interrupted(self.result(findings))
                )
        return findings

    def assignments(self, findings: list[Findings], k: int) -> tuple[Tensor, Tensor, Tensor]:
        """What `finished` gives for the first k."""
        stacks, aside = self._stacks
        shape = len(self.instance.model.sizes), k, len(findings)
        rows = stacks[0].new_zeros(shape, dtype=torch.int64)
        is_feasible = rows.new_zeros(shape[1:], dtype=torch.bool)
        for column, own in enumerate(findings):
            count = min(len(own.assignments), k)
            rows[:, :count, column], is_feasible[:count, column] = own.assignments[:k].T, True
        states = self.instance.states(slice(None), rows, k, self.reading)
        is_feasible &= self.layout.choose_isolated(aside, states)[1]
        results = finished(self.instance, self.reading, stacks + aside, states, is_feasible)
        values, states, is_feasible = (x.to(self.device) for x in results)
        return values, states, is_feasible

    def outcome(self, findings: list[Findings]) -> tuple[Tensor, ...]:
        """What `assignments` gives for the best, then the bounds, and which are proved."""
        values, states, is_feasible = self.assignments(findings, 1)
        bounds, is_proved = self._bounds(findings)
        extras = (self.reading.unflattened(x.to(self.device)) for x in (bounds, is_proved))
        return values, states, is_feasible, *extras

    def result(self, findings: list[Findings]) -> SearchResult:
        return _as_result(self.instance, *self.outcome(findings))

    @cached_property
    def _true_scores(self) -> Named:
        instance, weights = self.instance, self.reading.weights
        wide = {name: x.to("cpu", instance.wide_dtype) for name, x in weights.items()}
        return instance.as_scores(wide, "cpu")

    @cached_property
    def _scores(self) -> Named:
        instance, weights = self.instance, self.reading.weights
        if self._whole is not None:
            return {name: x.to("cpu", torch.int64) for name, x in self._whole.items()}
        if not instance.model.has_exact_ties:
            return self._true_scores
        weights = _precision.comparable(weights, instance.model.vectors, instance.wide_dtype)
        return instance.as_scores({n: x.to(instance.wide_dtype) for n, x in weights.items()}, "cpu")

    @cached_property
    def _stacks(self) -> tuple[list[Tensor], list[Tensor]]:
        return self.layout.stacks(self._scores, self.reading)

    def _shown(self, rest: float, score: float) -> float:
        return self.instance.model.sign * (score + rest) / self._scale

    def _bounds(self, findings: list[Findings]) -> tuple[Tensor, Tensor]:
        """In the problem's dtype, rounded away from the optimum; and which columns are proved."""
        instance, model = self.instance, self.instance.model
        stacks, aside = self.layout.stacks(self._true_scores, self.reading)
        like, zero = stacks[0], nearest(-math.inf, self._stacks[0][0].dtype)
        is_open = like.new_tensor([x.bound != zero for x in findings], dtype=torch.bool)
        is_proved = [x.outcome is Outcome.PROVED or x.bound <= x.best for x in findings]
        rest, is_possible = self.layout.choose_isolated(aside)
        is_open &= is_possible
        scores = like.new_tensor([x.bound if x.bound != zero else 0 for x in findings])
        scores = (
            self._in_true_units(scores, stacks, aside, rest)
            if like.is_floating_point()
            else scores + rest
        )
        bounds = model.sign * scores + 0  # Not -0.
        if model.cutoff is not None:
            is_open &= bounds < model.cutoff
        narrow = valued(instance, _outward(bounds, instance.dtype, model.sign), is_open)
        return narrow, like.new_tensor(is_proved, dtype=torch.bool) | ~is_open

    def _in_true_units(
        self, scores: Tensor, stacks: list[Tensor], aside: list[Tensor], rest: Any
    ) -> Tensor:
        """The search may have seen decimal units, or penalties that were scaled down."""
        pairs = zip(stacks, self._stacks[0], strict=True)
        excesses = [
            _precision.peaks_of(
                (x - y.double() / self._scale).masked_fill(x == -math.inf, -math.inf)
            ).nan_to_num(neginf=0)
            for x, y in pairs
        ]
        peaks = [_precision.peaks_of(x).nan_to_num(neginf=0) for x in stacks + aside]
        total: Tensor = scores / self._scale + sum(x.sum(0) for x in excesses) + rest
        entries = torch.cat([x.flatten() for x in stacks + aside])
        if self._scale == 1 and not any(x.any() for x in excesses) and has_exact_sums(entries):
            return total
        sizes: Tensor = total.abs() + sum(x.abs().sum(0) for x in peaks + excesses)
        return total + sizes * (sum(map(len, peaks)) + 4) * 2.0**-51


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


def _as_result(instance: Instance, *outcome: Tensor) -> SearchResult:
    values, states, _, bounds, is_proved = outcome
    shown = instance.shown(states.squeeze(-2))
    return SearchResult(values.squeeze(-1), shown, bounds, is_proved.tolist())
