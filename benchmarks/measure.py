"""Checks each contender's result for a case, and then times it."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

import torch_tropical as tt
from benchmarks import hardware
from benchmarks.case import Case
from benchmarks.check import Sample, check_equal
from benchmarks.contenders import OURS, Result, contenders
from benchmarks.memory import scratch_bytes
from benchmarks.timing import median_milliseconds

REFERENCE, LIMIT, MEMORY_LIMIT = "torch.mm", "limit", "memory limit"
MODES = {"values": False, "indices": True}

Record = dict[str, Any]


def _with_limits(
    case: Case, calls: dict[str, Any], with_indices: bool, device: str
) -> dict[str, float]:
    if device == "cpu":  # Its speed drifts, so the limit takes turns with the others.
        calls = calls | {LIMIT: lambda: hardware.run_register_loop(case.terms)}
        calls[LIMIT]()  # The first call compiles it.
    times = median_milliseconds(calls, device)
    if device == "cuda":
        times[LIMIT] = hardware.compute_limit(case.terms, device)
    return times | {MEMORY_LIMIT: hardware.memory_limit(case.tensor_bytes(with_indices), device)}


def forward(case: Case, device: str, modes: tuple[str, ...] = tuple(MODES)) -> Record:
    a, b = case.operands(device)
    sample = Sample(a, b, case.semiring)
    times, memory = {}, {}
    for mode in modes:
        calls = contenders(case, a, b, MODES[mode])
        for name, call in calls.items():
            sample.check(name, call())
        if case.peers:
            calls[REFERENCE] = lambda: torch.matmul(a, b)
            calls[REFERENCE]()
            times[mode] = _with_limits(case, calls, MODES[mode], device)
        else:
            times[mode] = median_milliseconds(calls, device)
        memory[mode] = {
            "scratch": scratch_bytes(calls[OURS], device),
            "operands and outputs": case.tensor_bytes(MODES[mode]),
        }
    return {"case": asdict(case), "milliseconds": times, "bytes": memory}


def addmm(case: Case, device: str) -> Record:
    a, b = case.operands(device)
    c = tt.matmul(a, b).roll(1, -1)  # Wins about half of the outputs.
    in_place, sample = c.clone(), Sample(a, b, case.semiring, c)
    calls = {
        OURS: lambda: (tt.addmm(c, a, b),),
        f"{OURS}, out=c": lambda: (tt.addmm(in_place, a, b, out=in_place),),
        "matmul, then maximum": lambda: (torch.maximum(c, tt.matmul(a, b)),),
    }
    for name, call in calls.items():
        sample.check(name, call())
    times = median_milliseconds(calls | {"matmul alone": lambda: tt.matmul(a, b)}, device)
    memory = {
        "scratch": scratch_bytes(calls[OURS], device),
        "operands and outputs": case.tensor_bytes(False) + c.nbytes,
    }
    return {"case": asdict(case), "milliseconds": {"addmm": times}, "bytes": {"addmm": memory}}


def _by_scatter_add(grad: Tensor, indices: Tensor, a: Tensor, b: Tensor) -> Result:
    def gradient(operand: Tensor, dim: int) -> Tensor:
        sums = grad.new_zeros(len(grad), *operand.shape[1:], dtype=torch.float32)
        return (
            sums.scatter_add_(dim, indices, grad.float()).sum_to_size(operand.shape).to(grad.dtype)
        )

    return gradient(a, -1), gradient(b, -2)


def backward(case: Case, device: str) -> Record:
    """Both gradients of max_plus. Whole numbers keep the sums exact in any order."""
    a, b = case.operands(device)
    values, saved = tt.matmul_with_indices(a, b, index_dtype=torch.int16)
    grad, indices = torch.randint_like(values, -4, 5), saved.long()
    # As from autograd, which keeps only the shapes of the operands.
    a, b = (x.new_empty(()).expand(x.shape) for x in (a, b))

    def ours(deterministic: bool) -> Result:
        operator = torch.ops.torch_tropical._matmul_backward
        return operator(grad, saved, a, b, "max_plus", True, True, deterministic)

    calls = {OURS: lambda: ours(False), f"{OURS}, deterministic": lambda: ours(True)}
    expected = _by_scatter_add(grad, indices, a, b)
    for name, call in calls.items():
        for actual, wanted in zip(call(), expected, strict=True):
            check_equal(name, actual, wanted)
    baseline = {"scatter_add": lambda: _by_scatter_add(grad, indices, a, b)}
    memory = {
        "scratch": max(scratch_bytes(call, device) for call in calls.values()),
        "operands and outputs": case.tensor_bytes(False) + saved.nbytes,
    }
    times = median_milliseconds(calls | baseline, device)
    return {
        "case": asdict(case),
        "milliseconds": {"backward": times},
        "bytes": {"backward": memory},
    }
