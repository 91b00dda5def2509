import shutil

import pytest

from benchmarks import bounds, plot, problem_runs, solvers, tasks
from torch_tropical.problems._instance import Instance


@pytest.fixture
def model(tmp_path):
    (tmp_path / "image.uai").write_text(solvers.noisy_image(5))
    return tmp_path / "image.uai"


def test_a_file_is_checked_and_then_timed(model, monkeypatch):
    assert {"read", "plan", "solve"} <= set(
        solvers.compare(model, "uai", None, "cpu")["milliseconds"]
    )
    monkeypatch.setattr(Instance, "shown", lambda _, states: 1 - states)
    with pytest.raises(AssertionError, match="torch_tropical gave a wrong result"):
        solvers.compare(model, "uai", None, "cpu")


def test_the_tasks_are_checked_and_then_timed(monkeypatch):
    monkeypatch.setattr(tasks, "median_milliseconds", lambda calls, _: dict.fromkeys(calls, 1.0))
    records = tasks.ranked(4, "cpu"), tasks.disjoint(40, "cpu"), tasks.strip(2, 5, "cpu")
    assert [len(x["milliseconds"]) for x in (*records, tasks.batched(3, 5, "cpu"))] == [4, 2, 2, 2]
    monkeypatch.setattr(tasks.tt.problems.Problem, "count", lambda _: (40, 1))
    with pytest.raises(AssertionError, match="count gave a wrong result"):
        tasks.disjoint(40, "cpu")


def test_whole_contractions_are_checked_and_then_timed(tmp_path, monkeypatch):
    monkeypatch.setattr(problem_runs, "median_milliseconds", lambda x, _: dict.fromkeys(x, 1.0))
    monkeypatch.setattr(problem_runs.hardware, "compute_limit", lambda terms, _: 0.25)
    lattice = problem_runs.of_lattice(4, problem_runs.TASKS, tmp_path, "cpu")
    for record in lattice, problem_runs.of_independent_set(10, tmp_path, "cpu"):
        assert set(record["milliseconds"]) == {"read", "from the file", *problem_runs.TASKS}
        assert record["share of the limit"] == 0.25
    assert len(problem_runs.loss_on_marginals(3, 2, 2, "cpu")["milliseconds"]) == 2
    monkeypatch.setattr(tasks.tt.problems.Problem, "count", lambda _, **__: (0, 1))
    with pytest.raises(AssertionError, match="count gave a wrong result"):
        problem_runs.of_lattice(4, problem_runs.TASKS, tmp_path, "cpu")


@pytest.mark.skipif(not shutil.which("toulbar2"), reason="needs toulbar2")
def test_toulbar2_must_agree(model, monkeypatch):
    optimum, _ = solvers.toulbar2(model, None)
    assert optimum == pytest.approx(solvers.compare(model, "uai", None, "cpu")["value"])
    monkeypatch.setattr(solvers, "toulbar2", lambda *_: (optimum + 1, 0))
    with pytest.raises(AssertionError, match="toulbar2 gave a wrong result"):
        solvers.compare(model, "uai", None, "cpu")


@pytest.mark.parametrize("kind", ["uai", "ising", "mis"])
def test_the_peers_of_the_bound_are_given_the_same_problem(kind, model):
    cycle = "p edge 7 7\n" + "".join(f"e {v + 1} {(v + 1) % 7 + 1}\n" for v in range(7))
    if kind != "uai":
        model.write_text(cycle if kind == "mis" else bounds.glass(4))
    results = bounds.race(model, kind, None, "cpu", bounds.peers())
    assert len(results) == 2 + bool(shutil.which("toulbar2"))
    assert all(x["proved"] for x in results.values())


def test_a_peer_that_beats_a_proved_optimum_is_a_fault(model):
    with pytest.raises(AssertionError, match="oracle gave a wrong result"):
        bounds.race(model, "uai", None, "cpu", {"oracle": lambda *_: ([0] * 25, True, 0)})


def test_the_plot_of_sides(tmp_path, monkeypatch):
    monkeypatch.setattr(bounds, "SIDES", [3, 4])
    part = {"results": list(bounds.lattices("cpu"))}
    report = {"hardware": {"name": "a processor"}, "parts": {"bounds": part}}
    assert "HiGHS" in plot.draw_sides(report, tmp_path).read_text()
