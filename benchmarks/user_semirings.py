"""Users' semirings beside the built-in kernel and cdist, and reduce beside amax."""

import functools
import math
from collections.abc import Iterator
from dataclasses import asdict

import torch

import torch_tropical as tt
from benchmarks.case import Case
from benchmarks.cases import shapes
from benchmarks.contenders import OURS
from benchmarks.measure import Record
from benchmarks.timing import median_milliseconds
from tests.support.user_semirings import CAPPED, CHEBYSHEV, MANHATTAN, MAX_PLUS, Written

BUILT_IN, CDIST, AMAX = "built-in max_plus", "torch.cdist", "torch.amax"
CHECKED_LINES = 8
MIN_PLUS = Written("own min_plus", "min", torch.add, math.inf)
HELLINGER = Written("with a root", torch.add, lambda x, y: (x * y).abs().sqrt(), 0)
NORMS = {CHEBYSHEV: math.inf, MANHATTAN: 1}


def _check(actual: torch.Tensor, expected: torch.Tensor) -> None:
    if not torch.allclose(actual.double(), expected.double(), 1e-5, 0):
        raise AssertionError(f"{OURS} gave a wrong result")


def product(written: Written, case: Case, device: str) -> Record:
    a, b = case.operands(device)
    corner = a[-1, -CHECKED_LINES:], b[-1, :, -CHECKED_LINES:]
    functions = {"values": tt.matmul, "indices": tt.matmul_with_indices}
    times = {}
    for mode in list(functions)[: 1 + written.has_winner]:
        calls = {
            OURS: functools.partial(functions[mode], a, b, written.semiring),
            BUILT_IN: functools.partial(functions[mode], a, b),
        }
        if case.peers and mode == "values":
            calls[CDIST] = functools.partial(torch.cdist, a, b.mT.contiguous(), NORMS[written])
        result, *_ = [call() for call in calls.values()]
        values = result if mode == "values" else result.values
        _check(values[-1, -CHECKED_LINES:, -CHECKED_LINES:], written.product(*corner))
        times[mode] = median_milliseconds(calls, device)
    return {"case": asdict(case), "milliseconds": times}


def user_products(device: str) -> Iterator[Record]:
    large, *others = shapes(device)
    for written in CHEBYSHEV, MANHATTAN, MAX_PLUS, MIN_PLUS, CAPPED, HELLINGER:
        yield product(
            written, Case(large, written.name, peers=(CDIST,) * (written in NORMS)), device
        )
    for shape in others:
        for written in MAX_PLUS, MANHATTAN:
            yield product(written, Case(shape, written.name), device)


def reduction(shape: tuple[int, int, int], device: str) -> Record:
    """Along the middle dimension."""
    x = torch.rand(shape, device=device)
    semirings = {
        "max_plus": ("max_plus", torch.amax),
        MANHATTAN.name: (MANHATTAN.semiring, torch.sum),
        "log": ("log", torch.logsumexp),
    }
    calls = {AMAX: functools.partial(torch.amax, x, 1)}
    for name, (semiring, reference) in semirings.items():
        calls[name] = functools.partial(tt.reduce, x, 1, semiring)
        _check(calls[name]()[-1], reference(x[-1].double(), 0))
    times = {"values": median_milliseconds(calls, device)}
    return {"case": asdict(Case(shape, "reduce", "uniform")), "milliseconds": times}


def reductions(device: str) -> Iterator[Record]:
    entries = 2**28 if device == "cuda" else 2**26
    side = math.isqrt(entries)
    for outer, inner in (1, 1), (side, 1), (1, side), (1, 16), (entries // 16, 1), (2**10, 2**8):
        yield reduction((outer, entries // outer // inner, inner), device)
