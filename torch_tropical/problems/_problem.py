"""What all problems share: they are planned and solved as a tensor network."""

import abc
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_tropical import network
from torch_tropical._arguments import check_device, check_flag, check_task
from torch_tropical._torch.modes import wants_derivatives
from torch_tropical.problems._precision import narrowed

Device = torch.device | str | None
Beta = float | Tensor
TASKS = "best", "count", "logz", "marginals"
# A float64 logarithm of this size is rounded by 1e-4, and so are the probabilities behind it.
_MAX_LOG_WEIGHT = 2**39


class ImpossibleError(ValueError):
    """No configuration has any weight."""


class Counting(NamedTuple):
    tables: list[Tensor]  # In units that make their entries integers.
    complete: Callable[[Tensor, int], tuple[Tensor, int]]  # From the network's value and count.
    wants_derivatives: bool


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
    _dtype: torch.dtype  # Of the best value.
    _last_plan: tuple[Hashable, network.Plan] | None = None

    @abc.abstractmethod
    def _tables(self, device: Device) -> list[Tensor]:
        """One for each of ``inputs``."""

    @abc.abstractmethod
    def _answer(self, value: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """Completes the network's optimum. Variables outside the network come in state 0."""

    @abc.abstractmethod
    def _exponents(self, beta: Beta, device: Device) -> list[Tensor]:
        """Stacks of tables, whose entries add up to the logarithm of a configuration's weight."""

    @abc.abstractmethod
    def _log_z_outside(self, beta: Beta, like: Tensor) -> Tensor | float:
        """The share of the variables that are in no table."""

    @abc.abstractmethod
    def _marginals_outside(self, beta: Beta, like: Tensor) -> dict[int, Tensor]:
        """By their positions in ``variables``."""

    @abc.abstractmethod
    def _counting(self, device: Device) -> Counting:
        """Raises ValueError if ties are not exact."""

    def __repr__(self) -> str:
        return f"<Problem of {len(self.variables):,} variables and {len(self.inputs):,} tables>"

    def plan(
        self,
        task: str = "best",
        *,
        beta: Beta = 1.0,
        device: Device = None,
        memory_limit: int | None = None,
        max_terms: float | None = None,
        seed: int = 0,
        optimize: Any = "auto",
    ) -> network.Plan:
        """The plan that :meth:`solve` follows, given the same arguments.

        ``task`` may also be ``"count"``, ``"logz"`` or ``"marginals"``, for those methods.
        """
        check_task(task, TASKS)
        check_device(device)
        if task in ("logz", "marginals"):
            tables = unstacked(self._exponents(_checked_beta(beta), device))
        else:
            tables = self._counting(device).tables if task == "count" else self._tables(device)
        return self._plan(tables, memory_limit, max_terms, seed, optimize)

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
        _check_options(device, progress)
        tables = self._tables(device)
        plan = self._plan(tables, memory_limit, max_terms, seed, optimize)
        value, chosen = plan.solve(*tables, semiring=self._semiring, group=group, progress=progress)
        states = value.new_zeros(len(self.variables), dtype=torch.int64)
        if chosen:
            states[states.new_tensor(list(chosen))] = torch.stack(list(chosen.values()))
        return self._answer(value, states)

    def count(
        self, *, device: Device = None, group: Any = None, progress: bool = False, **planning: Any
    ) -> network.ValueAndCount:
        """The best value, and exactly how many assignments have it.

        A float weight counts as the shortest decimal that it stands for, so 0.1 + 0.2 ties with
        0.3. The arguments are those of :meth:`solve`. A UAI model is refused.
        """
        _check_options(device, progress)
        tables, complete, is_differentiated = self._counting(device)
        options: dict[str, Any] = {"semiring": self._semiring, "group": group, "progress": progress}
        value, count = complete(*self._plan(tables, **planning).count(*tables, **options))
        if is_differentiated:  # The gradient marks an assignment, which counting does not find.
            value = self.solve(device=device, group=group, progress=progress, **planning)[0]
        return network.ValueAndCount(value, count)

    def log_z(
        self,
        beta: Beta = 1.0,
        *,
        device: Device = None,
        group: Any = None,
        progress: bool = False,
        **planning: Any,
    ) -> Tensor:
        """The logarithm of the partition function, differentiable in the weights and in β.

        A configuration weighs exp(-β·energy) in an Ising problem, and exp(β·value) in the others.
        The other arguments are those of :meth:`solve`.
        """
        _check_options(device, progress)
        beta = _checked_beta(beta)
        tables = unstacked(self._exponents(beta, device))
        plan = self._plan(tables, **planning)
        value = plan.contract(*tables, semiring="log", group=group, progress=progress)
        return narrowed(value.double() + self._log_z_outside(beta, value), self._sum_dtype)

    def marginals(
        self, beta: Beta = 1.0, *, device: Device = None, progress: bool = False, **planning: Any
    ) -> list[Tensor]:
        """For each variable the probabilities of its states, under the weights of :meth:`log_z`.

        Raises:
            ValueError: No configuration has any weight.
            OverflowError: β times the weights is too large for float64 to resolve probabilities.
        """
        _check_options(device, progress)
        beta = _checked_beta(beta)
        tables = unstacked([_peaking_at_zero(stack) for stack in self._exponents(beta, device)])
        like = tables[0].new_empty(0, dtype=self._sum_dtype)
        marginals = self._marginals_outside(beta, like)
        value, joints = _probabilities(self._plan(tables, **planning), tables, progress)
        if value == -math.inf:
            raise ImpossibleError(
                "every assignment has probability zero, so there are no marginals"
            )
        if value < -_MAX_LOG_WEIGHT:
            raise OverflowError(
                f"beta times the weights adds up to {-value.item():.3g} where they compete, which "
                "is too much for marginals in float64. Lower beta, or the largest weights"
            )
        for labels, joint in zip(self.inputs, joints, strict=True):
            for dim, label in enumerate(labels):
                if label not in marginals:
                    rows = joint.movedim(dim, 0).reshape(self.sizes[label], -1)
                    marginals[label] = rows.sum(1).to(like.dtype)
        return [marginals[label] for label in range(len(self.variables))]

    @property
    def _sum_dtype(self) -> torch.dtype:
        """The dtype of `log_z` and of marginals."""
        is_narrow = self._dtype.is_floating_point and self._dtype != torch.float64
        return torch.float32 if is_narrow else torch.float64

    def _plan(
        self,
        tables: list[Tensor],
        memory_limit: int | None = None,
        max_terms: float | None = None,
        seed: int = 0,
        optimize: Any = "auto",
    ) -> network.Plan:
        """Keeps the last plan: a hit in the planner's cache still reads every operand's labels."""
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


def unstacked(stacks: Sequence[Tensor]) -> list[Tensor]:
    return [table for stack in stacks for table in stack.unbind()]


def _peaking_at_zero(stack: Tensor) -> Tensor:
    """Subtracts each table's maximum. That changes no probability, and keeps the sums small."""
    peaks = stack.detach().reshape(len(stack), -1).amax(1).nan_to_num(neginf=0)
    return stack - peaks.view(-1, *[1] * (stack.ndim - 1))


def _check_options(device: Any, progress: Any) -> None:
    """Before planning, which may take long."""
    check_device(device)
    check_flag("progress", progress)


def _checked_beta(beta: Any) -> Beta:
    if isinstance(beta, Tensor):
        is_number = beta.dim() == 0 and not beta.is_complex() and beta.dtype != torch.bool
    else:
        is_number = isinstance(beta, Real) and not isinstance(beta, bool)
    if not is_number:
        raise TypeError(f"beta is {beta!r:.60}, but must be a number")
    if not (beta.isfinite() if isinstance(beta, Tensor) else math.isfinite(beta)):
        raise ValueError(f"beta is {beta}, but must be finite")
    return beta.double() if isinstance(beta, Tensor) else float(beta)


def _probabilities(
    plan: network.Plan, tables: list[Tensor], progress: bool
) -> tuple[Tensor, Sequence[Tensor]]:
    """The logarithm of the whole weight, and its gradient: the probability of each entry."""
    if wants_derivatives(*tables):
        value, pull_back, *_ = torch.func.vjp(partial(plan.contract, semiring="log"), *tables)
        return value, pull_back(torch.ones_like(value))
    with torch.inference_mode(False), torch.enable_grad():
        leaves = [(x.clone() if x.is_inference() else x.detach()).requires_grad_() for x in tables]
        value = plan.contract(*leaves, semiring="log", progress=progress)
        return value, torch.autograd.grad(value, leaves)
