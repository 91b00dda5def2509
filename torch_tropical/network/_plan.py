"""A plan: a network's order of contraction and slicing, which can be inspected, saved and run."""

import numbers
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_tropical._dispatch import are_plain, is_eager, records_graph
from torch_tropical._no_gradient import without_gradient
from torch_tropical._path_semirings import LOG
from torch_tropical._semirings import adds_by_function
from torch_tropical._untraced import untraced
from torch_tropical._user_semirings import Semiring, as_text
from torch_tropical.network import _plan_file
from torch_tropical.network._blueprint import Blueprint
from torch_tropical.network._contraction import Slicing
from torch_tropical.network._counting import count_optima
from torch_tropical.network._derivatives import linked, wants_derivatives
from torch_tropical.network._equation import Label
from torch_tropical.network._evaluation import as_operands, check_operands, evaluate
from torch_tropical.network._exactness import possible_dtypes
from torch_tropical.network._forecast import peak_bytes
from torch_tropical.network._given_paths import as_positions
from torch_tropical.network._log_derivatives import Recipe, with_backward
from torch_tropical.network._operator import EINSUM, Call
from torch_tropical.network._planner import path_cost
from torch_tropical.network._refusals import format_bytes, format_count
from torch_tropical.network._slices import Options
from torch_tropical.network._steps import kind_of
from torch_tropical.network._summing import draw_samples, log_gradients


class Solution(NamedTuple):
    """A network's value, and for each summed label the state that attains it."""

    value: Tensor
    assignment: dict[Label, Tensor]


class ValueAndCount(NamedTuple):
    """A network's value, and how many assignments attain it: an int, or nested lists of them."""

    value: Tensor
    count: Any


class Plan:
    """How to contract a network. :func:`plan` and :meth:`load` make one.

    ``width``, ``terms`` and ``slices`` describe :meth:`solve`, which needs the most. If its result
    alone is past the memory limit, they describe :meth:`contract`. A plan that is too costly to run
    is not sliced.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint, self._contraction = blueprint, blueprint.contraction
        # The label of broadcast dimensions is the last, and has no name.
        names, summed = blueprint.names, blueprint.contraction.network.summed
        self._summed_names = [names[label] for label in summed if label < len(names)]

    @cached_property
    @untraced
    def width(self) -> float:
        """log₂ of the entries of the largest intermediate, after slicing."""
        if self._is_too_costly or not self._described.labels:
            return self._contraction.unsliced_cost.width
        return path_cost(self._described.passes[0].network, self._contraction.path).width

    @property
    @untraced
    def terms(self) -> float:
        """The terms of all steps in all slices. A term is one ⊗ and one ⊕."""
        return (
            self._contraction.unsliced_cost.terms if self._is_too_costly else self._described.terms
        )

    @property
    @untraced
    def slices(self) -> int:
        """How many slices of the network are contracted, one after another."""
        return 1 if self._is_too_costly else self._described.slices

    @property
    def path(self) -> list[tuple[int, int]]:
        """The order of contraction, in the form that opt_einsum and ``optimize`` take."""
        return as_positions(self._contraction.path)

    @untraced
    def peak_bytes(
        self, task: str = "solve", *, semiring: str | Semiring = "max_plus", n: int = 1
    ) -> int:
        """The most memory that a task allocates.

        Args:
            task: ``"contract"``, ``"solve"``, ``"backward"``, ``"count"`` or ``"sample"``.
            semiring: ``"log"`` has needs of its own in ``"contract"`` and ``"backward"``.
            n: The number of samples.
        """
        return peak_bytes(self._blueprint, task, as_text(semiring), _as_count(n))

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
        return self._run(operands, as_text(semiring), Options(False, group, progress))[0]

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
        value, states = self._run(operands, as_text(semiring), Options(True, group, progress))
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
        tensors, options = self._checked(operands), Options(False, group, progress)
        algebra, constants = check_operands(tensors, semiring), [x.detach() for x in tensors]
        value, count = count_optima(self._contraction, constants, algebra, options)
        if wants_derivatives(*tensors):
            value = self._run(tensors, semiring, options)[0]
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
            raise TypeError(f"generator is {generator!r:.60}, but must be a torch.Generator")
        tensors = [x.detach() for x in self._checked(operands)]
        check_operands(tensors, LOG.name)
        return self._by_name(
            draw_samples(self._contraction, tensors, _as_count(n), generator, progress)
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the plan as JSON, which every later release can load."""
        _plan_file.save(self._blueprint, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Plan":
        """Reads a saved plan, and raises ``ValueError`` if the file is not one."""
        return cls(_plan_file.load(path))

    @untraced
    def __repr__(self) -> str:
        operands, terms = len(self._blueprint.shapes), format_count(self.terms)
        cost = f"{operands} operands, width {self.width:.4g}, {terms} terms"
        if self._is_too_costly:
            return f"Plan({cost}, too costly to run)"
        count = self.slices if self.slices < 2**64 else format_count(self.slices)
        slices = f"{count} slice{'s' * (self.slices > 1)}"
        return f"Plan({cost}, {slices}, peak {format_bytes(self.peak_bytes())})"

    @property
    def _is_too_costly(self) -> bool:
        return self._contraction.is_too_costly(kind_of(self._blueprint.device))

    @cached_property
    def _described(self) -> Slicing:
        dtypes = possible_dtypes(self._blueprint.dtype, len(self._blueprint.shapes))[0]
        solving = self._blueprint.slicing(True, dtypes)
        return solving if solving.fits else self._blueprint.slicing(False, dtypes)

    def _by_name(self, states: Tensor) -> dict[Label, Tensor]:
        return dict(zip(self._summed_names, states.unbind(), strict=False))

    def _run(
        self, arguments: Sequence[Any], name: str, options: Options
    ) -> tuple[Tensor, Tensor | None]:
        operands, contraction = self._checked(arguments), self._contraction
        if _needs_operator(operands, options):
            if options.group is not None:
                raise RuntimeError("group cannot be used under torch.compile or torch.func")
            path = [tensor for pair in contraction.path for tensor in pair]
            limits = contraction.limits.memory, contraction.limits.terms
            call = self._blueprint.text, name, options.keeps_states, path, contraction.sliced
            results: tuple[Tensor, Tensor] = EINSUM(operands, *Call(*call, *limits, 0))
            return results
        semiring = check_operands(operands, name, options.keeps_states)
        if not records_graph(*operands):
            return evaluate(contraction, operands, semiring, options)
        if adds_by_function(name):
            value = evaluate(contraction, operands, semiring, options).value
            return without_gradient(lambda: value, operands, name), None
        if semiring is LOG:
            gradients = partial(log_gradients, contraction, progress=options.progress)
            value = evaluate(contraction, operands, semiring, options).value
            return with_backward(value, operands, Recipe(lambda _: contraction, gradients)), None
        value, states = evaluate(
            contraction, operands, semiring, replace(options, keeps_states=True)
        )
        assert states is not None
        return linked(
            value, states, contraction.network, operands, semiring, contraction.limits
        ), states

    def _checked(self, arguments: Sequence[Any]) -> tuple[Tensor, ...]:
        operands, shapes = as_operands(arguments), self._blueprint.shapes
        if len(operands) != len(shapes):
            raise ValueError(f"the plan has {len(shapes)} operands, but {len(operands)} were given")
        for position, (x, shape) in enumerate(zip(operands, shapes, strict=True)):
            if x.shape != shape:
                raise ValueError(
                    f"operand {position} has shape {list(x.shape)}, but the plan is for "
                    f"{list(shape)}"
                )
        return operands


def _refuse_transforms(method: str) -> None:
    if torch._C._are_functorch_transforms_active():
        raise RuntimeError(
            f"{method} cannot be used under torch.func. For a batch, add a label to the output"
        )


def _as_count(n: Any) -> int:
    if not isinstance(n, numbers.Integral) or isinstance(n, bool):
        raise TypeError(f"n is {n!r}, but must be an integer")
    if n < 0:
        raise ValueError(f"n is {n}, but must be 0 or more")
    return int(n)


def _needs_operator(operands: tuple[Tensor, ...], options: Options) -> bool:
    if not are_plain(operands) or operands[0].is_meta:
        return True
    if options.group is None and not options.progress:
        return not is_eager(operands)
    # The operator has neither option, and a default device is an override but no tracer.
    with torch._C.DisableTorchFunction():
        return not is_eager(operands)
