"""Looks for cliffs among random shapes: those furthest from what the hardware allows."""

import random
from collections.abc import Iterator
from dataclasses import asdict, replace

from benchmarks import hardware
from benchmarks.case import Case
from benchmarks.check import Sample
from benchmarks.contenders import COMPILED, OURS, contenders
from benchmarks.measure import MODES, Record, forward
from benchmarks.timing import median_milliseconds

SHAPES, LISTED = 300, 10
# Below this, a time is mostly that of the call.
SHORTEST_COMPARED_MILLISECONDS = 0.05
MILLISECONDS_PER_SHAPE = 5
# The base-2 logarithms of the largest size, the most terms and the most bytes.
BOUNDS = {"cuda": (20, 35, 30), "cpu": (16, 28, 26)}
LAYOUTS = ["contiguous"] * 5 + ["a transposed", "b transposed", "both transposed"]


def random_cases(device: str, count: int) -> list[Case]:
    size_bits, term_bits, byte_bits = BOUNDS[device]
    generator, cases = random.Random(0), []
    while len(cases) < count:
        batch, m, n, k = (int(2 ** generator.uniform(0, size_bits)) for _ in range(4))
        case = Case((batch, m, n, k), layout=generator.choice(LAYOUTS))
        if case.terms <= 2**term_bits and case.tensor_bytes(True) <= 2**byte_bits:
            cases.append(case)
    return cases


def _survey(case: Case, device: str) -> Record:
    a, b = case.operands(device)
    sample = Sample(a, b, case.semiring)
    calls = {
        mode: contenders(case, a, b, with_indices)[OURS] for mode, with_indices in MODES.items()
    }
    for call in calls.values():
        sample.check(f"{OURS} in {case}", call())
    times = median_milliseconds(calls, device, MILLISECONDS_PER_SHAPE)
    compute = hardware.compute_limit(case.terms, device)
    limits = {
        mode: max(compute, hardware.memory_limit(case.tensor_bytes(with_indices), device))
        for mode, with_indices in MODES.items()
    }
    return {
        "case": asdict(case),
        "milliseconds": {mode: {OURS: times[mode]} for mode in MODES},
        "times the limit": {mode: times[mode] / limits[mode] for mode in MODES},
    }


def furthest(records: list[Record], shortest: float) -> list[tuple[Record, str]]:
    """Each shape at most once, in the worst of its modes that take longer than `shortest`."""
    worst = []
    for record in records:
        modes = [mode for mode in MODES if record["milliseconds"][mode][OURS] > shortest]
        if modes:
            worst.append((record, max(modes, key=record["times the limit"].get)))
    return sorted(worst, key=lambda pair: -pair[0]["times the limit"][pair[1]])[:LISTED]


def sweep(device: str, count: int = SHAPES) -> Iterator[Record]:
    records = [_survey(case, device) for case in random_cases(device, count)]
    for shortest in 0, SHORTEST_COMPARED_MILLISECONDS:
        title = "furthest from the limit" + (f", of those over {shortest} ms" if shortest else "")
        for record, mode in furthest(records, shortest):
            listed = record | {"milliseconds": {mode: record["milliseconds"][mode]}}
            if shortest:
                listed |= forward(
                    replace(Case(**record["case"]), peers=(COMPILED,)), device, (mode,)
                )
            yield listed | {"list": title}
    yield {
        "list": "all shapes",
        "columns": ["batch M N K", "layout", *(f"{mode}: ms, times the limit" for mode in MODES)],
        "rows": [_row(record) for record in records],
    }


def _row(record: Record) -> str:
    """One line for each shape keeps the saved file short."""
    figures = (
        f"{record['milliseconds'][mode][OURS]:.4g} {record['times the limit'][mode]:.3g}"
        for mode in MODES
    )
    return " | ".join(
        [" ".join(map(str, record["case"]["shape"])), record["case"]["layout"], *figures]
    )
