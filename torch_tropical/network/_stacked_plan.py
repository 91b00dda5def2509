"""A plan for callers with thousands of operands, which does no work in Python for each of them."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from torch_tropical._torch.modes import untraced
from torch_tropical.network._caches import cached
from torch_tropical.network._contraction import Limits
from torch_tropical.network._equation import Equation
from torch_tropical.network._network import Network
from torch_tropical.network._order import given_path
from torch_tropical.network._plan import Plan
from torch_tropical.network._plan_record import PlanRecord


class StackedPlan(Plan):
    """It takes Stacks of the planned shapes, and gives states as one tensor.

    That has a row for each of `summed`. Marginal MAP still gives a dict. Marginals are Stacks.
    """

    @cached_property
    def public(self) -> Plan:
        return Plan(self._record)

    @cached_property
    @untraced
    def summed(self) -> Tensor:
        return torch.tensor(self._summed_names, dtype=torch.int64, device=self._record.device)

    @property
    def unsliced_terms(self) -> float:
        return self._contraction.unsliced_cost.terms

    def _by_name(self, states: Tensor) -> Tensor:
        return states

    def _check_shapes(self, operands: Sequence[Tensor]) -> None:
        pass


def stacked_plan(
    network: Network,
    stacks: tuple[torch.Size, ...],
    like: Tensor,
    optimize: Any,
    limits: Limits,
    seed: int,
) -> StackedPlan:
    """A stack's dimension past its operands' labels is the batch, and the output.

    The network lacks it. So does the search for an order of contraction, which serves any batch.
    """
    # A path or an optimizer may have been changed in place.
    make = _planned if isinstance(optimize, str) else _planned.uncached
    return make(network, stacks, like.dtype, like.device, optimize, limits, seed)


@cached(lambda made, *_: made._contraction.network.items)
@untraced
def _planned(
    network: Network,
    stacks: tuple[torch.Size, ...],
    dtype: torch.dtype,
    device: torch.device,
    optimize: Any,
    limits: Limits,
    seed: int,
) -> StackedPlan:
    inputs = network.inputs
    shapes = tuple(tuple(stack[1:]) for stack in stacks for _ in range(stack[0]))
    single = tuple(shape[: len(labels)] for shape, labels in zip(shapes, inputs, strict=True))
    equation, names = Equation.of(inputs, ())
    planning = partial(given_path, optimize), limits, seed
    record = PlanRecord.planned(equation, names, single, *planning, dtype, device)
    return StackedPlan(record if single == shapes else record.batched("batch", shapes))
