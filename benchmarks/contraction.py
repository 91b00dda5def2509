"""Value and best assignment of tensor networks in float32, planning apart.

The baseline follows the same order of contraction with permuting copies and tt.matmul.
"""

import os
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

import torch_tropical as tt
from benchmarks import hardware, networks
from benchmarks.measure import Record
from benchmarks.memory import peak_bytes
from benchmarks.timing import median_milliseconds

WIDEST_BASELINE = 28


class Instance(NamedTuple):
    name: str
    operands: list[Tensor]
    inputs: list[list[int]]

    def plan(self, **options: Any) -> tt.Plan:
        return tt.plan(*chain(*zip(self.operands, self.inputs, strict=True)), [], **options)


def independent_set(vertices: int, device: str) -> Instance:
    edges = networks.regular_graph(vertices)
    vertex = torch.tensor([0.0, 1.0], device=device)
    edge = torch.tensor([[0.0, 0.0], [0.0, -torch.inf]], device=device)
    operands = [vertex] * vertices + [edge] * len(edges)
    inputs = [[v] for v in range(vertices)] + [list(pair) for pair in edges]
    return Instance(f"independent set, {vertices} vertices", operands, inputs)


def spin_glass(name: str, edges: networks.Edges, couplings: Tensor, device: str) -> Instance:
    """The value is minus the lowest energy."""
    bonds = couplings[:, None, None] * torch.tensor([[-1.0, 1.0], [1.0, -1.0]])
    return Instance(name, list(bonds.to(device)), [list(pair) for pair in edges])


def instances(device: str) -> Iterator[Instance]:
    yield independent_set(200 if device == "cuda" else 160, device)
    for side in (24, 32) if device == "cuda" else (20, 24):
        edges = networks.lattice(side, side)
        signs = torch.randint(2, (len(edges),), generator=torch.Generator().manual_seed(0)) * 2 - 1
        yield spin_glass(f"lattice, {side} x {side}", edges, signs, device)
    file = Path(os.environ.get("TORCH_TROPICAL_TEST_DATA", ""), "chimera512_J124_001.txt")
    if device == "cuda" and file.exists():
        rows = [list(map(int, line.split())) for line in file.read_text().splitlines()[1:]]
        couplings = torch.tensor([coupling for _, _, coupling in rows])
        yield spin_glass("Chimera, 512 spins", [(i, j) for i, j, _ in rows], couplings, device)


def step_by_step(instance: Instance, path: list[tuple[int, int]]) -> Tensor:
    tensors = list(zip(instance.operands, instance.inputs, strict=True))
    users = Counter(chain(*instance.inputs))

    def matrices(x: Tensor, labels: list[int], *groups: list[int]) -> Tensor:
        x = x.permute([labels.index(label) for label in chain(*groups)])
        return x.reshape([2 ** len(group) for group in groups])

    for first, second in path:
        (b, right), (a, left) = tensors.pop(second), tensors.pop(first)
        shared = [label for label in left if label in right]
        users.subtract(shared)
        batch, summed = ([x for x in shared if (users[x] > 1) == kept] for kept in (True, False))
        rows, columns = ([x for x in own if x not in shared] for own in (left, right))
        c = tt.matmul(
            matrices(a, left, batch, rows, summed), matrices(b, right, batch, summed, columns)
        )
        labels = batch + rows + columns
        tensors.append((c.view([2] * len(labels)), labels))
    return tensors[0][0].amax()


def compare(instance: Instance, device: str) -> Record:
    plan, solutions = instance.plan(), []
    measured = peak_bytes(lambda: solutions.append(plan.solve(instance.operands)), device)
    value, assignment = solutions[0]
    states = dict(zip(assignment, torch.stack(list(assignment.values())).tolist(), strict=True))
    pairs = zip(instance.operands, instance.inputs, strict=True)
    score = sum(x[tuple(states[label] for label in labels)].item() for x, labels in pairs)
    assert score == value, "the assignment does not have the value"

    # Each waits for its value, so the host's clock times it, the host's own work included.
    calls = {
        "solve": lambda: plan.solve(instance.operands).value.item(),
        "contract": lambda: plan.contract(instance.operands).item(),
    }
    if plan.width <= WIDEST_BASELINE and plan.slices == 1:
        path = plan.path
        calls["permute and matmul"] = lambda: step_by_step(instance, path).item()
        assert calls["permute and matmul"]() == value, "the baseline has another value"
    record = {
        "network": instance.name,
        "value": value.item(),
        "width": plan.width,
        "terms": plan.terms,
        "slices": plan.slices,
        "milliseconds": median_milliseconds(calls, "cpu"),
        "bytes": {"forecast": plan.peak_bytes(), "measured": measured},
    }
    terms = instance.plan(memory_limit=2**62).terms  # Without what slices and passes repeat.
    limit = hardware.compute_limit(int(terms), device)
    record["share of the limit"] = limit / record["milliseconds"]["contract"]
    times = " | ".join(f"{name} {ms:.4g}" for name, ms in record["milliseconds"].items())
    share = record["bytes"]["measured"] / record["bytes"]["forecast"]
    print(f"{instance.name}: {plan}, value {value:g}")
    print(f"  {times} | contract at {record['share of the limit']:.1%} of the limit", end="")
    print(f" | {share:.0%} of the forecast memory", flush=True)
    return record


def contraction(device: str) -> Iterator[Record]:
    return (compare(instance, device) for instance in instances(device))
