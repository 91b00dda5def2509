"""Public problem files with their answers, and scores that owe nothing to the product's readers."""

import gzip
import lzma
import math
import os
import random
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

# Too wide to contract, or nearly so.
WIDE_INSTANCES = [
    Instance("glass40.txt", "ising", -2399, 40),
    Instance("glass60.txt", "ising", -5385, 60),
    Instance("glass100.txt", "ising", -15029, 100),
    Instance("gauss60.txt", "ising", -4694.05, 60, tolerance=0.01),
    Instance("Promedas_30.uai.xz", "uai", -24.037, 46, "Promedas_30.evid", 1e-3),
    Instance("Segmentation_11_wide.uai.xz", "uai", -312.760, 61, tolerance=1e-3),
    Instance("ImageAlignment_12.uai.gz", "uai", -1005.468, 136, tolerance=1e-3),
    Instance("Grids_26.uai", "uai", 3051.0128, 34, tolerance=1e-4),
    Instance("kings60.col", "mis", 850, 60),
]


def text_of(path):
    opener = {".gz": gzip.open, ".xz": lzma.open}.get(Path(path).suffix, open)
    with opener(path, "rt") as file:
        return file.read()


def rows_of(text):
    return [line.split() for line in text.splitlines() if line.strip() and line[0] not in "c#"]


def observed_in(evidence):
    pairs = [int(token) for token in (text_of(evidence) if evidence else "0").split()]
    pairs = pairs[2 - len(pairs) % 2 :]
    return dict(zip(pairs[::2], pairs[1::2], strict=True))


def uai_model(text):
    """The sizes, the scopes, and their tables."""
    tokens = iter(text.split()[1:])

    def counted(kind):
        return [kind(next(tokens)) for _ in range(int(next(tokens)))]

    sizes = counted(int)
    scopes = [counted(int) for _ in range(int(next(tokens)))]
    return sizes, scopes, [np.reshape(counted(float), [sizes[v] for v in x]) for x in scopes]


def uai_text(sizes, scopes, tables):
    lists = [[len(x), *x] for x in (*scopes, *(np.ravel(x).tolist() for x in tables))]
    rows = [["MARKOV"], [len(sizes)], sizes, [len(scopes)], *lists]
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def shuffled(instance, folder, seed=0):
    """Writes it with its variables and tables reordered. Returns the file and the evidence."""
    dice, text = random.Random(seed), text_of(DATA / instance.file)
    path, evidence = Path(folder, "shuffled"), instance.evidence and Path(folder, "evidence")
    if instance.problem == "uai":
        sizes, scopes, tables = uai_model(text)
        new = dice.sample(range(len(sizes)), len(sizes))
        order = dice.sample(range(len(scopes)), len(scopes))
        sizes = [size for _, size in sorted(zip(new, sizes, strict=True))]
        scopes = [[new[v] for v in scopes[at]] for at in order]
        path.write_text(uai_text(sizes, scopes, [tables[at] for at in order]))
        if evidence:
            seen = observed_in(DATA / instance.evidence)
            evidence.write_text(
                f"{len(seen)} " + " ".join(f"{new[v]} {x}" for v, x in seen.items())
            )
        return path, evidence
    rows = rows_of(text)
    header, ends = ([rows.pop(0)], slice(1, 3)) if instance.problem == "mis" else ([], slice(2))
    names = sorted({name for row in rows for name in row[ends]})
    new = dict(zip(names, dice.sample(names, len(names)), strict=True))
    for row in rows:
        row[ends] = dice.sample([new[name] for name in row[ends]], 2)
    path.write_text("".join(" ".join(row) + "\n" for row in header + dice.sample(rows, len(rows))))
    return path, None


def score(path, problem, assignment, evidence=None):
    """The value of an assignment, which must be valid. The files must be tidy."""
    if problem == "uai":
        return _log_product(text_of(path), assignment, observed_in(evidence))
    scorer = {"mis": _set_weight, "maxcut": _cut_weight, "ising": _energy}[problem]
    return scorer(rows_of(text_of(path)), assignment)


def _log_product(text, states, observed):
    assert {variable: states[variable] for variable in observed} == observed
    sizes, scopes, tables = uai_model(text)
    assert all(0 <= state < size for state, size in zip(states, sizes, strict=True))
    entries = [x[tuple(states[v] for v in own)] for own, x in zip(scopes, tables, strict=True)]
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
