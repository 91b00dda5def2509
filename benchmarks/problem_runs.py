"""Problems that are contracted whole: each task with the plan cached, and from file to answer."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor

import torch_tropical as tt
from benchmarks import hardware
from benchmarks.bounds import read_anew
from benchmarks.contenders import OURS
from benchmarks.measure import Record
from benchmarks.networks import lattice, regular_graph
from benchmarks.sequence_case import check_all_agree
from benchmarks.tasks import CONTRACT, check, glass, signs
from benchmarks.timing import median_milliseconds

TASKS = "solve", "log_z", "count", "marginals"
CHIMERA = "chimera512_J124_001.txt"


def measure(
    name: str,
    file: Path,
    kind: str,
    tasks: Sequence[str],
    device: str,
    problem: tt.problems.Problem | None = None,
) -> Record:
    """The tasks run on the file's problem, or on that one. The first is `solve`."""
    settings = {"device": device, **CONTRACT}
    start = time.perf_counter()
    read = read_anew(file, kind, None)
    middle = time.perf_counter()
    value = read.solve(**settings)[0].item()
    times = {"read": (middle - start) * 1e3, "from the file": (time.perf_counter() - start) * 1e3}

    problem = problem or read
    calls = {task: partial(getattr(problem, task), **settings) for task in tasks}
    results = {task: call() for task, call in calls.items()}
    check("solve", results["solve"][0] == value)
    if "count" in results:
        best, count = results["count"]
        lowest_log_z = abs(value) + torch.tensor(float(count)).log()
        check("count", best == value and results["log_z"] >= lowest_log_z - 1e-3)
    if "marginals" in results:
        check("marginals", (torch.stack(results["marginals"]).sum(1) - 1).abs().max() < 1e-5)
    times |= median_milliseconds(calls, device)

    shapes = [[problem.sizes[label] for label in labels] for labels in problem.inputs]
    arguments = *chain(*zip(shapes, problem.inputs, strict=True)), []
    terms = tt.plan(*arguments, device=device, memory_limit=2**62).terms
    share = hardware.compute_limit(int(terms), device) / times["solve"]
    figures = " | ".join(f"{task} {ms:.4g}" for task, ms in times.items())
    print(f"{name}, {terms:.3g} terms: {figures} | solve at {share:.1%} of the limit", flush=True)
    return {"problem": name, "terms": terms, "milliseconds": times, "share of the limit": share}


def of_lattice(side: int, tasks: Sequence[str], folder: Path, device: str) -> Record:
    edges, file = lattice(side, side), folder / "lattice.txt"
    pairs = [*edges, *((vertex, vertex) for vertex in range(side**2))]
    weights = torch.cat([signs(n, device="cpu") for n in (len(edges), side**2)]).int().tolist()
    file.write_text("".join(f"{u} {v} {x}\n" for (u, v), x in zip(pairs, weights, strict=True)))
    problem = glass(side, side, device)
    return measure(f"lattice of side {side}", file, "ising", tasks, device, problem)


def of_independent_set(vertices: int, folder: Path, device: str) -> Record:
    edges, file = regular_graph(vertices), folder / "graph.col"
    rows = (f"e {u + 1} {v + 1}\n" for u, v in edges)
    file.write_text(f"p edge {vertices} {len(edges)}\n{''.join(rows)}")
    return measure(f"independent set, {vertices} vertices", file, "mis", TASKS, device)


def swept_log_z(unary: Tensor, pairwise: Tensor, side: int) -> Tensor:
    """Site by site in plain PyTorch, with a dimension for each column of the front."""
    _, batch, states = unary.shape
    bonds = dict(zip(lattice(side, side), pairwise.unbind(), strict=True))
    table = unary.new_zeros(batch, *[1] * side)
    for site, own in enumerate(unary.unbind()):
        dim, shape = 1 + site % side, [1] * (1 + side)
        if site >= side:
            terms = table.movedim(dim, -1).unsqueeze(-1) + bonds[site - side, site]
            table = terms.logsumexp(-2).movedim(-1, dim)
        shape[dim] = states
        table = table + own.view(batch, *shape[1:])
        if dim > 1:
            shape[dim - 1] = states
            table = table + bonds[site - 1, site].view(shape)
    return table.flatten(1).logsumexp(1)


def loss_on_marginals(side: int, states: int, batch: int, device: str) -> Record:
    """Of grid CRFs, with its gradients."""
    torch.manual_seed(0)
    edges = lattice(side, side)
    shapes = (side**2, batch, states), (len(edges), states, states)
    leaves = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    inputs = [*(["batch", site] for site in range(side**2)), *map(list, edges)]
    plan = tt.plan(*chain(*zip(chain(*leaves), inputs, strict=True)), ["batch"])

    def ours() -> tuple[Tensor, ...]:
        marginals = torch.stack(plan.marginals(*chain(*leaves))[: side**2])
        return torch.autograd.grad(marginals.square().sum(), leaves)

    def by_sweep(unary: Tensor, pairwise: Tensor) -> tuple[Tensor, ...]:
        total = swept_log_z(unary, pairwise, side).sum()
        marginals = torch.autograd.grad(total, unary, create_graph=True)[0]
        return torch.autograd.grad(marginals.square().sum(), (unary, pairwise))

    check_all_agree({OURS: ours, "sweep": lambda: by_sweep(*(x.double() for x in leaves))}, 1e-4)
    times = median_milliseconds({OURS: ours, "PyTorch sweep": partial(by_sweep, *leaves)}, device)
    name = f"a loss on the marginals of {batch} grid CRFs"
    print(f"{name}: {' | '.join(f'{x} {y:.4g}' for x, y in times.items())}", flush=True)
    return {"problem": name, "milliseconds": times}


def problem_runs(device: str) -> Iterator[Record]:
    with tempfile.TemporaryDirectory() as folder:
        glass(20, 20, device).solve(**CONTRACT)  # Loads the kernels.
        for side in 16, 24:
            yield of_lattice(side, TASKS, Path(folder), device)
        if device == "cuda":
            yield of_lattice(32, TASKS[:2], Path(folder), device)
        yield of_independent_set(200, Path(folder), device)
    file = Path(os.environ.get("TORCH_TROPICAL_TEST_DATA", ""), CHIMERA)
    if device == "cuda" and file.exists():
        yield measure(CHIMERA, file, "ising", TASKS[:1], device)
    yield loss_on_marginals(6, 3, 32, device)
