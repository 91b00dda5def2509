"""The bounded search keeps to its memory and its time, however large the model is."""

import contextlib
import ctypes
import json
import re
from pathlib import Path

import pytest
import torch

import torch_tropical as tt
from tests.support.processes import run_python
from torch_tropical import problems
from torch_tropical.problems import _bound, _search

LIBC = ctypes.CDLL(None)
CLEAR_REFS = Path("/proc/self/clear_refs")
LIMIT = 2**25


def signs(count):
    return 2 * torch.randint(2, (count,), generator=torch.Generator().manual_seed(0)) - 1


def lattice_edges(side):
    spins = torch.arange(side**2).view(side, side)
    return torch.cat([x.unfold(0, 2, 1).reshape(-1, 2) for x in (spins, spins.T)])


def glass(edges):
    return problems.ising(edges, signs(len(edges)))


def large_tables(states):
    dice, scopes = torch.Generator().manual_seed(0), torch.combinations(torch.arange(5))
    return problems.factor_graph(
        [(x, torch.randn(states, states, generator=dice, dtype=torch.float64)) for x in scopes]
    )


def cycles(count, length=9):
    spins = torch.arange(count * length).view(count, length)
    return problems.maxcut(torch.stack([spins, spins.roll(1, 1)], 2).view(-1, 2))


def kibibytes(field):
    return int(re.search(field + r":\s*(\d+)", Path("/proc/self/status").read_text())[1])


def print_peaks():
    """For each case, how far the resident memory grows, as a share of the limit."""
    cases = {
        "lattice": (glass(lattice_edges(110)), "solve", {}),
        "dense": (glass(torch.combinations(torch.arange(190))), "solve", {}),
        "tables": (large_tables(170), "solve", {"time_limit": 0.3}),
        "components": (cycles(3000), "count", {}),
        "k best": (cycles(20), "solve", {"k": 3000}),
        "optima": (cycles(3, 13), "optima", {"limit": 10**5}),
    }
    peaks = {}
    for name, (problem, task, keywords) in cases.items():
        getattr(glass(lattice_edges(7)), task)(method="bound")  # It pages in the code.
        LIBC.malloc_trim(0)
        CLEAR_REFS.write_text("5")
        before = kibibytes("VmRSS")
        with contextlib.suppress(tt.TooCostlyError):
            getattr(problem, task)(method="bound", memory_limit=LIMIT, **keywords)
        peaks[name] = (kibibytes("VmHWM") - before) * 1024 / LIMIT
    print(json.dumps(peaks))


@pytest.mark.skipif(
    not CLEAR_REFS.exists() or not hasattr(LIBC, "malloc_trim") or hasattr(LIBC, "__asan_init"),
    reason="needs glibc's allocator, and a peak that can be reset",
)
def test_the_process_grows_by_no_more_than_the_limit():
    result = run_python("-m", __name__, OMP_NUM_THREADS="2")
    assert result.returncode == 0, result.stderr
    peaks = json.loads(result.stdout)
    assert all(0.2 < x <= 1 for x in peaks.values()), peaks


@pytest.mark.parametrize("task", ["search", "solve", "count", "spectrum", "optima"])
def test_a_model_that_cannot_fit_is_refused_before_it_is_copied(task, monkeypatch):
    monkeypatch.setattr(_search.Task, "wide_stacks", None)
    monkeypatch.setattr(_search.Task, "_in_units", None)
    problem = glass(torch.combinations(torch.arange(120)))
    with pytest.raises(ValueError, match=r"memory_limit is 1.00 MiB, but .* model would take"):
        getattr(problem, task)(memory_limit=2**20)


def test_auto_contracts_what_the_bound_has_no_room_for():
    problem = problems.coloring(lattice_edges(2).repeat(400, 1), 60)
    with pytest.raises(ValueError, match="copies of the model"):
        problem.solve(method="bound", memory_limit=2**26)
    assert problem.solve(memory_limit=2**26)[0] == 1600


def test_without_time_a_search_does_nothing_but_read_the_tables(monkeypatch):
    findings, search = [], _bound.bounded_search
    monkeypatch.setattr(
        _search, "bounded_search", lambda *x: findings.extend(search(*x)) or findings
    )
    problem = glass(edges := lattice_edges(30))
    found = problem.search(0)
    assert [(x.outcome, x.work) for x in findings] == [(_bound.Outcome.STOPPED, 0)]
    assert "inputs" not in vars(problem._instance.split)  # A tuple for each table takes too long.
    assert found.value == (signs(len(edges)) * found.assignment[edges].prod(1)).sum()
    assert -len(edges) == found.bound < found.value < -len(edges) / 3


def test_both_encodings_of_a_network_agree():
    scopes = [0, 1], [2], [1, 3, 3], [], [4, 0]
    tables = [(x, torch.zeros([2 + v for v in x])) for x in scopes]
    instance = problems.factor_graph(tables).condition({0: 1})._instance
    for layout in instance.split, instance.whole:
        assert layout.encoded().tolist() == layout.network.encoded.tolist()
    assert instance.split.network.sizes == (1, 3, 1, 5, 1)


if __name__ == "__main__":
    print_peaks()
