"""Exact solvers for spin glasses, constraints, graphs and graphical models."""

from typing import Any

from torch_tropical.problems._builders import (
    coloring,
    factor_graph,
    independent_set,
    ising,
    maxcut,
    qubo,
)
from torch_tropical.problems._constraints import (
    dominating_set,
    matching,
    maximal_independent_set,
    parity,
    sat,
    set_cover,
    set_packing,
)
from torch_tropical.problems._problem import Problem
from torch_tropical.problems._read import read
from torch_tropical.problems._search import SearchResult

__all__ = [
    "Problem",
    "SearchResult",
    "coloring",
    "dominating_set",
    "factor_graph",
    "independent_set",
    "ising",
    "matching",
    "maxcut",
    "maximal_independent_set",
    "parity",
    "qubo",
    "read",
    "sat",
    "set_cover",
    "set_packing",
]


def __getattr__(name: str) -> Any:
    if name != "DimodSampler":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        from torch_tropical.problems._dimod_sampler import DimodSampler
    except ModuleNotFoundError as error:
        raise ImportError(f"DimodSampler needs {error.name}: pip install dimod") from error
    return DimodSampler
