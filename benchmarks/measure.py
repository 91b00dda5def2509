"""Checks each contender's result for a case, and then times it."""

import math
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from benchmarks import hardware
from benchmarks.cases import Case
from benchmarks.contenders import Contender, Result, backward_contenders, contenders, eager
from benchmarks.timing import median_milliseconds

CHECKED_ROWS = 48
REFERENCE, LIMIT = "torch.mm", "limit"


def _check(contender: Contender, expected: Result, rows: Tensor | slice) -> None:
    for actual, wanted in zip(contender.run(), expected, strict=True):
        if not torch.equal(actual[:, rows].to(wanted.dtype), wanted):
            raise AssertionError(f"{contender.name} gave a wrong result")


def _forward(case: Case, a: Tensor, b: Tensor, with_indices: bool) -> dict[str, float]:
    device = a.device.type
    rows = torch.linspace(0, a.shape[1] - 1, CHECKED_ROWS).long().unique()
    expected = eager(a[:, rows], b, case.semiring, with_indices)
    if with_indices:
        expected[1][expected[0].abs() == math.inf] = -1
    calls = {}
    for contender in contenders(case, a, b, with_indices):
        _check(contender, expected, rows)
        calls[contender.name] = contender.run
    if not case.with_peers:
        return median_milliseconds(calls, device)

    calls[REFERENCE] = lambda: torch.matmul(a, b)
    if device == "cpu":
        calls[LIMIT] = lambda: hardware.run_register_loop(case.terms)
        return median_milliseconds(calls, device)
    return median_milliseconds(calls, device) | {
        LIMIT: hardware.card_limit_milliseconds(case.terms)
    }


def _backward(a: Tensor, b: Tensor) -> dict[str, float]:
    baseline, ours = backward_contenders(a, b)
    _check(ours, baseline.run(), slice(None))
    return median_milliseconds({x.name: x.run for x in (ours, baseline)}, a.device.type)


def measure(case: Case, device: str) -> dict[str, Any]:
    a, b = case.operands(device)
    times = {"values": _forward(case, a, b, False), "indices": _forward(case, a, b, True)}
    if case.with_peers:
        times["backward"] = _backward(a, b)
    return {"case": asdict(case), "milliseconds": times}
