"""Products in the log semiring, beside torch.compile."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import asdict

import torch
from torch import Tensor

import torch_tropical as tt
from benchmarks.case import Case
from benchmarks.cases import shapes
from benchmarks.contenders import COMPILED, OURS
from benchmarks.measure import REFERENCE, Record
from benchmarks.memory import scratch_bytes
from benchmarks.timing import median_milliseconds

Function = Callable[[Tensor, Tensor], Tensor]
BOTH = "with gradients"
CHECKED_LINES = 8
SCALES = 1, 10, 33, 100, 300, 1000, 10**6


def _ours(a: Tensor, b: Tensor) -> Tensor:
    return tt.matmul(a, b, "log")


def _expression(a: Tensor, b: Tensor) -> Tensor:
    return (a.unsqueeze(-1) + b.unsqueeze(-3)).logsumexp(-2)


def _gradients(function: Function, x: Tensor, y: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
    leaves = x.detach().requires_grad_(), y.detach().requires_grad_()
    return torch.autograd.grad(function(*leaves), leaves, grad)


def _check(name: str, actual: Tensor, expected: Tensor, tolerance: float) -> None:
    if not torch.allclose(actual.double(), expected.double(), tolerance, tolerance):
        raise AssertionError(f"{name} gave a wrong result")


def _check_corner(a: Tensor, b: Tensor, grad: Tensor) -> None:
    """The last rows and columns of the last batch, against float64."""
    tolerance = max(2e-5, torch.finfo(a.dtype).eps)
    corner = torch.zeros_like(grad)
    places = -1, slice(-CHECKED_LINES, None), slice(-CHECKED_LINES, None)
    corner[places] = 1
    x, y = a[places[:2]].double(), b[-1, :, places[2]].double()
    _check(OURS, _ours(a, b)[places], _expression(x, y), tolerance)
    of_a, of_b = _gradients(_ours, a, b, corner)
    expected = _gradients(_expression, x, y, corner[places].double())
    for actual, wanted in zip((of_a[places[:2]], of_b[-1, :, places[2]]), expected, strict=True):
        _check(OURS, actual, wanted, tolerance)


def product(case: Case, device: str) -> Record:
    a, b = case.operands(device)
    grad = torch.rand_like(_ours(a, b))
    _check_corner(a, b, grad)
    functions: dict[str, Function] = {OURS: _ours, REFERENCE: torch.matmul}
    forward = {name: functools.partial(f, a, b) for name, f in functions.items()}
    both = {name: functools.partial(_gradients, f, a, b, grad) for name, f in functions.items()}
    if case.peers:  # Its backward pass would store every term.
        torch.compiler.reset()
        forward[COMPILED] = functools.partial(torch.compile(_expression, dynamic=False), a, b)
        _check(COMPILED, forward[COMPILED](), forward[OURS](), 1e-4)
    for call in (*forward.values(), *both.values()):
        call()
    times = {
        "values": median_milliseconds(forward, device),
        BOTH: median_milliseconds(both, device),
    }
    calls = {"values": forward[OURS], BOTH: both[OURS]}
    memory = {
        mode: {
            "scratch": scratch_bytes(call, device),
            "operands and outputs": case.tensor_bytes(False),
        }
        for mode, call in calls.items()
    }
    return {"case": asdict(case), "milliseconds": times, "bytes": memory}


def log_products(device: str) -> Iterator[Record]:
    (large,) = shapes(device, "large")
    annealed = (1, *[2048 if device == "cuda" else 512] * 3)
    cases = [
        *(Case(shape, "log", peers=(COMPILED,)) for shape in shapes(device)),
        *(Case(annealed, "log", f"scaled by {scale}") for scale in SCALES),
        Case(large, "log", "scaled by 1000", peers=(COMPILED,)),
        *(Case(large, "log", kind) for kind in ["a few wide", "all negative", "half zero"]),
        *(Case(large, "log", layout=layout) for layout in ["a transposed", "b transposed"]),
        *(Case(large, "log", dtype=dtype) for dtype in ["bfloat16", "float64"]),
    ]
    return (product(case, device) for case in cases)
