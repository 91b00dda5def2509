"""The public class of problems, whose methods check their arguments and hand them to a task."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from torch_tropical import network
from torch_tropical._arguments import as_count, check_choice, wrong_type
from torch_tropical._torch.autograd import beneath_transforms
from torch_tropical._torch.modes import uncompiled
from torch_tropical.network._executor import kind_of
from torch_tropical.problems import _boltzmann, _optima
from torch_tropical.problems._factor_graph import Table, tables_of
from torch_tropical.problems._instance import Instance
from torch_tropical.problems._method import history_of
from torch_tropical.problems._search import SearchResult, search
from torch_tropical.problems._settings import Settings
from torch_tropical.problems._task import Task
from torch_tropical.problems._weights import as_array

Beta = float | Sequence[Any] | Tensor
TASKS = "best", "count", "spectrum", "logz", "marginals", "sample", "mmap"


class Problem:
    """A sum of tables over discrete variables, made by :func:`read` or by a builder.

    Leading dimensions of the weights, the given states and β are a batch, and lead every result.
    The methods take the keywords ``device``, by default that of the weights; ``memory_limit``,
    ``max_terms``, ``seed`` and ``optimize``, as :func:`torch_tropical.plan` does; and ``group`` and
    ``progress``, as :meth:`torch_tropical.Plan.solve` does.

    :meth:`solve`, :meth:`count`, :meth:`spectrum` and :meth:`optima` also take ``method``:
    ``"contract"``, ``"bound"``, or by default ``"auto"`` for the quicker. The bound stops at
    ``memory_limit``, or after ``time_limit`` seconds, by default 60. Where neither way gives a
    proved answer they raise :class:`torch_tropical.TooCostlyError`.

    Attributes:
        variables: The variables' numbers or names, in the order of an assignment.
    """

    def __init__(self, instance: Instance) -> None:
        if not isinstance(instance, Instance):
            raise TypeError("a Problem is made by a builder, such as factor_graph, or by read")
        self._instance = instance
        self.variables = instance.model.variables

    @property
    def inputs(self) -> tuple[tuple[int, ...], ...]:
        """The labels of each table of the network: positions in ``variables``, and then helpers."""
        return self._instance.split.inputs

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The number of states of each label; 1 if it is observed."""
        observed = set(self._instance.observed)
        return tuple(1 if x in observed else n for x, n in enumerate(self._instance.model.sizes))

    @property
    @uncompiled
    def tables(self) -> list[Table]:
        """Pairs of a scope and a table, from which :func:`factor_graph` rebuilds the problem.

        They are negated if this one minimizes, count states from 0, and include the helpers.
        """
        return tables_of(self._instance)

    def __repr__(self) -> str:
        return f"<Problem of {len(self.variables):,} variables and {len(self.inputs):,} tables>"

    @uncompiled
    def condition(self, states: Mapping[Any, Any]) -> "Problem":
        """A new problem in which these variables have these states, as assignments show them.

        A state may be a batch of states. The network loses the variables, and so gets no wider.
        """
        if not isinstance(states, Mapping):
            raise wrong_type("states", states, "a dict {variable: state}")
        instance = self._instance
        given = dict(zip(instance.observed, instance.evidence.unbind(-1), strict=True))
        for label, state in zip(self._labels("states", states), states.values(), strict=True):
            own = self._states_of(label, state).to(instance.evidence.device)
            if label in given and (given[label] != own).any():
                raise ValueError(f"{self.variables[label]!r} is already observed in another state")
            given[label] = own.maximum(given[label]) if label in given else own  # For its batch.
        if not given:
            return Problem(instance)
        try:
            evidence = torch.stack(torch.broadcast_tensors(*given.values()), -1)
        except RuntimeError:
            shapes = sorted({tuple(x.shape) for x in given.values()})
            raise ValueError(f"the batches of states do not broadcast: {shapes}") from None
        return Problem(Instance(instance.model, list(given), evidence))

    @uncompiled
    def plan(self, task: str = "best", *, beta: Beta = 1.0, **settings: Any) -> network.Plan:
        """The plan that :meth:`solve` follows if it contracts, given the same arguments.

        ``task`` may also be another of the command's, such as ``"count"`` or ``"logz"``.
        """
        check_choice("task", task, TASKS)
        instance, own = self._instance, Settings(**settings)
        layout = instance.whole if task in ("spectrum", "sample", "mmap") else instance.split
        reading = instance.constant_reading()
        if task in ("best", "count", "spectrum"):
            stacks, _ = Task(
                instance, layout, reading, own, None if task == "best" else task
            ).stacks
        else:
            reading, stacks, *_ = _boltzmann.Exponents.of(instance, layout, _as_beta(beta), own)
        plan = instance.planned(layout, stacks, reading.columns, own)[0]
        if not reading.batch:
            history_of(
                layout.network, kind_of(stacks[0].device)
            ).planned_terms = plan.unsliced_terms
        return plan.public

    @uncompiled
    def solve(
        self, *, k: int | None = None, maximize: Iterable[Hashable] | None = None, **settings: Any
    ) -> tuple[Tensor, Tensor]:
        """The best value, differentiable in the weights, and an int64 assignment that has it.

        Where nothing is feasible, as under evidence of probability zero, the value is infinite, or
        the extreme of an integer dtype, and the assignment is all -1.

        Args:
            k: Asks for the k best distinct assignments, the best first, in the shapes
                ``(*batch, k)`` and ``(*batch, k, variables)``.
            maximize: Asks for marginal MAP: the states of only these variables that maximize the
                logarithm of the sum over the others, as :meth:`log_z` weighs them at β = 1.
        """
        k = None if k is None else as_count("k", k)
        if maximize is None:
            return _optima.best(self._instance, k, Settings(**settings))
        own = Settings.for_sums("marginal MAP", settings)
        return _boltzmann.marginal_map(self._instance, self._labels("maximize", maximize), k, own)

    @uncompiled
    def search(self, time_limit: float | None = None, **settings: Any) -> SearchResult:
        """The best that the bound finds in so many seconds, by default 60, proved or not.

        The value and the assignment are as for :meth:`solve`. If no feasible assignment was found
        they are as if there were none, and ``proved`` tells which it is.
        """
        return search(self._instance, Settings(**settings, method="bound", time_limit=time_limit))

    @uncompiled
    def count(self, **settings: Any) -> network.ValueAndCount:
        """The best value, and exactly how many assignments have it.

        A float weight counts as the shortest decimal that it stands for, so 0.1 + 0.2 ties with
        0.3. A UAI model is refused.
        """
        return _optima.count(self._instance, Settings(**settings))

    @uncompiled
    def spectrum(self, levels: int | None = None, **settings: Any) -> network.Spectrum:
        """The best distinct values and their exact counts, as lists. None asks for all of them.

        Ties are those of :meth:`count`.
        """
        levels = None if levels is None else as_count("levels", levels)
        return _optima.spectrum(self._instance, levels, Settings(**settings))

    @uncompiled
    def optima(self, limit: int = 10_000, **settings: Any) -> Any:
        """Every optimal assignment, in the shape ``(count, variables)``; of a batch, in lists.

        Raises:
            ValueError: There are more than ``limit``. The message says how many.
        """
        return _optima.optima(self._instance, as_count("limit", limit), Settings(**settings))

    @uncompiled
    def log_z(self, beta: Beta = 1.0, **settings: Any) -> Tensor:
        """The logarithm of the partition function, differentiable in the weights and in β.

        An assignment weighs exp(β·value), or exp(-β·value) in a problem that minimizes.
        """
        return _boltzmann.log_z(
            self._instance, _as_beta(beta), Settings.for_sums("log_z", settings)
        )

    @uncompiled
    def marginals(self, beta: Beta = 1.0, **settings: Any) -> list[Tensor]:
        """For each variable the probabilities of its states, under the weights of :meth:`log_z`.

        Raises:
            ValueError: No configuration has any weight.
            OverflowError: β times the weights is too large for float64 to resolve probabilities.
        """
        own = Settings.for_sums("marginals", settings)
        return _boltzmann.marginals(self._instance, _as_beta(beta), own)

    @uncompiled
    def sample(
        self,
        n: int = 1,
        beta: Beta = 1.0,
        generator: torch.Generator | None = None,
        **settings: Any,
    ) -> Tensor:
        """n independent assignments under the weights of :meth:`log_z`: ``(*batch, n, variables)``.

        ``beta=math.inf`` draws uniformly among the optima. It raises as :meth:`marginals` does.
        """
        arguments = as_count("n", n), _as_beta(beta, may_be_infinite=True).detach(), generator
        return _boltzmann.sample(self._instance, *arguments, Settings.for_sums("sample", settings))

    @cached_property
    def _label_of(self) -> dict[Hashable, int]:
        return {variable: label for label, variable in enumerate(self.variables)}

    def _labels(self, name: str, variables: Any) -> list[int]:
        if isinstance(variables, str | bytes) or not isinstance(variables, Iterable):
            raise wrong_type(name, variables, "a list of variables")
        listed = [x.item() if getattr(x, "ndim", None) == 0 else x for x in variables]
        if any(isinstance(x, bool) for x in listed) and bool not in map(type, self.variables):
            raise TypeError(f"{name} holds bools, but must list variables, and not mark them")
        for variable, times in Counter(listed).items():
            if variable not in self._label_of or times > 1:
                fault = "twice" if times > 1 else "which is no variable of the problem"
                raise ValueError(f"{name} has {variable!r:.60}, {fault}")
        return [self._label_of[variable] for variable in listed]

    def _states_of(self, label: int, state: Any) -> Tensor:
        model, name = self._instance.model, f"the state of {self.variables[label]!r:.60}"
        states = state.detach() if isinstance(state, Tensor) else as_array(name, state)[0]
        size = model.sizes[label]

        def check(x: Tensor) -> tuple[()]:
            whole = x.long()
            is_valid = whole.abs() == 1 if model.has_spins else (whole >= 0) & (whole < size)
            if len(wrong := x[~is_valid | (whole != x)]):
                accepted = "-1 or 1" if model.has_spins else f"0 to {size - 1}"
                raise ValueError(f"{name} is {wrong[0].item()}, but must be {accepted}")
            return ()

        beneath_transforms(check, states)
        return states.long().clamp(min=0)


def _as_beta(beta: Any, may_be_infinite: bool = False) -> Tensor:
    def check(x: Tensor) -> tuple[()]:
        if len(wrong := x[~(x.isfinite() | ((x == math.inf) & may_be_infinite))]):
            accepted = "finite or math.inf" if may_be_infinite else "finite"
            raise ValueError(f"beta is {wrong[0].item()}, but must be {accepted}")
        return ()

    if isinstance(beta, Tensor):
        is_number = not beta.is_complex() and beta.dtype != torch.bool
    else:
        is_number = isinstance(beta, Real | list | tuple) or hasattr(beta, "__array__")
    if not is_number or isinstance(beta, bool):
        raise TypeError(f"beta is {beta!r:.60}, but must be a number, or a batch of numbers")
    if not isinstance(beta, Tensor):
        beta = as_array("beta", float(beta) if isinstance(beta, Integral) else beta)[0].cpu()
    beneath_transforms(check, beta)
    wide: Tensor = beta.double()
    return wide
