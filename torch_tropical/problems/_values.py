"""Turns the states that a method has found into values, in the problem's own dtype."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_tropical._dtypes import nearest
from torch_tropical._torch.modes import call_wants_derivatives
from torch_tropical.problems import _precision
from torch_tropical.problems._instance import Instance
from torch_tropical.problems._model import Reading


def finished(
    instance: Instance,
    reading: Reading,
    stacks: list[Tensor] | None,
    states: Tensor,
    is_feasible: Tensor,
    values: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Values (*batch, k), the states of all labels, and which of the k exist.

    `states` is (labels, k, columns). The values are added up anew unless they are given.
    `stacks` are those of which the states are the best, if that is proved.
    """
    if values is None:
        values, states, is_feasible = added_anew(instance, reading, states, is_feasible)
    if stacks is not None and not instance.model.has_exact_ties:
        _precision.check_best_sum(stacks, values.masked_fill(~is_feasible, -math.inf))
    if instance.model.cutoff is not None:
        is_feasible = is_feasible & (values < instance.model.cutoff)
    results = valued(instance, values, is_feasible), states.masked_fill_(~is_feasible, -1)
    values, states, is_feasible = map(reading.unflattened, (*results, is_feasible))
    return values, states, is_feasible


def added_anew(
    instance: Instance, reading: Reading, states: Tensor, is_feasible: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The values in 64 bits, and all in their order. The search had rounded or scaled weights."""
    model, wide = instance.model, instance.wide_dtype
    weights = {name: x.to(states.device) for name, x in reading.weights.items()}
    pieces = _precision.pieces(states.clamp_(min=0), 1, model.table_count * reading.columns)
    values = torch.cat([_precision.accurate_sums(model.terms(weights, x, wide)) for x in pieces])
    if len(values) == 1:
        return values, states, is_feasible
    scores = (model.sign * values).masked_fill_(~is_feasible, nearest(-math.inf, wide))
    order = scores.argsort(dim=0, descending=True, stable=True)
    states = states.gather(1, order.expand_as(states))
    return values.gather(0, order), states, is_feasible.gather(0, order)


def valued(instance: Instance, values: Tensor, is_feasible: Tensor) -> Tensor:
    """In the problem's dtype, with the semiring's zero where there is no value."""
    zero = nearest(-instance.model.sign * math.inf, instance.dtype)
    if values.dtype != instance.dtype:
        values = _precision.narrowed(values.where(is_feasible, 0), instance.dtype)
    return values.where(is_feasible, zero)


def with_gradient(
    instance: Instance, inputs: Sequence[Tensor], values: Tensor, states: Tensor, exists: Tensor
) -> Tensor:
    """Of the results of `finished`. Each value's gradient is that of its own assignment."""
    if not call_wants_derivatives(tuple(inputs)):
        return values
    reading = instance.model.reading(inputs)
    by_label = states.reshape(reading.columns, *states.shape[-2:]).permute(2, 1, 0)
    weights = {name: x.to(states.device, torch.float64) for name, x in reading.weights.items()}
    terms = instance.model.terms(weights, by_label.clamp(min=0), torch.float64)
    sums = reading.unflattened(terms.sum(0))
    return values + (sums - sums.detach()).where(exists, 0).to(values.dtype)
