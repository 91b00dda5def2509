"""A problem's further tasks beside its plain solve, and the k best beside dwave-samplers."""

import importlib.util
import time
from collections.abc import Iterator, Mapping
from functools import partial

import torch

import torch_tropical as tt
from benchmarks.measure import Record
from benchmarks.networks import lattice
from benchmarks.timing import Call, median_milliseconds

K = 100
CONTRACT = {"method": "contract"}


def signs(*shape: int, device: str) -> torch.Tensor:
    generator = torch.Generator().manual_seed(sum(shape))
    return (2.0 * torch.randint(2, shape, generator=generator) - 1).to(device)


def glass(rows: int, columns: int, device: str, *batch: int) -> tt.problems.Problem:
    edges = lattice(rows, columns)
    weights = (signs(*batch, n, device=device) for n in (len(edges), rows * columns))
    return tt.problems.ising(edges, *weights)


def check(name: str, is_right: object) -> None:
    if not is_right:
        raise AssertionError(f"{name} gave a wrong result")


def _record(name: str, times: Mapping[str, float]) -> Record:
    print(f"{name}: {' | '.join(f'{x} {y:.4g}' for x, y in times.items())}", flush=True)
    return {"problem": name, "milliseconds": dict(times)}


def _timed(name: str, calls: Mapping[str, Call], device: str) -> Record:
    calls = {name: partial(call, **CONTRACT) for name, call in calls.items()}
    for call in calls.values():  # Plans, and slices.
        call()
    return _record(name, median_milliseconds(calls, device))


def ranked(side: int, device: str) -> Record:
    problem = glass(side, side, device)
    energies, counts = problem.spectrum(3, **CONTRACT)
    listed = [x for x, n in zip(energies, counts, strict=True) for _ in range(min(n, K))][:K]
    check("solve(k=)", problem.solve(k=K, **CONTRACT)[0].tolist()[: len(listed)] == listed)
    calls = {
        "solve": problem.solve,
        f"{K} best": partial(problem.solve, k=K),
        "3 levels": partial(problem.spectrum, 3),
        f"{K} uniform optima": partial(problem.sample, K, torch.inf),
    }
    return _timed(f"lattice of side {side}", calls, device)


def batched(side: int, sets: int, device: str) -> Record:
    many, edges = glass(side, side, device, sets), lattice(side, side)
    last = (signs(sets, n, device=device)[-1] for n in (len(edges), side**2))
    one = tt.problems.ising(edges, *last)
    check("a batch", many.solve()[0][-1] == one.solve()[0])
    return _timed(f"lattice of side {side}", {"one": one.solve, f"{sets} sets": many.solve}, device)


def disjoint(edges: int, device: str) -> Record:
    problem = tt.problems.maxcut(torch.arange(2 * edges, device=device).view(edges, 2))
    check("count", problem.count() == (edges, 2**edges))
    calls = {"solve": problem.solve, "count": problem.count}
    return _timed(f"{edges} disjoint edges", calls, device)


def strip(rows: int, columns: int, device: str) -> Record:
    problem = glass(rows, columns, device)
    calls = {
        f"marginals in {n} MiB": partial(problem.marginals, memory_limit=n << 20) for n in (8, 1)
    }
    check("marginals", torch.allclose(*(torch.stack(call()) for call in calls.values()), atol=1e-6))
    return _timed(f"strip of {rows} x {columns}", calls, device)


def beside_dwave(side: int, device: str) -> Record:
    """Once each, from the model to its states, since plans are cached."""
    import dimod
    from dwave.samplers import TreeDecompositionSolver

    edges = [(side**2 - 1 - u, side**2 - 1 - v) for u, v in lattice(side, side)]  # Not yet planned.
    couplings = dict(zip(edges, signs(len(edges), device="cpu").tolist(), strict=True))
    fields = dict(enumerate(signs(side**2, device="cpu").tolist()))
    model, times, energies = dimod.BQM.from_ising(fields, couplings), {}, []
    for name, sample in (
        ("torch_tropical", partial(tt.problems.DimodSampler().sample, device=device)),
        ("dwave-samplers", TreeDecompositionSolver().sample),
    ):
        start = time.perf_counter()
        energies.append(sorted(sample(model, num_reads=K).record.energy))
        times[name] = (time.perf_counter() - start) * 1e3
    check("DimodSampler", energies[0] == energies[1])
    return _record(f"{K} best of a lattice of side {side}, with planning", times)


def tasks(device: str) -> Iterator[Record]:
    yield ranked(24 if device == "cuda" else 18, device)
    yield batched(16 if device == "cuda" else 10, 1000, device)
    yield disjoint(10_000, device)
    yield strip(10, 400, device)
    if importlib.util.find_spec("dwave"):
        yield beside_dwave(16, device)
