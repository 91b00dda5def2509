"""A problem as a distribution, in which an assignment weighs exp(β·score)."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from torch_tropical._matmul.reduce import reduce
from torch_tropical._torch.autograd import beneath_transforms
from torch_tropical.network import Plan
from torch_tropical.network._operands import Stacks, holders, mapped
from torch_tropical.problems import _precision
from torch_tropical.problems._instance import Instance
from torch_tropical.problems._layout import Layout
from torch_tropical.problems._limits import MAX_ENTRIES
from torch_tropical.problems._model import Named, Reading
from torch_tropical.problems._settings import Settings
from torch_tropical.problems._task import Task

# A float64 logarithm of this size is rounded by 1e-4, and so are the probabilities behind it.
_MAX_LOG_WEIGHT = 2**39


class ImpossibleError(ValueError):
    """No configuration has any weight."""


class Exponents(NamedTuple):
    """Tables whose entries add up to the logarithm of an assignment's weight."""

    reading: Reading
    stacks: list[Tensor]
    aside: list[Tensor]  # In float64.
    bound: float  # On the size of any sum.
    peaks: Tensor | float  # What the stacks have lost together, in each column.

    @staticmethod
    def of(
        instance: Instance, layout: Layout, beta: Tensor, settings: Settings, peaking: bool = False
    ) -> "Exponents":
        """With `peaking`, each table loses its maximum, which changes no probability."""
        inputs = [*instance.inputs(), beta[..., None]]
        dtype, bound = beneath_transforms(partial(_checked, instance), *inputs)
        reading = instance.model.reading(inputs)
        stacks, aside = layout.stacks(_times_beta(instance, reading, settings.device), reading)
        total: Tensor | float = 0.0
        if peaking:
            total = sum(_peaks(stack).flatten(0, -2).sum(0) for stack in stacks)
            stacks, aside = ([x - _peaks(x) for x in own] for own in (stacks, aside))
        return Exponents(reading, [stack.to(dtype) for stack in stacks], aside, bound, total)


def log_z(instance: Instance, beta: Tensor, settings: Settings) -> Tensor:
    layout = instance.split
    reading, stacks, aside, *_ = Exponents.of(instance, layout, beta, settings)
    plan, operands = instance.planned(layout, stacks, reading.columns, settings)
    value = plan.contract(operands, semiring="log", **settings.running).double()
    total = value.view(reading.columns) + sum(reduce(x, 1, "log").sum(0) for x in aside)
    total = total + math.fsum(len(labels) * math.log(size) for size, labels in layout.free.items())
    # An impossible model has no gradient, not even in the parts that are possible by themselves.
    total = total.where(total > -math.inf, total.detach())
    return _precision.narrowed(reading.unflattened(total), _sum_dtype(instance))


def marginals(instance: Instance, beta: Tensor, settings: Settings) -> list[Tensor]:
    layout, model, dtype = instance.split, instance.model, _sum_dtype(instance)
    if sum(model.sizes[: len(model.variables)]) > MAX_ENTRIES:
        raise ValueError(f"marginals takes at most {MAX_ENTRIES:,} states of all variables")
    reading, stacks, aside, bound, _ = Exponents.of(instance, layout, beta, settings, peaking=True)
    # A table that the batch shared would get the sum of its members' probabilities.
    stacks = [stack.expand(*stack.shape[:-1], reading.columns) for stack in stacks]
    plan, operands = instance.planned(layout, stacks, reading.columns, settings)
    _check_resolved("marginals", plan, operands, bound, settings)
    wholes = holders(plan.marginals(operands, progress=settings.progress))
    joints = [whole.view(stack.shape) for whole, stack in zip(wholes, stacks, strict=True)]
    found: dict[int, Tensor] = {}

    def take(labels: list[int], probabilities: Tensor) -> None:
        """From (labels, states, columns)."""
        rows = reading.unflattened(probabilities.to(dtype).transpose(0, 1)).movedim(-2, 0)
        found.update(zip(labels, rows.contiguous().unbind(), strict=True))

    for number, dim, rows, own_labels in layout.sources:
        joint = joints[number]
        own = (joint if len(rows) == len(joint) else joint[rows]).movedim(1 + dim, 1)
        take(own_labels, own.unsqueeze(2).flatten(2, -2).sum(2))
    totals = [x.exp().sum(1) for x in aside]
    totals += [x[:1].unsqueeze(1).flatten(1, -2).sum(1) for x in joints]
    beneath_transforms(_check_possible, *totals)
    for labels, tables in zip(layout.isolated.values(), aside, strict=True):
        take(labels.tolist(), tables.softmax(1))
    device = stacks[0].device
    for size, labels in layout.free.items():
        uniform = torch.full((len(labels), size, 1), 1 / size, dtype=dtype, device=device)
        take(labels.tolist(), uniform)
    for label, states in zip(instance.observed, reading.evidence.to(device), strict=True):
        if label < len(model.variables):
            marks = torch.arange(model.sizes[label], device=device)[:, None] == states
            found[label] = reading.unflattened(marks.to(dtype))
    return [found[label] for label in range(len(model.variables))]


def sample(
    instance: Instance, n: int, beta: Tensor, generator: torch.Generator | None, settings: Settings
) -> Tensor:
    layout, is_frozen, drawn = instance.whole, beta == math.inf, []
    reading = instance.model.reading([x.detach() for x in (*instance.inputs(), beta[..., None])])
    options = {"n": n, "generator": generator, **settings.running}
    if is_frozen.any():
        plan, operands = Task(instance, layout, reading, settings, "beta=inf").planned
        drawn.append(
            instance.states(
                plan.summed, plan.sample(operands, beta=math.inf, **options), n, reading
            )
        )
    if not drawn or not is_frozen.all():
        with torch.no_grad():
            exponents = Exponents.of(instance, layout, beta.where(~is_frozen, 0), settings, True)
        plan, operands = instance.planned(layout, exponents.stacks, reading.columns, settings)
        _check_resolved("sample", plan, operands, exponents.bound, settings)
        drawn.append(instance.states(plan.summed, plan.sample(operands, **options), n, reading))
    states, *others = drawn
    if others and reading.beta is not None:
        states = torch.where(reading.beta.to(states.device) == math.inf, states, others[0])
    return instance.shown(reading.unflattened(states))


def marginal_map(
    instance: Instance, labels: Sequence[int], k: int | None, settings: Settings
) -> tuple[Tensor, Tensor]:
    # Summing a helper that follows from the maximized labels would tie those into one table.
    instance, helpers = instance.rewired(labels)
    beta = torch.ones((), dtype=torch.float64, device="cpu")
    exponents = Exponents.of(instance, instance.whole, beta, settings, peaking=True)
    reading, stacks = exponents[:2]
    plan, operands = instance.planned(instance.whole, stacks, reading.columns, settings)
    observed = dict(zip(instance.observed, reading.evidence, strict=True))
    free = [label for label in labels if label not in observed]
    value, chosen = plan.solve(operands, maximize=free + helpers, k=k, **settings.running)
    beneath_transforms(partial(_check_size, "marginal MAP"), value)
    value = value.view(1 if k is None else k, reading.columns).double() + exponents.peaks
    rows = [
        chosen[x].view(value.shape)
        if x in chosen
        else observed[x].to(value.device).expand_as(value)
        for x in labels
    ]
    states = torch.stack(rows) if rows else value.new_empty((0, *value.shape)).long()
    states = instance.shown(reading.unflattened(states.masked_fill(value == -math.inf, -1)))
    value = _precision.narrowed(reading.unflattened(value), _sum_dtype(instance))
    return (value.squeeze(-1), states.squeeze(-2)) if k is None else (value, states)


def _times_beta(instance: Instance, reading: Reading, device: torch.device | str | None) -> Named:
    assert reading.beta is not None
    beta = instance.model.sign * reading.beta
    return {
        name: (x.double() * beta.to(x.device)).to(device) for name, x in reading.weights.items()
    }


def _checked(instance: Instance, *inputs: Tensor) -> tuple[torch.dtype, float]:
    model, reading = instance.model, instance.model.reading(inputs)
    if model.has_exact_ties:
        _precision.checked_sums(reading.weights, model.vectors, instance.dtype)
    tables = sum(len(factors.scopes) for factors in model.factors)
    return _precision.exponent_dtype(_times_beta(instance, reading, None), instance.dtype, tables)


def _check_resolved(
    task: str, plan: Plan, operands: Stacks, bound: float, settings: Settings
) -> None:
    if 2 * bound > _MAX_LOG_WEIGHT:
        value = plan.contract(mapped(Tensor.detach, operands), semiring="log", **settings.running)
        beneath_transforms(partial(_check_size, task), value)


def _check_size(task: str, value: Tensor) -> tuple[()]:
    """Of a sum over tables that peak at 0."""
    if (size := _precision.largest(-value.nan_to_num(neginf=0))) > _MAX_LOG_WEIGHT:
        raise OverflowError(
            f"beta times the weights adds up to {size:.3g} where they compete, which is too "
            f"much for {task} in float64. Lower beta, or the largest weights"
        )
    return ()


def _check_possible(*totals: Tensor) -> tuple[()]:
    if any((x == 0).any() for x in totals):
        raise ImpossibleError("every assignment has probability zero, so there are no marginals")
    return ()


def _peaks(stack: Tensor) -> Tensor:
    """Each table's largest entry, or 0 if it allows nothing, shaped to broadcast."""
    peaks = _precision.peaks_of(stack.detach()).nan_to_num(neginf=0)
    return peaks.view(len(stack), *[1] * (stack.dim() - 2), stack.shape[-1])


def _sum_dtype(instance: Instance) -> torch.dtype:
    is_narrow = instance.dtype.is_floating_point and instance.dtype != torch.float64
    return torch.float32 if is_narrow else torch.float64
