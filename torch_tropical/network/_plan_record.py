"""All that defines a plan, and the checks of what users give for it."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from torch_tropical._arguments import check_integer, wrong_type
from torch_tropical.network._best_task import Best
from torch_tropical.network._budget import Budget
from torch_tropical.network._call import Call
from torch_tropical.network._contraction import Contraction, Limits, Slicing, planned
from torch_tropical.network._equation import Equation, Label, Shape, wrong_operand
from torch_tropical.network._free_memory import is_present
from torch_tropical.network._network import Network, Path
from torch_tropical.network._task import Task


@dataclass(frozen=True)
class PlanRecord:
    equation: Equation
    text: str
    names: tuple[Label, ...]
    shapes: tuple[Shape, ...]
    dtype: torch.dtype
    device: torch.device
    # The limit on that device, so that a loaded plan can be inspected where there is none like it.
    planned_limit: int
    contraction: Contraction

    @staticmethod
    def planned(
        equation: Equation,
        names: tuple[Label, ...],
        shapes: tuple[Shape, ...],
        path_for: Callable[[Network], Path | None],
        limits: Limits,
        seed: int,
        dtype: torch.dtype,
        device: torch.device,
        time_limit: float | None = None,
    ) -> "PlanRecord":
        network, task = equation.network(shapes, names), Best.usual(dtype, len(shapes))
        contraction = planned(network, path_for(network), limits, seed, task, device, time_limit)
        limit = limits.memory_on(device)
        text = equation.text()
        return PlanRecord(equation, text, names, shapes, dtype, device, limit, contraction)

    def batched(self, name: Label, shapes: tuple[Shape, ...]) -> "PlanRecord":
        """With a last label of that name in the output, and in each operand whose shape is longer.

        The path stays. That label is sliced first, which repeats hardly any work.
        """

        def named(labels: Sequence[int]) -> list[Label]:
            return [self.names[label] for label in labels]

        pairs = zip(self.equation.inputs, shapes, strict=True)
        inputs = [[*named(labels), name][: len(shape)] for labels, shape in pairs]
        equation, names = Equation.of(inputs, [*named(self.equation.output), name])
        single = self.contraction
        sliced = tuple(map(names.index, [name, *named(single.sliced)]))
        contraction = Contraction(equation.network(shapes), single.path, sliced, single.limits)
        place = self.dtype, self.device, self.planned_limit
        return PlanRecord(equation, equation.text(), names, shapes, *place, contraction)

    def call(self, semiring: str, with_states: bool) -> Call:
        contraction, limits = self.contraction, self.contraction.limits
        path = [tensor for pair in contraction.path for tensor in pair]
        steps = path, contraction.sliced
        return Call(self.text, semiring, with_states, *steps, limits.memory, limits.terms, 0)

    def budget(self, task: Task) -> Budget:
        """For a run that starts at once, since the default limit follows the free memory."""
        contraction, device, limits = self.contraction, self.device, self.contraction.limits
        if not is_present(device):
            limits = replace(limits, memory=self.planned_limit)
        budget = limits.budget(contraction.network, task, device)
        return contraction.affordable(budget, device)

    def slicing(self, task: Task) -> Slicing:
        return self.contraction.slicing(self.budget(task))


def as_limits(memory_limit: Any, max_terms: Any) -> Limits:
    given = ("memory_limit", memory_limit, "bytes"), ("max_terms", max_terms, "terms")
    for name, limit, unit in given:
        if limit is not None and (not isinstance(limit, numbers.Real) or isinstance(limit, bool)):
            raise wrong_type(name, limit, f"a number of {unit} or None")
        if limit is not None and (limit < 1 or limit != limit):
            raise ValueError(f"{name} is {limit!r}, but must be at least 1")
    memory = None if memory_limit is None else int(min(memory_limit, 2**62))
    return Limits(memory, None if max_terms is None else float(min(max_terms, 1e308)))


def as_seconds(time_limit: Any) -> float | None:
    if time_limit is None:
        return None
    if not isinstance(time_limit, numbers.Real) or isinstance(time_limit, bool):
        raise wrong_type("time_limit", time_limit, "a number of seconds or None")
    if time_limit < 0 or time_limit != time_limit:
        raise ValueError(f"time_limit is {time_limit!r}, but must be 0 or more")
    return float(time_limit) if time_limit < 1e12 else 1e12


def as_seed(seed: Any) -> int:
    check_integer("seed", seed)
    return int(seed) % 2**63


def as_shape(shape: Any, position: int) -> Shape:
    if not isinstance(shape, list | tuple):
        raise wrong_operand(position, shape, "a tensor or a shape")
    if not is_shape(shape):
        raise TypeError(f"operand {position} is {shape!r:.80}, but must be a tensor or a shape")
    return tuple(map(int, shape))


def is_shape(shape: Any) -> bool:
    return isinstance(shape, list | tuple) and all(
        isinstance(x, numbers.Integral) and not isinstance(x, bool) and 0 <= int(x) < 2**63
        for x in shape
    )
