"""Public problem files with their answers, and scores that owe nothing to the product's readers."""

import math
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

DATA = Path(os.environ.get("TORCH_TROPICAL_TEST_DATA", ""))


class Instance(NamedTuple):
    file: str
    problem: str
    answer: float
    width: int
    evidence: str | None = None
    tolerance: float = 1e-9


INSTANCES = [
    Instance("pedigree1.uai", "uai", -107.930753892, 15, "pedigree1.evid"),
    Instance("water.uai", "uai", -7.958763150, 17),
    Instance("or_chain_10.fg.uai", "uai", -21.424563524, 11, "or_chain_10.fg.uai.evid"),
    Instance("DBN_13.uai", "uai", 151.524503072, 22),
    Instance("Segmentation_11.uai", "uai", -56.036788527, 13, "Segmentation_11.uai.evid"),
    Instance("es60fst02.gph", "mis", 88, 8),
    Instance("anna.col", "mis", 80, 12),
    Instance("homer.col", "mis", 341, 29),
    Instance("G11.txt", "maxcut", 564, 16),
    Instance("t2g10_5555", "maxcut", 6049461, 18),
    Instance("t2g15_5555", "maxcut", 15051133, 29),
    Instance("chimera128_001.txt", "ising", -210.933333, 16, tolerance=1e-4),
    Instance("chimera512_J124_001.txt", "ising", -2309, 32),
]


def score(path, problem, assignment, evidence=None):
    """The value of an assignment, which must be valid. The files must be tidy."""
    text = Path(path).read_text()
    if problem == "uai":
        return _log_product(text, assignment, Path(evidence).read_text() if evidence else "0")
    rows = [line.split() for line in text.splitlines() if line.strip() and line[0] not in "c#"]
    return {"mis": _set_weight, "maxcut": _cut_weight, "ising": _energy}[problem](rows, assignment)


def _log_product(text, states, evidence):
    pairs = [int(token) for token in evidence.split()]
    pairs = pairs[2 - len(pairs) % 2 :]
    assert [states[variable] for variable in pairs[::2]] == pairs[1::2]
    tokens = iter(text.split()[1:])

    def counted(kind):
        return [kind(next(tokens)) for _ in range(int(next(tokens)))]

    sizes = counted(int)
    assert all(0 <= state < size for state, size in zip(states, sizes, strict=True))
    scopes = [counted(int) for _ in range(int(next(tokens)))]
    entries = [
        np.reshape(counted(float), [sizes[v] for v in scope])[tuple(states[v] for v in scope)]
        for scope in scopes
    ]
    return math.fsum(map(math.log, entries)) if all(entries) else -math.inf


def _set_weight(rows, states):
    assert len(states) == int(rows[0][2])
    assert set(states) <= {0, 1}
    chosen = {str(vertex) for vertex, state in enumerate(states, start=1) if state}
    assert not [(u, v) for kind, u, v in rows[1:] if kind == "e" and u != v and {u, v} <= chosen]
    weights = {vertex: float(weight) for kind, vertex, weight in rows[1:] if kind == "n"}
    return sum(weights.get(vertex, 1) for vertex in chosen)


def _cut_weight(rows, sides):
    assert len(sides) == int(rows[0][0])
    assert set(sides) <= {0, 1}
    return sum(float(w) for i, j, w in rows[1:] if sides[int(i) - 1] != sides[int(j) - 1])


def _energy(rows, spins):
    assert set(spins) <= {-1, 1}
    spin = dict(zip(sorted({int(i) for row in rows for i in row[:2]}), spins, strict=True))
    return math.fsum(float(w) * spin[int(i)] * (1 if i == j else spin[int(j)]) for i, j, w in rows)
