"""Marginal MAP: maximizes over some labels the logarithm of the sum over the others.

Summing comes first. That leaves a table over the maximized labels around each component of the
summed ones, and those tables are a network in max_plus. Where they do not fit, some maximized
labels are held at each of their states in turn.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_tropical._torch.indexing import with_derivatives_of
from torch_tropical._torch.modes import wants_derivatives
from torch_tropical.network._components import Components, components_of
from torch_tropical.network._contraction import Limits
from torch_tropical.network._executor import MACHINES, kind_of
from torch_tropical.network._network import Labels, Network
from torch_tropical.network._operands import block_of
from torch_tropical.network._refusals import TooCostlyError

# Makes the Plan of a network within limits. Its labels are named by their numbers.
Planner = Callable[[Network, Limits], Any]
_BYTES_PER_ENTRY = 96  # With the totals and the temporaries of a sum in slices.
_SMALL_TABLES = 2**10


def marginal_map(
    network: Network,
    operands: Sequence[Tensor],
    maximized: Labels,
    k: int | None,
    limits: Limits,
    planner: Planner,
    **options: Any,
) -> tuple[Tensor, Tensor]:
    """The value and a row of states for each maximized label. With k, the k best lead both."""
    like = operands[0]
    half = replace(limits, memory=max(limits.memory_on(like.device) // 2, 1))
    held, groups = _fitting(network, maximized, half.memory_on(like.device))
    sums = [planner(group.network, half) for group in groups]
    tables = tuple(itertools.chain.from_iterable(group.outputs for group in groups))
    outer = planner(Network(tables, network.output, network.sliced(held).sizes), half)
    _check_cost([*sums, outer], network.shape_of(held), limits, kind_of(like.device))

    constants = [x.detach().double() for x in operands]
    found: list[Tensor] = []
    for states in itertools.product(*map(range, network.shape_of(held))):
        fixed = dict(zip(held, states, strict=True))
        block = {label: range(state, state + 1) for label, state in fixed.items()}
        parts = [block_of(x, own, block) for x, own in zip(constants, network.inputs, strict=True)]
        stacks = (
            plan.contract(*group.stacked(parts), semiring="log", **options)
            for plan, group in zip(sums, groups, strict=True)
        )
        value, chosen = outer.solve(*itertools.chain.from_iterable(stacks), k=k, **options)
        rows = [chosen[label] + fixed.get(label, 0) for label in maximized]
        later = [value, torch.stack(rows) if rows else value.new_empty((0, *value.shape)).long()]
        found = _merged(found, later, k) if found else later
    value, states_found = found[0], found[1].masked_fill(found[0] == -math.inf, -1)
    if wants_derivatives(*operands):
        given = _given(network, operands, maximized, states_found, limits, planner, options)
        value = torch.where(value.isfinite(), with_derivatives_of(given, value), value)
    return value.to(like.dtype), states_found


def _fitting(network: Network, maximized: Labels, limit: int) -> tuple[Labels, list[Components]]:
    """Holds the labels that weigh most in the tables, until those fit."""
    open_labels = {*maximized, *network.output}
    groups = components_of(network, open_labels)
    tables = [x for group in groups for x in group.outputs]
    sizes = list(network.sizes)
    held: list[int] = []
    while True:
        entries = [math.prod(sizes[label] for label in labels) for labels in tables]
        weights: Counter[int] = Counter()
        for labels, count in zip(tables, entries, strict=True):
            if count > _SMALL_TABLES:
                weights.update({x: count for x in labels if x in network.summed and sizes[x] > 1})
        if not weights or sum(entries) * _BYTES_PER_ENTRY <= limit:
            return tuple(held), components_of(network.sliced(held), open_labels) if held else groups
        held.append(weights.most_common(1)[0][0])
        sizes[held[-1]] = 1


def _check_cost(plans: Sequence[Any], held: Sequence[int], limits: Limits, device: str) -> None:
    if not held:  # Each plan then speaks for itself.
        return
    terms = math.prod(map(float, held), start=sum(plan.terms for plan in plans))
    rate = MACHINES[device].summed_terms_per_second
    if terms > limits.terms_on(device, rate):
        width = max(plan.width for plan in plans) + sum(map(math.log2, held))
        raise TooCostlyError(width, terms, terms / rate, device)


def _merged(found: list[Tensor], later: list[Tensor], k: int | None) -> list[Tensor]:
    """The earlier wins a tie, and so does the first NaN.

    The tasks' own merges write through out=, which vmap refuses.
    """
    if k is None:
        stays = (later[0] <= found[0]) | found[0].isnan()
        return [torch.where(stays, x, y) for x, y in zip(found, later, strict=True)]
    values, order = torch.cat([found[0], later[0]]).sort(dim=0, descending=True, stable=True)
    return [values[:k], torch.cat([found[1], later[1]], 1).gather(1, order[:k].expand_as(found[1]))]


def _given(
    network: Network,
    operands: Sequence[Tensor],
    maximized: Labels,
    states: Tensor,
    limits: Limits,
    planner: Planner,
    options: dict[str, Any],
) -> Tensor:
    """The sum over the other labels, with a mask that holds each maximized one at its states."""
    shape, rank = states.shape[1:], len(network.sizes)
    output = (rank, *network.output) if len(shape) > len(network.output) else network.output
    masks = [operands[0].new_zeros(shape)]
    for label, row in zip(maximized, states, strict=True):
        is_other = torch.arange(network.sizes[label], device=row.device) != row[..., None]
        masks.append(torch.where(is_other, -math.inf, masks[0][..., None]))
    inputs = (*network.inputs, output, *((*output, label) for label in maximized))
    plan = planner(Network(inputs, output, (*network.sizes, *shape[:1])), limits)
    value: Tensor = plan.contract(*operands, *masks, semiring="log", **options)
    return value.double()
