"""Exact solvers for spin glasses, cuts, independent sets and graphical models."""

from torch_tropical.problems._builders import independent_set, ising, maxcut
from torch_tropical.problems._problem import Problem
from torch_tropical.problems._read import read

__all__ = ["Problem", "independent_set", "ising", "maxcut", "read"]
