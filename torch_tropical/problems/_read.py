"""Reads a problem from a file."""

import os
from collections.abc import Mapping
from typing import Any, Literal

from torch_tropical._arguments import check_flag, wrong_type
from torch_tropical.problems._graph_files import read_independent_set, read_ising, read_maxcut
from torch_tropical.problems._problem import Problem
from torch_tropical.problems._text import FilePath, lines_of
from torch_tropical.problems._uai_files import LAYOUTS, read_uai

_GRAPH_READERS: dict[str, Any] = {
    "mis": read_independent_set,
    "maxcut": read_maxcut,
    "ising": read_ising,
}
KINDS = ("uai", *_GRAPH_READERS)
# Each option of `read`, with the problems that take it.
OPTIONS = {
    "evidence": ("uai",),
    "logs": ("uai",),
    "layout": ("uai",),
    "header": ("maxcut", "ising"),
    "mirrored": ("mis", "maxcut", "ising"),
    "loops": ("maxcut",),
}
CHOICES = {"layout": tuple(LAYOUTS), "mirrored": ("once", "sum"), "loops": ("drop",)}


def read(
    path: FilePath,
    problem: str,
    evidence: FilePath | Mapping[int, int] | None = None,
    *,
    header: bool | None = None,
    mirrored: Literal["once", "sum"] | None = None,
    loops: Literal["drop"] | None = None,
    logs: bool | None = None,
    layout: Literal["standard", "pgmpy", "pyagrum"] | None = None,
) -> Problem:
    """The problem in a file. The keywords settle what a file leaves open.

    Args:
        path: A text file, which may be compressed, or ``"-"`` for standard input.
        problem: ``"uai"`` for a graphical model, ``"mis"`` for the independent sets of a DIMACS
            graph, ``"maxcut"`` or ``"ising"`` for a list of weighted edges. The last three also
            take a Matrix Market file.
        evidence: For ``"uai"``, a file of observed states, or a dict ``{variable: state}``.
        header: Whether a list's first row of numbers counts its vertices and edges.
        mirrored: Whether an edge that stands in both directions counts once, or as the sum.
        loops: ``"drop"`` takes the diagonal of a ``"maxcut"`` file for self-loops.
        logs: Whether UAI entries are natural logarithms. By default, if the name ends in ``.LG``.
        layout: The order of the entries in a BAYES table: the standard's, or that of a library.

    Raises:
        ValueError: The file is malformed, ambiguous or past a limit. The message gives the line and
            the cause.
    """
    if not isinstance(path, str | bytes | os.PathLike):
        raise wrong_type("path", path, "the name of a file")
    if not isinstance(evidence, str | bytes | os.PathLike | Mapping | None):
        raise wrong_type("evidence", evidence, "the name of a file, or a dict of states")
    if not isinstance(problem, str) or problem not in KINDS:
        raise ValueError(f"problem must be one of {', '.join(KINDS)}, but is {problem!r:.60}")
    given = dict(zip(OPTIONS, (evidence, logs, layout, header, mirrored, loops), strict=True))
    options: dict[str, Any] = {name: x for name, x in given.items() if x is not None}
    for name, value in options.items():
        _check_option(name, value, problem)
    if problem == "uai":
        if path == evidence == "-":
            raise ValueError("standard input can hold the model or the evidence, but not both")
        return read_uai(path, **options)
    with lines_of(path, takes_csv=problem != "mis") as lines:
        found: Problem = _GRAPH_READERS[problem](lines, **options)
    return found


def _check_option(name: str, value: Any, problem: str) -> None:
    if problem not in OPTIONS[name]:
        takers = " or ".join(map(repr, OPTIONS[name]))
        raise ValueError(f"{name} is only for the problem {takers}, but was given for {problem!r}")
    if name in ("header", "logs"):
        check_flag(name, value)
    elif name in CHOICES and not (isinstance(value, str) and value in CHOICES[name]):
        raise ValueError(f"{name} must be one of {', '.join(CHOICES[name])}, but is {value!r:.60}")
