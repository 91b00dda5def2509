"""What a tiny call costs the host."""

import statistics
import time
from collections.abc import Iterator
from dataclasses import asdict

import torch

import torch_tropical as tt
from benchmarks.case import Case
from benchmarks.check import Sample
from benchmarks.measure import REFERENCE, Record

ROUNDS, CALLS_PER_ROUND = 15, 200


def overhead(device: str) -> Iterator[Record]:
    case = Case((1, 4, 4, 4))
    a, b = (x[0] for x in case.operands(device))
    c, out, leaf = torch.full_like(a, -torch.inf), torch.empty_like(a), a.clone().requires_grad_()
    calls = {
        "matmul": lambda: tt.matmul(a, b),
        "matmul_with_indices": lambda: tt.matmul_with_indices(a, b).values,
        "addmm": lambda: tt.addmm(c, a, b),
        "matmul, out=": lambda: tt.matmul(a, b, out=out),
        "torch.ops matmul": lambda: torch.ops.torch_tropical.matmul(a, b),
        "matmul, recording a graph": lambda: tt.matmul(leaf, b),
        "matmul_with_indices, recording a graph": lambda: tt.matmul_with_indices(leaf, b).values,
        "torch.ops matmul, recording a graph": lambda: torch.ops.torch_tropical.matmul(leaf, b),
    }
    sample = Sample(a[None], b[None], case.semiring)
    for name, call in calls.items():
        sample.check(name, (call()[None],))
    calls[REFERENCE] = lambda: torch.mm(a, b)
    calls[f"{REFERENCE}, recording a graph"] = lambda: torch.mm(leaf, b)

    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            torch.get_device_module(device).synchronize()
            start = time.perf_counter()
            for _ in range(CALLS_PER_ROUND):
                call()
            samples[name].append((time.perf_counter() - start) * 1e3 / CALLS_PER_ROUND)
    times = {name: statistics.median(turns) for name, turns in samples.items()}
    yield {"case": asdict(case), "milliseconds": {"host": times}}
