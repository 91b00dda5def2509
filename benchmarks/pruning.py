"""The dense product beside the one that is chosen automatically, for each kind of data."""

import importlib
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from unittest import mock

import torch
from torch import Tensor

import torch_tropical as tt
from benchmarks.case import Case
from benchmarks.check import Sample, check_equal
from benchmarks.contenders import Result
from benchmarks.measure import REFERENCE, Record
from benchmarks.memory import scratch_bytes
from benchmarks.paths import minnesota
from benchmarks.timing import median_milliseconds
from examples import dimacs
from tests.support.code_paths import AUTOMATIC, DENSE, OPS, forcing

SIDES = {"cuda": (4096, 2048, 8192), "cpu": (2048,)}
WAYS = {"dense": DENSE, "pruned": AUTOMATIC}
Pair = tuple[Tensor, Tensor]
Calls = dict[str, Callable[[], Result]]


def _sparse(n: int) -> Tensor:
    return torch.where(torch.rand(n, n) < 8 / n, -torch.rand(n, n), -math.inf)


def _banded(n: int) -> Tensor:
    steps = torch.arange(n) - torch.arange(n)[:, None]
    return torch.randn(n, n).masked_fill(steps.abs() > 8, -math.inf).log_softmax(1)


def _in_a_plane(n: int) -> Pair:
    points = torch.rand(n, 2)
    return -torch.cdist(points, points), -torch.cdist(points, points)


def _trained_layer(n: int) -> Pair:
    """It learns a linear map of features that each have a mean of their own."""
    means, teacher = torch.randn(n), torch.randn(n, n) / math.sqrt(n)
    layer = tt.nn.TropicalLinear(n, n, bias=False)
    optimizer = torch.optim.Adam(layer.parameters(), 0.05)
    for _ in range(150):
        x = torch.randn(128, n)
        optimizer.zero_grad()
        (layer(x + means) - x @ teacher).square().mean().backward()
        optimizer.step()
    return torch.randn(n, n) + means, layer.weight.detach().T


KINDS: dict[str, Callable[[int], Pair]] = {
    "normal": lambda n: (torch.randn(n, n), torch.randn(n, n)),
    "uniform": lambda n: (torch.rand(n, n), torch.rand(n, n)),
    "log-probabilities": lambda n: (
        (3 * torch.randn(n, n)).log_softmax(1),
        torch.randn(n, n).log_softmax(1),
    ),
    "±1 couplings": lambda n: (torch.randn(n, n).sign(), torch.randn(n, n).sign()),
    "distances in a plane": _in_a_plane,
    "ten values": lambda n: (torch.randint(10, (n, n)).float(), torch.randint(10, (n, n)).float()),
    "ReLU input, small weights": lambda n: (torch.randn(n, n).relu(), 0.05 * torch.randn(n, n)),
    "sparse graph, degree 8": lambda n: (_sparse(n), _sparse(n)),
    "banded transitions": lambda n: (torch.randn(n, n).log_softmax(1), _banded(n)),
    "trained TropicalLinear": _trained_layer,
}
KINDS_AT_EVERY_SIZE = 5


def _side_by_side(case: Case, modes: Calls, device: str, peers: Calls | None = None) -> Record:
    """The two must agree in every output."""

    def on(path: dict[str, str], call: Callable[[], Result]) -> Result:
        with forcing(device, path):
            return call()

    times, memory = {}, {}
    for mode, call in modes.items():
        calls = {name: partial(on, path, call) for name, path in WAYS.items()}
        for actual, expected in zip(calls["pruned"](), calls["dense"](), strict=True):
            check_equal("pruned", actual, expected)
        times[mode] = median_milliseconds(calls | (peers or {}), device)
        memory[mode] = {
            "scratch": scratch_bytes(calls["pruned"], device),
            "operands and outputs": case.tensor_bytes(mode != "values"),
        }
    return {"case": asdict(case), "milliseconds": times, "bytes": memory}


def compare(
    case: Case, a: Tensor, b: Tensor, c: Tensor | None = None, peers: Calls | None = None
) -> Record:
    inputs = (a, b, case.semiring) if c is None else (c, a, b, case.semiring)
    values, with_indices = tt.matmul, tt.matmul_with_indices
    if c is not None:
        values, with_indices = tt.addmm, partial(OPS._addmm_with_indices, index_dtype=torch.int64)
    modes = {"values": lambda: (values(*inputs),), "indices": lambda: with_indices(*inputs)}
    sample = Sample(a[None], b[None], case.semiring, None if c is None else c[None])
    sample.check("pruned", tuple(x[None] for x in modes["indices"]()))
    case = replace(case, shape=(1, len(a), b.shape[1], len(b)))
    return _side_by_side(case, modes, a.device.type, peers)


def of_kind(kind: str, side: int, device: str) -> Record:
    torch.manual_seed(0)
    with torch.device(device):
        a, b = KINDS[kind](side)
    peers = {REFERENCE: lambda: (a @ b,)} if kind == "normal" else {}
    return compare(Case((1, side, side, side), data=kind), a, b, peers=peers)


def _other_algebras(side: int, device: str) -> Iterator[Record]:
    shape = 1, side, side, side
    dtypes = "float64", "float16", "bfloat16", "int16", "int32", "int64"
    for case in [
        *(Case(shape, dtype=dtype) for dtype in dtypes),
        *(Case(shape, semiring) for semiring in ("min_plus", "max_min")),
        *(Case(shape, "min_plus", kind, "int32") for kind in ("normal", "half no edge")),
        Case(shape, "max_times", "all positive"),
        Case((1, side + 1, side + 1, side + 1)),
    ]:
        yield compare(case, *(x[0] for x in case.operands(device)))


def road_steps(name: str, lengths: Tensor) -> Iterator[Record]:
    """The large products of shortest_paths, and the whole call."""
    updates = []

    def recorded(c: Tensor, a: Tensor, b: Tensor, semiring: str, out: Tensor) -> Tensor:
        if c.shape == lengths.shape:
            updates.append((a.clone(), b.clone(), c.clone()))
        return tt.addmm(c, a, b, semiring, out=out)

    with mock.patch("torch_tropical._paths.floyd_warshall.addmm", recorded):
        distances = tt.closure(lengths)
    whole = Case((1, *lengths.shape, len(lengths)), "min_plus", f"{name}, whole call")
    for step, operands in {
        "first block": updates[0],
        "middle block": updates[len(updates) // 2],
        "last edges": (distances, lengths),
    }.items():
        yield compare(replace(whole, data=f"{name}, {step}"), *operands)
    call = partial(tt.shortest_paths, lengths)
    yield _side_by_side(whole, {"paths": call}, lengths.device.type)


def _road_networks(device: str) -> Iterator[tuple[str, Tensor]]:
    sys.modules.setdefault("dimacs", dimacs)  # The demo is a script beside it.
    demo = importlib.import_module("examples.shortest_paths")
    yield "street grid", demo.length_matrix(demo.street_grid(), torch.float32, device)
    if (roads := minnesota()) is not None:
        yield "Minnesota", roads.to(device)


def pruning(device: str) -> Iterator[Record]:
    first, *others = SIDES[device]
    yield from (of_kind(kind, first, device) for kind in KINDS)
    for side in others:
        yield from (of_kind(kind, side, device) for kind in [*KINDS][:KINDS_AT_EVERY_SIZE])
    yield from _other_algebras(first, device)
    for name, lengths in _road_networks(device):
        yield from road_steps(name, lengths)
