"""Reads a problem from a file."""

from torch_tropical.problems._graph_files import read_dimacs, read_ising, read_maxcut
from torch_tropical.problems._problem import Problem
from torch_tropical.problems._text import FilePath, lines_of
from torch_tropical.problems._uai_files import read_uai

_GRAPH_READERS = {"mis": read_dimacs, "maxcut": read_maxcut, "ising": read_ising}
KINDS = ("uai", *_GRAPH_READERS)


def read(path: FilePath, problem: str, evidence: FilePath | None = None) -> Problem:
    """The problem in a file.

    Args:
        path: A text file.
        problem: ``"uai"`` for a graphical model, ``"mis"`` for the independent sets of a DIMACS
            graph, ``"maxcut"`` or ``"ising"`` for a list of weighted edges.
        evidence: For ``"uai"``, a file of observed states.

    Raises:
        ValueError: The file is malformed or past a limit. The message gives the line and the cause.
    """
    if problem not in KINDS:
        raise ValueError(f"problem must be one of {', '.join(KINDS)}, but is {problem!r}")
    if problem == "uai":
        return read_uai(path, evidence)
    if evidence is not None:
        raise ValueError(f"evidence is only for the problem 'uai', but was given for {problem!r}")
    with lines_of(path) as lines:
        return _GRAPH_READERS[problem](lines)
