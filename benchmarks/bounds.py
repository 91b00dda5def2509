"""Problems too wide to contract, beside toulbar2 and HiGHS, and the choice between the methods."""

import contextlib
import random
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import networkx
import numpy as np
from scipy import optimize, sparse

import torch_tropical as tt
from benchmarks.contenders import OURS
from benchmarks.measure import Record
from benchmarks.networks import lattice
from benchmarks.solvers import TOULBAR2_TOLERANCE, check, timed, toulbar2_states
from tests.support.problem_files import DATA, INSTANCES, WIDE_INSTANCES, score, shuffled, uai_text
from torch_tropical.network import _contraction, _stacked_plan
from torch_tropical.problems import _method

SECONDS = 20  # For each solver.
SIDES = [6, *range(10, 101, 10)]
MOST_TERMS = 3e11  # About a minute of contraction on two cores.
COUNTING = f"{OURS}, with the count"

# Gives its best states, counted from 0; whether they are proved; and its milliseconds.
Peer = Callable[[tt.problems.Problem, str], tuple[list[int] | None, bool, float]]


def _numbered(problem: tt.problems.Problem) -> tuple[list[int], list[list[int]], list[Any]]:
    """Its sizes, scopes and tables of log weights."""
    number = {variable: at for at, variable in enumerate(problem.variables)}
    scopes = [[number[variable] for variable in scope] for scope, _ in problem.tables]
    tables = [table.numpy() for _, table in problem.tables]
    sizes = {
        v: n
        for own, x in zip(scopes, tables, strict=True)
        for v, n in zip(own, x.shape, strict=True)
    }
    return [sizes[v] for v in range(len(number))], scopes, tables


def _toulbar2(problem: tt.problems.Problem, _: str) -> tuple[list[int] | None, bool, float]:
    """It gets a UAI file, whose writing is not timed."""
    sizes, scopes, tables = _numbered(problem)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.uai")
        path.write_text(uai_text(sizes, scopes, map(np.exp, tables)))
        return toulbar2_states(path, None, SECONDS)


def _highs(problem: tt.problems.Problem, kind: str) -> tuple[list[int] | None, bool, float]:
    """An integer for each state, which is a margin of the reals for each table's entries.

    An independent set has a constraint for each maximal clique instead. Only solving is timed.
    """
    sizes, scopes, tables = _numbered(problem)
    starts = np.cumsum([0, *sizes])
    gains, rows = [0.0] * starts[-1], []  # A row has its columns, their factors, and its range.
    rows += [(range(starts[v], starts[v + 1]), [1] * n, 1, 1) for v, n in enumerate(sizes)]
    for scope, table in zip(scopes, tables, strict=True):
        if len(scope) == 1:
            for state, entry in enumerate(table):
                gains[starts[scope[0]] + state] += entry
        elif kind != "mis":
            columns = np.arange(len(gains), len(gains) + table.size).reshape(table.shape)
            gains += table.ravel().tolist()
            for dim, v in enumerate(scope):
                for state in range(sizes[v]):
                    own = columns.take([state], dim).ravel().tolist()
                    rows.append(([*own, starts[v] + state], [1] * len(own) + [-1], 0, 0))
    if kind == "mis":
        cliques = networkx.find_cliques(networkx.Graph([x for x in scopes if len(x) == 2]))
        rows += [(starts[x] + 1, [1] * len(x), 0, 1) for x in cliques]
    columns, factors, lowest, highest = zip(*rows, strict=True)
    offsets = np.cumsum([0, *map(len, columns)])
    matrix = sparse.csr_array(
        (np.concatenate(factors), np.concatenate(columns), offsets), (len(rows), len(gains))
    )
    result, milliseconds = timed(
        lambda: optimize.milp(
            -np.nan_to_num(gains, neginf=0),
            integrality=np.arange(len(gains)) < starts[-1],
            bounds=optimize.Bounds(0, np.isfinite(gains)),
            constraints=optimize.LinearConstraint(matrix, lowest, highest),
            options={"time_limit": SECONDS, "mip_rel_gap": 0},
        )
    )
    if result.x is None:
        return None, False, milliseconds
    states = [int(x.argmax()) for x in np.split(result.x[: starts[-1]], starts[1:-1])]
    return states, result.status == 0, milliseconds


def peers() -> dict[str, Peer]:
    return ({"toulbar2": _toulbar2} if shutil.which("toulbar2") else {}) | {"HiGHS": _highs}


def read_anew(path: Path, kind: str, evidence: Path | None) -> tt.problems.Problem:
    """As a new process would, with nothing cached."""
    plans = _stacked_plan._planned, _contraction.planned, _contraction._cached_path
    for cache in (_method.history_of, *plans):
        cache.cache_clear()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "dropped the self-loop")
        return tt.problems.read(path, kind, evidence)


def race(
    path: Path, kind: str, evidence: Path | None, device: str, others: dict[str, Peer]
) -> dict[str, Record]:
    """Every assignment is scored from the file. Our time includes reading."""
    found, milliseconds = timed(
        lambda: read_anew(path, kind, evidence).search(SECONDS, device=device)
    )
    value = found.value.item()
    check(OURS, score(path, kind, found.assignment.tolist(), evidence), value, 1e-9)
    ours = {"value": value, "bound": found.bound.item(), "proved": found.proved}
    results = {OURS: ours | {"seconds": milliseconds / 1e3}}
    for name, peer in others.items():
        states, is_proved, milliseconds = peer(read_anew(path, kind, evidence), kind)
        shown = states and [2 * x - 1 if kind == "ising" else x for x in states]
        own = shown and score(path, kind, shown, evidence)
        if is_proved and found.proved:
            check(name, own, value, TOULBAR2_TOLERANCE)
        results[name] = {"value": own, "proved": is_proved, "seconds": milliseconds / 1e3}
    return results


def _counted(path: Path, device: str) -> Record:
    (value, count), milliseconds = timed(
        lambda: read_anew(path, "ising", None).count(device=device)
    )
    return {"value": value.item(), "count": count, "proved": True, "seconds": milliseconds / 1e3}


def _shown(title: str, record: Record) -> Record:
    figures = [
        f"{name} {run['seconds']:.3g} s"
        + ("" if run["proved"] else f", unproved at {run['value']}")
        for name, run in record["solvers"].items()
    ]
    print(f"{title}: {' | '.join(figures)}", flush=True)
    return record


def files(device: str, others: dict[str, Peer]) -> Iterator[Record]:
    for instance in WIDE_INSTANCES:
        path, evidence = DATA / instance.file, instance.evidence and DATA / instance.evidence
        if not path.exists():
            continue
        results = race(path, instance.problem, evidence, device, others)
        with tempfile.TemporaryDirectory() as folder:
            path, evidence = shuffled(instance, folder)
            results[f"{OURS}, shuffled"] = race(path, instance.problem, evidence, device, {})[OURS]
            if instance.problem == "ising":
                results[COUNTING] = _counted(DATA / instance.file, device)
                results[f"{COUNTING}, shuffled"] = _counted(path, device)
        for name, run in results.items():
            if run["proved"]:
                check(name, run["value"], instance.answer, max(instance.tolerance, 1e-4))
        yield _shown(instance.file, {"file": instance.file, "solvers": results})


def glass(side: int) -> str:
    """Couplings of ±1 and a field of 0.5, with the spins numbered at random."""
    dice = random.Random(side)
    names = dice.sample(range(1, side**2 + 1), side**2)
    rows = [f"{names[u]} {names[v]} {dice.choice([-1, 1])}\n" for u, v in lattice(side, side)]
    rows += [f"{name} {name} 0.5\n" for name in names]
    return "".join(dice.sample(rows, len(rows)))


def lattices(device: str, others: dict[str, Peer] | None = None) -> Iterator[Record]:
    """A peer drops out after the first that it does not prove."""
    others = peers() if others is None else others
    with tempfile.TemporaryDirectory() as folder:
        for side in SIDES:
            (path := Path(folder, "glass")).write_text(glass(side))
            results = race(path, "ising", None, device, others)
            with contextlib.suppress(tt.TooCostlyError):
                results[COUNTING] = _counted(path, device)
            others = {name: peer for name, peer in others.items() if results[name]["proved"]}
            yield _shown(f"lattice of side {side}", {"side": side, "solvers": results})


def bounds(device: str) -> Iterator[Record]:
    others = peers() if device == "cpu" else {}
    yield from files(device, others)
    yield from lattices(device, others)


def methods(device: str) -> Iterator[Record]:
    """A first `solve` by each method, after reading: the best of three, or one if that is long."""
    most_terms = MOST_TERMS if device == "cpu" else 400 * MOST_TERMS
    keywords: dict[str, dict[str, Any]] = {
        "contract": {"max_terms": most_terms},
        "bound": {},
        "auto": {},
    }
    for instance in INSTANCES + WIDE_INSTANCES:
        path, evidence = DATA / instance.file, instance.evidence and DATA / instance.evidence
        runs: dict[str, list[float]] = {method: [] for method in keywords}
        for method, own in [*keywords.items()] * 3 if path.exists() else []:
            is_long = sum(runs[method]) > 2000
            if is_long or (method == "auto" and min(runs["contract"] + runs["bound"]) == np.inf):
                continue
            solve = read_anew(path, instance.problem, evidence).solve
            try:
                (value, _), milliseconds = timed(
                    partial(solve, method=method, device=device, **own)
                )
                check(method, value.item(), instance.answer, instance.tolerance)
            except tt.TooCostlyError:
                milliseconds = np.inf
            runs[method].append(milliseconds)
        times = {method: min(x) for method, x in runs.items() if x and min(x) < np.inf}
        if times:
            print(
                f"{instance.file}: {' | '.join(f'{x} {y:.4g}' for x, y in times.items())}",
                flush=True,
            )
            yield {"file": instance.file, "milliseconds": times}
