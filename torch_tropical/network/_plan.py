"""A plan: a network's order of contraction and slicing, which can be inspected, saved and run."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_tropical._arguments import as_count, check_flag, wrong_type
from torch_tropical._semiring.semiring import LOG, Semiring, as_text
from torch_tropical._torch import modes
from torch_tropical.network import _plan_file, _ranks
from torch_tropical.network._best_task import Best
from torch_tropical.network._count_task import count_optima
from torch_tropical.network._derivatives import with_derivatives
from torch_tropical.network._driver import Options
from torch_tropical.network._equation import Label
from torch_tropical.network._evaluation import as_operands, check_operands, evaluate
from torch_tropical.network._executor import kind_of
from torch_tropical.network._log_tasks import draw_samples, log_gradients
from torch_tropical.network._operator import EINSUM
from torch_tropical.network._order import as_positions, path_cost
from torch_tropical.network._peak_memory import peak_bytes
from torch_tropical.network._plan_record import PlanRecord
from torch_tropical.network._precision import choices
from torch_tropical.network._refusals import format_bytes, format_count, format_width


class Solution(NamedTuple):
    """A network's value, and for each summed label the state that attains it."""

    value: Tensor
    assignment: dict[Label, Tensor]


class ValueAndCount(NamedTuple):
    """A network's value, and how many assignments attain it: an int, or nested lists of them."""

    value: Tensor
    count: Any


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
            semiring: Any built-in semiring, or one from :func:`define_semiring` that has ``one``.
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
        group: Any = None,
        progress: bool = False,
    ) -> Solution:
        """Like :meth:`contract`, and also returns an optimal state of each summed label.

        The states are int64, shaped like the value, and -1 where nothing is feasible.
        """
        value, states = self._run(operands, as_text(semiring), True, _as_options(group, progress))
        assert states is not None
        return Solution(value, self._by_name(states))

    def count(
        self, *operands: Any, semiring: str = "max_plus", group: Any = None, progress: bool = False
    ) -> ValueAndCount:
        """Like :meth:`contract`, and also returns exactly how many assignments are optimal.

        The semiring is ``max_plus`` or ``min_plus``. Floats must be whole numbers, or its zero.
        """
        if semiring not in ("max_plus", "min_plus"):
            raise ValueError(f"semiring is {semiring!r}, but count takes max_plus or min_plus")
        _refuse_transforms("count")
        tensors = as_operands(operands)
        options = self._agreed(tensors, "count", semiring, _as_options(group, progress))
        self._check_shapes(tensors)
        found, constants = check_operands(tensors, semiring), [x.detach() for x in tensors]
        value, count = count_optima(self._contraction, constants, found, options)
        if modes.wants_derivatives(*tensors):
            value = self._run(tensors, semiring, False, options)[0]
        return ValueAndCount(value, count)

    def sample(
        self,
        *operands: Any,
        n: int = 1,
        generator: torch.Generator | None = None,
        progress: bool = False,
    ) -> dict[Label, Tensor]:
        """Draws n independent assignments, each as likely as exp of the sum of its entries.

        Returns:
            For each summed label, int64 states of shape ``(n, *output)``.

        Raises:
            ValueError: Some output has no feasible assignment.
        """
        _refuse_transforms("sample")
        if generator is not None and not isinstance(generator, torch.Generator):
            raise wrong_type("generator", generator, "a torch.Generator")
        check_flag("progress", progress)
        tensors = [x.detach() for x in as_operands(operands)]
        self._check_shapes(tensors)
        check_operands(tensors, LOG.text)
        return self._by_name(
            draw_samples(self._contraction, tensors, as_count("n", n), generator, progress)
        )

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

    def _agreed(
        self, operands: Sequence[Tensor], method: str, semiring: str, options: Options
    ) -> Options:
        """Checks that a group's ranks make the same call, and gives them one default limit."""
        if options.group is None or not operands:
            return options
        check_operands(operands, semiring)
        task = method, semiring, method == "count" and modes.wants_derivatives(*operands)
        limit = modes.untraced(_ranks.agree)(operands, task, options.group)
        is_default = self._contraction.limits.memory is None
        return replace(options, agreed_limit=limit if is_default else None)

    def _by_name(self, states: Tensor) -> dict[Label, Tensor]:
        return dict(zip(self._summed_names, states.unbind(), strict=False))

    def _run(
        self, arguments: Sequence[Any], name: str, keeps_states: bool, options: Options
    ) -> tuple[Tensor, Tensor | None]:
        operands, contraction = as_operands(arguments), self._contraction
        network, limits = contraction.network, contraction.limits
        needs_operator = len(operands) > 0 and _needs_operator(operands, options)
        if needs_operator and options.group is not None:
            raise RuntimeError("group cannot be used under torch.compile or torch.func")
        options = self._agreed(operands, "solve" if keeps_states else "contract", name, options)
        self._check_shapes(operands)
        if needs_operator:
            path = [tensor for pair in contraction.path for tensor in pair]
            call = self._record.text, name, keeps_states, path, contraction.sliced
            results: tuple[Tensor, Tensor] = EINSUM(operands, *call, limits.memory, limits.terms, 0)
            return results
        semiring = check_operands(operands, name, keeps_states)
        if not modes.records_graph(*operands):
            return evaluate(contraction, operands, semiring, keeps_states, options)
        run = partial(evaluate, contraction, operands, semiring, options=options)
        gradients = partial(log_gradients, contraction, options=options)
        return with_derivatives(
            run, network, operands, semiring, limits, lambda _: contraction, gradients
        )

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


def _refuse_transforms(method: str) -> None:
    if modes.is_under_torch_func():
        raise RuntimeError(
            f"{method} cannot be used under torch.func. For a batch, add a label to the output"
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
