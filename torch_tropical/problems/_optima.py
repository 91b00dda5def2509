"""A problem's best assignments, and the exact counts of its best values."""

import math
from collections import Counter
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_tropical import network
from torch_tropical._dtypes import nearest
from torch_tropical._torch.autograd import beneath_transforms
from torch_tropical._torch.modes import wants_derivatives
from torch_tropical.network._k_best_task import check_optima
from torch_tropical.network._operands import Stacks
from torch_tropical.network._spectrum import nested
from torch_tropical.network._stacked_plan import StackedPlan
from torch_tropical.problems._bound import ALL, Findings, Goal
from torch_tropical.problems._instance import Instance
from torch_tropical.problems._method import answered
from torch_tropical.problems._model import Reading
from torch_tropical.problems._search import Search
from torch_tropical.problems._settings import Settings
from torch_tropical.problems._task import Task
from torch_tropical.problems._values import finished, valued, with_gradient

_Best = tuple[Tensor, ...]  # What `finished` gives.
_Levels = tuple[list[list[int]], list[list[int]]]  # For each column, scores and their counts.


def best(instance: Instance, k: int | None, settings: Settings) -> tuple[Tensor, Tensor]:
    inputs = instance.inputs()
    values, states, is_feasible = beneath_transforms(partial(_best, instance, k, settings), *inputs)
    values = with_gradient(instance, inputs, values, states, is_feasible)
    if k is None:
        values, states = values.squeeze(-1), states.squeeze(-2)
    return values, instance.shown(states)


def _best(instance: Instance, k: int | None, settings: Settings, *inputs: Tensor) -> _Best:
    layout, count = (instance.split, 1) if k is None else (instance.whole, k)
    task = Task(instance, layout, instance.model.reading(inputs), settings)
    search, contract = Search(task), partial(_contracted_best, task, k)
    return answered(search, Goal(count), contract, lambda x: search.assignments(x, count)[:3])


def _contracted_best(task: Task, k: int | None, plan: StackedPlan, operands: Stacks) -> _Best:
    instance, layout, settings = task.instance, task.layout, task.settings
    (stacks, aside), reading, is_exact = task.stacks, task.reading, task.scores[1]
    found, rows = plan.solve(operands, k=k, **settings.running)
    found = found.view(1 if k is None else k, reading.columns)
    states = instance.states(plan.summed, rows, len(found), reading)
    is_feasible, values = found != nearest(-math.inf, found.dtype), None
    if aside:
        rest, is_possible = layout.choose_isolated(aside, states)
        found, is_feasible = found + rest, is_feasible & is_possible
    if is_exact:
        values = 0 - found if instance.model.minimizes else found
        values = values if instance.dtype.is_floating_point else values.where(is_feasible, 0).long()
    return finished(instance, reading, stacks + aside, states, is_feasible, values)


def count(instance: Instance, settings: Settings) -> network.ValueAndCount:
    layout = instance.split
    task = Task(instance, layout, instance.constant_reading(), settings, "count")
    reading = task.reading

    def contract(plan: StackedPlan, operands: Stacks) -> tuple[Tensor, list[int]]:
        found, counts = plan.count(operands, **settings.running)
        return found.view(reading.columns).long(), _by_column(counts, reading)

    def of_findings(findings: list[Findings]) -> tuple[Tensor, list[int]]:
        totals = [sum(x.levels) for x in findings]
        return torch.tensor(totals, dtype=torch.int64, device=task.device), [
            sum(x.counts) for x in findings
        ]

    totals, counts = answered(Search(task), Goal(1, of_levels=True), contract, of_findings)
    for tables in task.stacks[1] if layout.isolated else []:
        most = tables.amax(1)
        is_feasible = most != nearest(-math.inf, most.dtype)
        totals = totals + most.where(is_feasible, 0).sum(0)
        ties = ((tables == most[:, None]).sum(1) * is_feasible).expand(-1, reading.columns)
        counts = [x * _product(own) for x, own in zip(counts, ties.T.tolist(), strict=True)]
    free = math.prod(size ** len(labels) for size, labels in layout.free.items())
    values = [_value(instance, total, task.scale) for total in totals.tolist()]
    counts = [
        x * free if _is_allowed(instance, y) else 0 for x, y in zip(counts, values, strict=True)
    ]
    if wants_derivatives(*instance.inputs()):
        # The gradient marks an assignment, which counting does not find.
        return network.ValueAndCount(
            best(instance, None, settings)[0], nested(counts, reading.batch)
        )
    value = totals.new_tensor(
        [x if n else 0 for x, n in zip(values, counts, strict=True)], dtype=instance.wide_dtype
    )
    value = valued(instance, value, totals.new_tensor([x > 0 for x in counts], dtype=torch.bool))
    return network.ValueAndCount(reading.unflattened(value), nested(counts, reading.batch))


def spectrum(instance: Instance, levels: int | None, settings: Settings) -> network.Spectrum:
    task = Task(instance, instance.whole, instance.constant_reading(), settings, "spectrum")
    reading = task.reading

    def contract(plan: StackedPlan, operands: Stacks) -> _Levels:
        scores, counts = plan.spectrum(operands, levels=levels, **settings.running)
        return _by_column(scores, reading), _by_column(counts, reading)

    def of_findings(findings: list[Findings]) -> _Levels:
        return [x.levels[:levels] for x in findings], [x.counts for x in findings]

    goal = Goal(ALL if levels is None else levels, of_levels=True)
    scores, counts = answered(Search(task), goal, contract, of_findings)
    values = [[_value(instance, x, task.scale) for x in own] for own in scores]
    values = [[x for x in own if _is_allowed(instance, x)] for own in values]
    counts = [x[: len(y)] for x, y in zip(counts, values, strict=True)]
    return network.Spectrum(nested(values, reading.batch), nested(counts, reading.batch))


def optima(instance: Instance, limit: int, settings: Settings) -> Any:
    task = Task(instance, instance.whole, instance.constant_reading(), settings, "optima")
    search, reading, labels = Search(task), task.reading, len(instance.model.sizes)

    def is_allowed(score: int) -> bool:
        return _is_allowed(instance, _value(instance, score, task.scale))

    def contract(plan: StackedPlan, operands: Stacks) -> tuple[Any, list[Tensor]]:
        allowed = [True] * reading.columns
        if instance.model.cutoff is not None:
            scores = plan.contract(operands, **settings.running).view(-1).tolist()
            allowed = list(map(is_allowed, scores))
        if not any(allowed):
            none = torch.empty((labels, 0), dtype=torch.int64, device=task.device)
            return slice(None), [none] * reading.columns
        each = _by_column(plan.optima(operands, limit=limit, **settings.running), reading)
        return plan.summed, [x if y else x[:, :0] for x, y in zip(each, allowed, strict=True)]

    def of_findings(findings: list[Findings]) -> tuple[Any, list[Tensor]]:
        counts = [sum(x.counts) if all(map(is_allowed, x.levels)) else 0 for x in findings]
        check_optima(most := max(counts, default=0), limit, labels)
        search.check_room("all optima", most)
        pairs = zip(findings, counts, strict=True)
        return slice(None), [x.assignments[:count].T.to(task.device) for x, count in pairs]

    rows_are, each = answered(search, Goal(1, True, limit), contract, of_findings)
    assignments = []
    for column, rows in enumerate(each):
        evidence = reading.evidence.expand(-1, reading.columns)[:, column, None]
        own = reading._replace(batch=torch.Size(), evidence=evidence)
        assignments.append(
            instance.shown(instance.states(rows_are, rows, rows.shape[1], own)[..., 0].T)
        )
    return nested(assignments, reading.batch)


def _by_column(results: Any, reading: Reading) -> list[Any]:
    return [results] if reading.columns == 1 else list(results)


def _value(instance: Instance, score: int, scale: int) -> float:
    value = instance.model.sign * score
    return value / scale if instance.dtype.is_floating_point else value


def _is_allowed(instance: Instance, value: float) -> bool:
    return instance.model.cutoff is None or value < instance.model.cutoff


def _product(numbers: list[int]) -> int:
    return math.prod(number**times for number, times in Counter(numbers).items())
