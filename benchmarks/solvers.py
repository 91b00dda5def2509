"""Whole problem files, read, planned and contracted, beside toulbar2."""

import itertools
import math
import random
import shutil
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch_tropical as tt
from benchmarks.contenders import OURS
from benchmarks.measure import Record
from benchmarks.timing import median_milliseconds
from tests.support.problem_files import DATA, INSTANCES, score

WIDEST_ON_CPU = 22
TOULBAR2_SECONDS = 30
# toulbar2 rounds each logarithm to 7 digits.
TOULBAR2_TOLERANCE = 1e-4


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), (time.perf_counter() - start) * 1e3


def check(name: str, actual: float, expected: float, tolerance: float) -> None:
    if not abs(actual - expected) <= tolerance:
        raise AssertionError(f"{name} gave a wrong result: {actual}, not {expected}")


def toulbar2_states(
    path: Path, evidence: Path | None, seconds: int
) -> tuple[list[int] | None, bool, float]:
    """Its best assignment, whether it is proved, and the milliseconds of the process."""
    files = [file.resolve() for file in (path, evidence) if file]
    command = ["toulbar2", *files, f"-timer={seconds}", "-w=solution"]
    with tempfile.TemporaryDirectory() as folder:
        run, milliseconds = timed(
            lambda: subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
        )
        solution = Path(folder, "solution")
        states = solution.read_text().split() if solution.exists() else []
    return [int(state) for state in states] or None, "Optimum:" in run.stdout, milliseconds


def toulbar2(path: Path, evidence: Path | None) -> tuple[float | None, float]:
    """Its optimum, or None if it proves none in time, and the milliseconds."""
    states, is_proved, milliseconds = toulbar2_states(path, evidence, TOULBAR2_SECONDS)
    return score(path, "uai", states, evidence) if is_proved else None, milliseconds


def compare(path: Path, kind: str, evidence: Path | None, device: str) -> Record:
    """Reading and planning are timed once, since plans are cached."""
    times: dict[str, float] = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "dropped the self-loop")
        problem, times["read"] = timed(lambda: tt.problems.read(path, kind, evidence))
    plan, times["plan"] = timed(lambda: problem.plan(device=device))
    record = {"file": path.name, "width": plan.width, "log2 terms": math.log2(plan.terms)}
    notes, value = [], None
    try:
        best, assignment = problem.solve(device=device, method="contract")
    except tt.TooCostlyError:
        notes.append("refused as too costly")
    else:
        value = best.item()
        check(OURS, score(path, kind, assignment.tolist(), evidence), value, 1e-9)
        times |= median_milliseconds(
            {"solve": lambda: problem.solve(device=device, method="contract")}, device
        )
    if kind == "uai" and shutil.which("toulbar2"):
        optimum, times["toulbar2"] = toulbar2(path, evidence)
        if optimum is None:
            notes.append("toulbar2 ran out of time")
        elif value is not None:
            check("toulbar2", optimum, value, TOULBAR2_TOLERANCE)
    figures = [f"{name} {milliseconds:.4g}" for name, milliseconds in times.items()]
    print(f"{path.name}, width {plan.width:.3g}: {' | '.join(figures + notes)}", flush=True)
    return record | {"value": value, "milliseconds": times, "notes": notes}


def noisy_image(side: int) -> str:
    """A UAI model that cleans up a picture of a disc: each pixel likes to match its neighbours."""
    noise = random.Random(0)
    tables: dict[tuple[int, ...], list[float]] = {}
    for pixel, place in enumerate(itertools.product(range(side), repeat=2)):
        inside = math.dist(place, (side / 2, side / 2)) < side / 3
        tables[pixel,] = [1, math.exp(noise.gauss(2 if inside else -2, 2))]
        for coordinate, stride in zip(place, (side, 1), strict=True):
            if coordinate:
                tables[pixel - stride, pixel] = [2, 1, 1, 2]
    rows = [[2] * side**2, [len(tables)], *([len(x), *x] for x in (*tables, *tables.values()))]
    return "\n".join([f"MARKOV\n{side**2}", *(" ".join(map(str, row)) for row in rows), ""])


def solvers(device: str) -> Iterator[Record]:
    for instance in INSTANCES:
        path, evidence = DATA / instance.file, instance.evidence and DATA / instance.evidence
        if path.exists() and (device == "cuda" or instance.width <= WIDEST_ON_CPU):
            record = compare(path, instance.problem, evidence, device)
            check(OURS, record["value"], instance.answer, instance.tolerance)
            yield record
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "noisy_image_64x64.uai")
        path.write_text(noisy_image(64))
        yield compare(path, "uai", None, device)
