"""A plan: a network's order of contraction and slicing, which can be inspected, saved and run."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from torch_tropical._arguments import as_count, check_flag, wrong_type
from torch_tropical._semiring.semiring import LOG, Semiring, as_text
from torch_tropical._torch import modes
from torch_tropical.network import _plan_file, _ranks
from torch_tropical.network._best_task import Best
from torch_tropical.network._contraction import Limits
from torch_tropical.network._derivatives import with_best_derivatives, with_derivatives
from torch_tropical.network._driver import Options
from torch_tropical.network._equation import Equation, Label, as_label
from torch_tropical.network._evaluation import as_operands, check_operands, evaluate
from torch_tropical.network._executor import kind_of
from torch_tropical.network._k_best_task import all_optima, k_best
from torch_tropical.network._log_tasks import log_gradients
from torch_tropical.network._marginal_map import marginal_map
from torch_tropical.network._moments import log_gradients_with_moments
from torch_tropical.network._network import Network
from torch_tropical.network._operands import holders
from torch_tropical.network._operator import EINSUM
from torch_tropical.network._order import as_positions, path_cost
from torch_tropical.network._peak_memory import peak_bytes
from torch_tropical.network._plan_record import PlanRecord
from torch_tropical.network._precision import choices
from torch_tropical.network._refusals import format_bytes, format_count, format_width
from torch_tropical.network._sample_tasks import draw_samples
from torch_tropical.network._spectrum import count_optima, nested, spectra


class Solution(NamedTuple):
    """A network's value, and for each summed label the state that attains it."""

    value: Tensor
    assignment: dict[Label, Tensor]


class ValueAndCount(NamedTuple):
    """A network's value, and how many assignments attain it: an int, or nested lists of them."""

    value: Tensor
    count: Any


class Spectrum(NamedTuple):
    """The best distinct values in order, and how many assignments have each. Both are lists."""

    values: Any
    counts: Any


class _Figures(NamedTuple):
    width: float
    terms: float
    slices: int
    is_refused: bool  # As too costly.


class Plan:
    """How to contract a network. :func:`plan` and :meth:`load` make one.

    ``width``, ``terms`` and ``slices`` describe :meth:`solve`, which needs the most. If its result
    alone is past the memory limit, they describe :meth:`contract`. For a plan that is too costly to
    run, ``width`` is that before slicing, and only an upper bound on the network's.
    """

    def __init__(self, record: PlanRecord) -> None:
        if not isinstance(record, PlanRecord):
            raise TypeError("a Plan is made by torch_tropical.plan or Plan.load")
        self._record, self._contraction = record, record.contraction
        # The label of broadcast dimensions is the last, and has no name.
        names, summed = record.names, record.contraction.network.summed
        self._summed_names = [names[label] for label in summed if label < len(names)]

    @property
    def width(self) -> float:
        """log₂ of the entries of the largest intermediate, after slicing."""
        return self._figures().width

    @property
    def terms(self) -> float:
        """The terms of all steps in all slices. A term is one ⊗ and one ⊕."""
        return self._figures().terms

    @property
    def slices(self) -> int:
        """How many slices of the network are contracted, one after another."""
        return self._figures().slices

    @property
    def path(self) -> list[tuple[int, int]]:
        """The order of contraction, in the form that opt_einsum and ``optimize`` take."""
        return as_positions(self._contraction.path)

    @modes.untraced
    def peak_bytes(
        self, task: str = "solve", *, semiring: str | Semiring = "max_plus", n: int = 1
    ) -> int:
        """The most memory that a task allocates.

        Args:
            task: ``"contract"``, ``"solve"``, ``"backward"``, ``"count"`` or ``"sample"``.
            semiring: ``"log"`` has needs of its own in ``"contract"`` and ``"backward"``.
            n: The number of samples.
        """
        return peak_bytes(self._record, task, as_text(semiring), as_count("n", n))

    def contract(
        self,
        *operands: Any,
        semiring: str | Semiring = "max_plus",
        group: Any = None,
        progress: bool = False,
    ) -> Tensor:
        """The network's value. Its gradient marks the assignment that :meth:`solve` gives.

        In ``log`` the gradient holds the probability of each entry.

        Args:
            operands: Tensors of the planned shapes, with one dtype and device.
            semiring: A built-in one, ``"sum_times"``, or one of your own that has ``one``.
            group: A ``torch.distributed`` process group, whose ranks share the slices. All of them
                make this call with the same operands, and all get the whole result.
            progress: Whether a long run shows a bar on standard error.

        Raises:
            TooCostlyError: The plan has more terms than ``max_terms`` allows.
        """
        return self._run(operands, as_text(semiring), False, _as_options(group, progress))[0]

    def solve(
        self,
        *operands: Any,
        semiring: str | Semiring = "max_plus",
        k: int | None = None,
        maximize: Iterable[Label] | None = None,
        group: Any = None,
        progress: bool = False,
    ) -> Solution:
        """Like :meth:`contract`, and also returns an optimal state of each summed label.

        The states are int64, shaped like the value, and -1 where nothing is feasible.

        Args:
            k: Asks for the k best distinct assignments, in ``max_plus`` or ``min_plus``. They are
                the first dimension of the value and of the states, the best first.
            maximize: Asks for marginal MAP: the states of only these labels that maximize the sum
                over the others in ``log``.
        """
        name, options = as_text(semiring), _as_options(group, progress)
        if k is not None:
            k = as_count("k", k)
        if maximize is not None:
            return self._marginal_map(operands, name, k, maximize, options)
        if k is None:
            value, states = self._run(operands, name, True, options)
            assert states is not None
            return Solution(value, self._by_name(states))
        tensors, found, options = self._begin(f"solve with k={k}", operands, name, options)
        value, states = k_best(self._contraction, _constants(tensors), found, k, options)
        if modes.call_wants_derivatives(holders(tensors)):
            network, limits = self._contraction.network, self._contraction.limits
            value = with_best_derivatives(value, states, network, tensors, found, limits)
        return Solution(value, self._by_name(states))

    def count(
        self, *operands: Any, semiring: str = "max_plus", group: Any = None, progress: bool = False
    ) -> ValueAndCount:
        """Like :meth:`contract`, and also returns exactly how many assignments are optimal.

        The semiring is ``max_plus`` or ``min_plus``. Floats must be whole numbers, or its zero.
        """
        options = _as_options(group, progress)
        tensors, found, options = self._begin("count", operands, semiring, options)
        value, count = count_optima(self._contraction, _constants(tensors), found, options)
        if modes.call_wants_derivatives(holders(tensors)):
            value = self._run(tensors, semiring, False, options)[0]
        return ValueAndCount(value, count)

    def spectrum(
        self,
        *operands: Any,
        levels: int | None = None,
        semiring: str = "max_plus",
        group: Any = None,
        progress: bool = False,
    ) -> Spectrum:
        """Like :meth:`count`, for the best few distinct values, or with None for all of them.

        With an output, the lists are nested, and each innermost one is a spectrum.
        """
        options = _as_options(group, progress)
        levels = None if levels is None else as_count("levels", levels)
        tensors, found, options = self._begin("spectrum", operands, semiring, options, levels)
        each = spectra(self._contraction, _constants(tensors), found, levels, options)
        sign, kind = -1 if found.minimizes else 1, float if tensors[0].is_floating_point() else int
        values = [[kind(sign * score) for score, _ in pairs] for pairs in each]
        counts = [[count for _, count in pairs] for pairs in each]
        return Spectrum(nested(values, self._output_shape), nested(counts, self._output_shape))

    def optima(
        self,
        *operands: Any,
        limit: int = 10_000,
        semiring: str = "max_plus",
        group: Any = None,
        progress: bool = False,
    ) -> Any:
        """Every optimal assignment: a dict with a vector of states for each summed label.

        With an output, those dicts come in nested lists. The operands are as for :meth:`count`.

        Raises:
            ValueError: Some output has more optima than ``limit``. The message says how many.
        """
        options, limit = _as_options(group, progress), as_count("limit", limit)
        tensors, found, options = self._begin("optima", operands, semiring, options, limit)
        each = all_optima(self._contraction, _constants(tensors), found, limit, options)
        return nested(list(map(self._by_name, each)), self._output_shape)

    def sample(
        self,
        *operands: Any,
        n: int = 1,
        beta: float = 1.0,
        generator: torch.Generator | None = None,
        group: Any = None,
        progress: bool = False,
    ) -> dict[Label, Tensor]:
        """Draws n independent assignments, each as likely as exp of β times the sum of its entries.

        ``beta=math.inf`` draws uniformly among the optima. Operands are as for :meth:`count`.

        Returns:
            For each summed label, int64 states of shape ``(n, *output)``.

        Raises:
            ValueError: Some output has no feasible assignment.
        """
        n, options = as_count("n", n), _as_options(group, progress)
        if generator is not None and not isinstance(generator, torch.Generator):
            raise wrong_type("generator", generator, "a torch.Generator")
        is_number = isinstance(beta, Real) or getattr(beta, "shape", None) == ()
        if not is_number or isinstance(beta, bool):
            raise wrong_type("beta", beta, "a number")
        if not (beta := float(beta)) > -math.inf:
            raise ValueError(f"beta is {beta}, but must be finite or math.inf")
        tensors, _, options = self._begin("sample", operands, "max_plus", options, n, beta)
        drawn = draw_samples(self._contraction, _constants(tensors), n, beta, generator, options)
        samples: dict[Label, Tensor] = self._by_name(drawn)
        return samples

    def marginals(self, *operands: Any, progress: bool = False) -> list[Tensor]:
        """The probabilities of each operand's entries: the gradient of the outputs' sum in log.

        They have derivatives of their own, and need no autograd otherwise.
        """
        options, tensors = _as_options(None, progress), as_operands(operands)
        self._check_shapes(tensors)
        check_operands(tensors, LOG.text)
        ones = torch.ones(self._output_shape, dtype=tensors[0].dtype, device=tensors[0].device)
        if _needs_operator(holders(tensors), options) or modes.records_graph(*holders(tensors)):
            gradients = log_gradients_with_moments(
                tensors, ones, self._record.call(LOG.text, False)
            )
            return cast(list[Tensor], gradients)
        with torch.no_grad():
            return cast(list[Tensor], log_gradients(self._contraction, tensors, ones, options))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the plan as JSON, which every later release can load.

        If that fails, an older file at the path stays whole.
        """
        _plan_file.save(self._record, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Plan":
        """Reads a saved plan, and raises ``ValueError`` if the file is not one."""
        return cls(_plan_file.load(path))

    def __repr__(self) -> str:
        width, terms, slices, is_refused = self._figures()
        parts = [
            f"{len(self._record.shapes)} operands",
            format_width(width) if is_refused else f"width {width:.4g}",
            f"{format_count(terms)} terms",
        ]
        if slices > 1 or not is_refused:
            count = slices if slices < 2**64 else format_count(slices)
            parts.append(f"{count} slice{'s' if slices > 1 else ''}")
        last = "too costly to run" if is_refused else f"peak {format_bytes(self.peak_bytes())}"
        return f"Plan({', '.join(parts)}, {last})"

    @modes.untraced
    def _figures(self) -> _Figures:
        """For a plan that is refused, they agree with its TooCostlyError."""
        record, contraction = self._record, self._contraction
        width, terms = contraction.unsliced_cost
        if contraction.is_too_costly(kind_of(record.device)):
            return _Figures(width, terms, 1, is_refused=True)
        usual = Best.usual(record.dtype, len(record.shapes), keeps_indices=True)
        task = choices(contraction, usual, record.budget)[0]
        slicing = record.slicing(task)
        if not slicing.fits:
            contracting = record.slicing(replace(task, keeps_indices=False))
            if not (contraction.is_refused(slicing) and contraction.is_refused(contracting)):
                slicing = contracting
        is_refused = contraction.is_refused(slicing)
        if slicing.labels and not is_refused:
            width = path_cost(slicing.passes[0].network, contraction.path).width
        return _Figures(width, slicing.terms, slicing.slices, is_refused)

    @property
    def _output_shape(self) -> tuple[int, ...]:
        return self._contraction.network.shape_of(self._contraction.network.output)

    def _begin(
        self, method: str, arguments: Sequence[Any], semiring: str, options: Options, *settings: Any
    ) -> tuple[Sequence[Tensor], Semiring, Options]:
        """The checks of a method that adds up scores, and waits for the device."""
        if semiring not in ("max_plus", "min_plus"):
            raise ValueError(f"semiring is {semiring!r}, but {method} takes max_plus or min_plus")
        if modes.is_under_torch_func():
            raise RuntimeError(
                f"{method} cannot be used under torch.func. For a batch, add a label to the output"
            )
        tensors = as_operands(arguments)
        task = (
            method,
            settings,
            method == "count" and modes.call_wants_derivatives(holders(tensors)),
        )
        options = self._agreed(tensors, task, semiring, options)
        self._check_shapes(tensors)
        return tensors, check_operands(tensors, semiring), options

    def _agreed(
        self, operands: Sequence[Tensor], task: object, semiring: str, options: Options
    ) -> Options:
        """Checks that a group's ranks make the same call, and gives them one default limit."""
        if options.group is None or not operands:
            return options
        check_operands(operands, semiring)
        limit = modes.untraced(_ranks.agree)(operands, (task, semiring), options.group)
        is_default = self._contraction.limits.memory is None
        return replace(options, agreed_limit=limit if is_default else None)

    @modes.uncompiled
    def _marginal_map(
        self, arguments: Sequence[Any], semiring: str, k: int | None, names: Any, options: Options
    ) -> Solution:
        if semiring != "max_plus":
            raise ValueError(f"semiring is {semiring!r}, but with maximize it must be max_plus")
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise wrong_type("maximize", names, "a list of labels")
        names, tensors = list(map(as_label, names)), as_operands(arguments)
        numbers = dict(zip(self._summed_names, self._contraction.network.summed, strict=False))
        for name, times in Counter(names).items():
            if name not in numbers or times > 1:
                fault = "twice" if times > 1 else "which is no summed label"
                raise ValueError(f"maximize has {name!r}, {fault}")
        task = names, k, modes.call_wants_derivatives(holders(tensors))
        options = self._agreed(tensors, task, LOG.text, options)
        self._check_shapes(tensors)
        check_operands(tensors, LOG.text)
        limits = self._contraction.limits
        value, states = marginal_map(
            *(self._contraction.network, tensors, tuple(map(numbers.__getitem__, names)), k),
            replace(limits, memory=options.agreed_limit or limits.memory),
            partial(_plan_of, device=tensors[0].device),
            group=options.group,
            progress=options.progress,
        )
        return Solution(value, dict(zip(names, states.unbind(), strict=True)))

    def _by_name(self, states: Tensor) -> Any:
        return dict(zip(self._summed_names, states.unbind(), strict=False))

    def _run(
        self, arguments: Sequence[Any], name: str, keeps_states: bool, options: Options
    ) -> tuple[Tensor, Tensor | None]:
        operands, contraction = as_operands(arguments), self._contraction
        needs_operator = len(operands) > 0 and _needs_operator(holders(operands), options)
        if needs_operator and options.group is not None:
            raise RuntimeError("group cannot be used under torch.compile or torch.func")
        options = self._agreed(operands, "solve" if keeps_states else "contract", name, options)
        self._check_shapes(operands)
        if needs_operator:
            results: tuple[Tensor, Tensor] = EINSUM(
                list(operands), *self._record.call(name, keeps_states)
            )
            return results
        semiring = check_operands(operands, name, keeps_states)
        if not modes.records_graph(*holders(operands)):
            return evaluate(contraction, operands, semiring, keeps_states, options)
        run = partial(evaluate, contraction, operands, semiring, options=options)
        gradients = partial(log_gradients, contraction, options=options)
        call = self._record.call(name, keeps_states)
        return with_derivatives(run, contraction.network, operands, semiring, call, gradients)

    def _check_shapes(self, operands: Sequence[Tensor]) -> None:
        shapes = self._record.shapes
        if len(operands) != len(shapes):
            raise ValueError(f"the plan has {len(shapes)} operands, but {len(operands)} were given")
        for position, (x, shape) in enumerate(zip(operands, shapes, strict=True)):
            if x.shape != shape:
                raise ValueError(
                    f"operand {position} has shape {list(x.shape)}, but the plan is for "
                    f"{list(shape)}"
                )


@modes.untraced
def _plan_of(network: Network, limits: Limits, device: torch.device) -> Plan:
    """In float64. Its labels are named by their numbers in the network."""
    equation, names = Equation.of(network.inputs, network.output)
    shapes = tuple(map(network.shape_of, network.inputs))
    planning = lambda _: None, limits, 0
    return Plan(PlanRecord.planned(equation, names, shapes, *planning, torch.float64, device))


def _constants(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    return (
        [x.detach() for x in tensors] if modes.call_wants_derivatives(holders(tensors)) else tensors
    )


def _as_options(group: Any, progress: Any) -> Options:
    _ranks.check_group(group)
    check_flag("progress", progress)
    return Options(group, bool(progress))


def _needs_operator(operands: tuple[Tensor, ...], options: Options) -> bool:
    if not modes.are_plain(operands) or operands[0].is_meta:
        return True
    if options.group is None and not options.progress:
        return not modes.is_eager(operands)
    return not modes.is_eager_but_for_overrides(operands)  # The operator has neither option.
