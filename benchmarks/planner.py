"""The order of contraction, beside cotengra's, omeco's and opt_einsum's."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path as File
from typing import Any

import opt_einsum

from benchmarks.contenders import OURS
from benchmarks.measure import Record
from benchmarks.networks import lattice, regular_graph
from tests.support.contraction_costs import graph_network, width_and_terms
from torch_tropical import problems
from torch_tropical.network._network import Network, Path
from torch_tropical.network._order import Effort, find_path

FILES = {
    "water.uai": "uai",
    "pedigree1.uai": "uai",
    "t2g10_5555": "maxcut",
    "chimera128_001.txt": "ising",
    "chimera512_J124_001.txt": "ising",
}
# cotengra gets ten times our time, or this if it is more. It ends sooner after its 128 trials.
LEAST_COTENGRA_SECONDS = 30

Search = Callable[[list[frozenset[str]], frozenset[str], dict[str, int]], list[tuple[int, ...]]]


def _networks() -> Iterator[tuple[str, Network]]:
    yield "3-regular graph, 200 vertices", graph_network(regular_graph(200))
    for side in 24, 32:
        yield f"lattice, {side} x {side}", graph_network(lattice(side, side))
    folder = os.environ.get("TORCH_TROPICAL_TEST_DATA")
    for name, kind in FILES.items():
        if folder and (file := File(folder, name)).exists():
            evidence = file.with_suffix(".evid")
            problem = problems.read(file, kind, evidence=evidence if evidence.exists() else None)
            yield name, Network(problem.inputs, (), problem.sizes)


def _folded(network: Network) -> Network:
    """Without tensors whose labels another has too. They cost little, but mislead the peers."""
    kept: list[set[int]] = []
    sets = ({label for label in labels if network.sizes[label] > 1} for labels in network.inputs)
    for labels in sorted(sets, key=len, reverse=True):
        if not any(labels <= other for other in kept):
            kept.append(labels)
    return Network(tuple(tuple(sorted(labels)) for labels in kept), (), network.sizes)


def _by_peer(search: Search, network: Network) -> Path:
    """Peers name labels by letters, and tensors by their position among those that are left."""
    letter = opt_einsum.get_symbol
    sizes = {letter(label): size for label, size in enumerate(network.sizes)}
    inputs = [frozenset(map(letter, labels)) for labels in network.inputs]
    left, path = list(range(len(inputs))), []
    for positions in search(inputs, frozenset(), sizes):
        tensor, *others = (left.pop(position) for position in sorted(positions, reverse=True))
        for other in others:
            path.append((tensor, other))
            tensor = len(inputs) + len(path) - 1
        left.append(tensor)
    return tuple(path)


def _by_omeco(inputs: list[frozenset[str]], _: frozenset[str], sizes: dict[str, int]) -> Any:
    import omeco

    numbers = {letter: number for number, letter in enumerate(sizes)}
    labels = [sorted(map(numbers.__getitem__, letters)) for letters in inputs]
    tree = omeco.optimize_code(labels, [], dict(enumerate(sizes.values())), omeco.TreeSA())
    steps: list[list[int]] = []

    def number_of(node: dict[str, Any]) -> int:
        if "tensor_index" in node:
            return int(node["tensor_index"])
        steps.append(list(map(number_of, node["args"])))
        return len(inputs) + len(steps) - 1

    sys.setrecursionlimit(max(sys.getrecursionlimit(), 4 * len(inputs)))
    number_of(tree.to_dict())
    return opt_einsum.paths.ssa_to_linear(steps)


def _peers(our_seconds: float) -> Iterator[tuple[str, Search]]:
    yield "opt_einsum greedy", opt_einsum.paths.greedy
    yield "opt_einsum random-greedy", opt_einsum.RandomGreedy(max_time=3)
    if find_spec("omeco"):
        yield "omeco TreeSA", _by_omeco
    if find_spec("cotengra"):
        import cotengra

        seconds = max(10 * our_seconds, LEAST_COTENGRA_SECONDS)
        yield (
            "cotengra",
            cotengra.HyperOptimizer(
                minimize="flops", reconf_opts={}, max_time=seconds, parallel=False
            ),
        )


def _figures(network: Network, search: Search | None, device: str) -> dict[str, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    path = _by_peer(search, network) if search else find_path(network, 0, Effort(device))
    times = {"seconds": time.perf_counter() - wall, "CPU seconds": time.process_time() - cpu}
    width, terms = width_and_terms(network, path)
    figures = {"width": width, "log2 terms": math.log2(terms), **times}
    return {name: round(figure, 2) for name, figure in figures.items()}


def planner(device: str) -> Iterator[Record]:
    """Planning runs on the CPU, with the effort that suits the device."""
    for name, whole in _networks():
        network = _folded(whole)
        print(f"{name}, {len(network.inputs)} operands")
        planners = {OURS: _figures(network, None, device)}
        for peer, search in _peers(planners[OURS]["CPU seconds"]):
            planners[peer] = _figures(network, search, device)
        for contender, figures in planners.items():
            line = " | ".join(f"{key} {figure}" for key, figure in figures.items())
            print(f"  {contender:26}{line}", flush=True)
        yield {"network": name, "operands": len(network.inputs), "planners": planners}
