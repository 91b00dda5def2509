"""All that defines a plan, and the checks of what users give for it."""

import numbers
from dataclasses import dataclass, replace
from typing import Any

import torch

from torch_tropical.network._budget import Budget, Dtypes
from torch_tropical.network._contraction import Contraction, Limits, Slicing
from torch_tropical.network._equation import Equation, Label, Shape
from torch_tropical.network._steps import Summing


@dataclass(frozen=True)
class Blueprint:
    equation: Equation
    text: str
    names: tuple[Label, ...]
    shapes: tuple[Shape, ...]
    dtype: torch.dtype
    device: torch.device
    # The limit on that device, so that a loaded plan can be inspected where there is none like it.
    planned_limit: int
    contraction: Contraction

    def budget(self, keeps_states: bool, dtypes: Dtypes, summing: Summing | None = None) -> Budget:
        limits = replace(self.contraction.limits, memory=self.planned_limit)
        return limits.budget(self.contraction.network, keeps_states, dtypes, self.device, summing)

    def slicing(
        self, keeps_states: bool, dtypes: Dtypes, summing: Summing | None = None
    ) -> Slicing:
        return self.contraction.slicing(self.budget(keeps_states, dtypes, summing))


def as_limits(memory_limit: Any, max_terms: Any) -> Limits:
    for name, limit in ("memory_limit", memory_limit), ("max_terms", max_terms):
        if limit is not None and (not isinstance(limit, numbers.Real) or isinstance(limit, bool)):
            raise TypeError(f"{name} is {limit!r}, but must be a number or None")
        if limit is not None and (limit < 1 or limit != limit):
            raise ValueError(f"{name} is {limit!r}, but must be at least 1")
    memory = None if memory_limit is None else int(min(memory_limit, 2**62))
    return Limits(memory, None if max_terms is None else float(min(max_terms, 1e308)))


def as_seed(seed: Any) -> int:
    if not isinstance(seed, numbers.Integral):
        raise TypeError(f"seed is {seed!r}, but must be an integer")
    return int(seed) % 2**63


def as_shape(shape: Any, position: int) -> Shape:
    is_shape = isinstance(shape, list | tuple) and all(
        isinstance(size, numbers.Integral) and 0 <= int(size) < 2**63 for size in shape
    )
    if not is_shape:
        raise TypeError(f"operand {position} is {shape!r:.80}, but must be a tensor or a shape")
    return tuple(map(int, shape))
