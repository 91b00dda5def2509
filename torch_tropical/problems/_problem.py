"""What all problems share: they are planned and solved as a tensor network."""

import abc
import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_tropical import network

Device = torch.device | str | None


class Problem(abc.ABC):
    """A sum of tables over discrete variables, made by :func:`read` or by a builder.

    Attributes:
        variables: The variables' numbers or names, in the order of an assignment.
        inputs: The labels of each table. A label is a position in ``variables``.
        sizes: The number of states of each label; 1 if it is observed.
    """

    variables: Sequence[Hashable]
    inputs: tuple[tuple[int, ...], ...]
    sizes: tuple[int, ...]
    _semiring: str
    _last_plan: tuple[Hashable, network.Plan] | None = None

    @abc.abstractmethod
    def _tables(self, device: Device) -> list[Tensor]:
        """One for each of ``inputs``."""

    @abc.abstractmethod
    def _answer(self, value: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """Completes the network's optimum. Variables outside the network come in state 0."""

    def __repr__(self) -> str:
        return f"<Problem of {len(self.variables):,} variables and {len(self.inputs):,} tables>"

    def plan(
        self,
        *,
        device: Device = None,
        memory_limit: int | None = None,
        max_terms: float | None = None,
        seed: int = 0,
        optimize: Any = "auto",
    ) -> network.Plan:
        """The plan that :meth:`solve` follows, given the same arguments."""
        return self._plan(self._tables(device), memory_limit, max_terms, seed, optimize)

    def solve(
        self,
        *,
        device: Device = None,
        memory_limit: int | None = None,
        max_terms: float | None = None,
        seed: int = 0,
        optimize: Any = "auto",
        group: "torch.distributed.ProcessGroup | None" = None,
        progress: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """The best value, differentiable in the weights, and an int64 assignment that has it.

        Where nothing is feasible, as under evidence of probability zero, the value is -inf and the
        assignment is all -1. ``device`` defaults to that of the weights. The other arguments are
        those of :func:`torch_tropical.plan` and :meth:`torch_tropical.Plan.solve`.
        """
        tables = self._tables(device)
        plan = self._plan(tables, memory_limit, max_terms, seed, optimize)
        value, chosen = plan.solve(*tables, semiring=self._semiring, group=group, progress=progress)
        states = value.new_zeros(len(self.variables), dtype=torch.int64)
        if chosen:
            states[states.new_tensor(list(chosen))] = torch.stack(list(chosen.values()))
        return self._answer(value, states)

    def _plan(
        self,
        tables: list[Tensor],
        memory_limit: int | None,
        max_terms: float | None,
        seed: int,
        optimize: Any,
    ) -> network.Plan:
        """The network's own cache spares the search, but still reads every operand's labels."""
        # A path or an optimizer may have been changed in place.
        name = optimize if isinstance(optimize, str) else object()
        key = tables[0].dtype, tables[0].device, memory_limit, max_terms, seed, name
        last = self._last_plan
        if last is None or last[0] != key:
            operands = itertools.chain.from_iterable(zip(tables, self.inputs, strict=True))
            limits: dict[str, Any] = {"memory_limit": memory_limit, "max_terms": max_terms}
            plan = network.plan(*operands, (), optimize=optimize, seed=seed, **limits)
            last = self._last_plan = key, plan
        return last[1]
