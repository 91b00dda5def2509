"""Training steps in users' sums and at a temperature, beside torch.cdist and torch.compile."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict

import torch
from torch import Tensor

import torch_tropical as tt
from benchmarks.case import Case
from benchmarks.contenders import COMPILED, OURS
from benchmarks.measure import Record
from benchmarks.timing import median_milliseconds
from tests.support.user_semirings import ADDER, Written, with_gradients

Function = Callable[[Tensor, Tensor], Tensor]
CHECKED_LINES = 8
ATTENTION = Written("sum of tanh", "sum", lambda x, y: torch.tanh(x + y), 0)
MIXTURE = Written("logsumexp of squares", "logsumexp", lambda x, y: -((x - y) ** 2), -math.inf)
TEMPERATURES = 1, 0.5, 0.01, 1e-4, 0


def _timed(case: Case, device: str, functions: dict[str, Function], reference: Function) -> Record:
    a, b = case.operands(device)
    corner = a[:, :CHECKED_LINES], b
    expected = with_gradients(reference, [x.double() for x in corner])
    for actual, exact in zip(with_gradients(functions[OURS], corner), expected, strict=True):
        if not torch.allclose(actual.double(), exact, 1e-3, 1e-3):
            raise AssertionError(f"{OURS} gave a wrong result")
    grad = torch.rand_like(functions[OURS](a, b))
    leaves = a.detach().requires_grad_(), b.detach().requires_grad_()

    def step(function: Function) -> object:
        return torch.autograd.grad(function(*leaves), leaves, grad)

    modes = {
        "values": {name: functools.partial(f, a, b) for name, f in functions.items()},
        "with gradients": {name: functools.partial(step, f) for name, f in functions.items()},
    }
    for calls in modes.values():
        for call in calls.values():
            call()
    times = {mode: median_milliseconds(calls, device) for mode, calls in modes.items()}
    return {"case": asdict(case), "milliseconds": times}


def user_sum(written: Written, shape: tuple[int, ...], device: str) -> Record:
    torch.compiler.reset()
    functions: dict[str, Function] = {
        OURS: lambda a, b: tt.matmul(a, b, written.semiring),
        COMPILED: torch.compile(written.product, dynamic=False),
    }
    if written is ADDER:
        functions["torch.cdist"] = lambda a, b: -torch.cdist(a, b.mT, 1)
    return _timed(Case(shape, written.name), device, functions, written.product)


def tempered(t: float, shape: tuple[int, ...], device: str) -> Record:
    def reference(a: Tensor, b: Tensor) -> Tensor:
        terms = a.unsqueeze(-1) + b.unsqueeze(-3)
        return t * (terms / t).logsumexp(-2) if t else terms.max(-2).values

    functions: dict[str, Function] = {
        OURS: lambda a, b: tt.matmul(a, b, "log", temperature=t),
        "without a temperature": lambda a, b: tt.matmul(a, b, "log"),
    }
    return _timed(Case(shape, f"log at {t}"), device, functions, reference)


def shared_gradients(device: str) -> Iterator[Record]:
    """The sizes are those at which the peers can store every term."""
    shape = 1, *[1024 if device == "cuda" else 384] * 3
    yield from (user_sum(written, shape, device) for written in (ADDER, ATTENTION, MIXTURE))
    yield from (tempered(t, shape, device) for t in TEMPERATURES)
