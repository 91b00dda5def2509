"""Tropical tensor networks: einsum, and plans that can be inspected, saved and run."""

from torch_tropical.network._einsum import einsum, plan
from torch_tropical.network._plan import Plan, Solution, ValueAndCount
from torch_tropical.network._refusals import TooCostlyError

__all__ = ["Plan", "Solution", "TooCostlyError", "ValueAndCount", "einsum", "plan"]
