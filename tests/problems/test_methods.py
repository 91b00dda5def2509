"""The choice between contraction and the bound, their limits, and what a search reports."""

import json
import math
import pickle
import random
import threading
from fractions import Fraction

import networkx as nx
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import torch_tropical as tt
from tests.support.processes import run_python
from torch_tropical import problems
from torch_tropical.problems import _bound, _instance, _method, _search, _settings


def lattice(side):
    return list(nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side)).edges)


def couplings_of(edges, *batch):
    return torch.randn(*batch, len(edges), generator=torch.Generator().manual_seed(0))


def dense_glass(n=120):
    """It defeats both methods."""
    dice = random.Random(0)
    return {edge: dice.choice([-1, 1]) for edge in nx.complete_graph(n).edges}


def as_text(couplings):
    return "".join(f"{u + 1} {v + 1} {x}\n" for (u, v), x in couplings.items())


def energy_of(couplings, spins):
    return sum(x * spins[u] * spins[v] for (u, v), x in couplings.items())


@pytest.fixture
def taken(monkeypatch, set_threads):
    """The methods that have been started, in order."""
    methods, search, plan = [], _search.bounded_search, _instance.stacked_plan
    _method.history_of.cache_clear()
    set_threads(2)  # More would plan these before a search could pay.
    monkeypatch.setattr(_search, "bounded_search", lambda *x: methods.append("bound") or search(*x))
    monkeypatch.setattr(
        _instance, "stacked_plan", lambda *x: methods.append("contract") or plan(*x)
    )
    return methods


def test_a_small_problem_is_contracted_and_a_wide_one_is_not_even_planned(taken, device):
    problems.ising(lattice(4), couplings_of(lattice(4)).to(device)).solve()
    assert taken == ["contract"]
    edges = lattice(45)
    couplings = couplings_of(edges).to(device).requires_grad_()
    value, spins = problems.ising(
        edges, couplings, torch.full((45**2,), 0.5, device=device)
    ).solve()
    assert taken == ["contract", "bound"]
    assert value.device == spins.device == couplings.device
    value.backward()
    assert torch.equal(couplings.grad, spins[torch.tensor(edges)].prod(1).float())


def test_a_search_that_loses_is_not_tried_again(taken, monkeypatch):
    monkeypatch.setattr(_method, "_SHARE", 0)
    problem = problems.ising(dense_glass(24))
    expected = problem.solve()[0]
    assert taken[0] == "bound"
    assert taken[-1] == "contract"
    del taken[:]
    assert problem.solve()[0] == expected
    assert taken == ["contract"]


def test_a_loop_over_weights_comes_to_contract(taken):
    edges = lattice(14)
    for _ in range(60):
        problems.ising(edges, couplings_of(edges)).solve()
    assert (taken[0], taken[-1]) == ("bound", "contract")


@pytest.mark.parametrize(
    "call",
    [
        lambda build, x: build(x.expand(2, -1)).solve(),
        lambda build, x: torch.vmap(lambda x: build(x).solve()[0])(x[None]),
        lambda build, x: build(x).solve(max_terms=1e12),
        lambda build, x: build(x).solve(optimize="greedy"),
        lambda build, x: build(x).solve(method="contract"),
    ],
)
def test_what_always_contracts(call, taken):
    call(lambda x: problems.ising(lattice(14), x), couplings_of(lattice(14)))
    assert taken == ["contract"]


def test_a_mode_that_records_operators_contracts(taken):
    edges = lattice(14)
    with FlopCounterMode(display=False):
        problems.ising(edges, couplings_of(edges)).solve()
    assert taken == ["contract"]


def test_search_takes_batches_and_transforms(device):
    edges, couplings = lattice(5), couplings_of(lattice(5), 2, 3).to(device)
    expected = problems.ising(edges, couplings).solve()[0]
    found = problems.ising(edges, couplings).search()
    torch.testing.assert_close([found.value, found.bound], [expected, expected])
    assert found.assignment.shape == (2, 3, 25)
    assert found.proved == [[True] * 3] * 2
    gradients = (
        torch.func.grad(lambda x, f=f: f(problems.ising(edges, x))[0])(couplings[0, 0])
        for f in (problems.Problem.search, problems.Problem.solve)
    )
    assert torch.equal(*gradients)
    mapped = torch.vmap(lambda x: problems.ising(edges, x).search())(couplings[0])
    torch.testing.assert_close(mapped.value, expected[0])
    assert mapped.proved.tolist() == [True] * 3
    assert problems.ising(edges, couplings[:0]).search().value.shape == (0, 3)


@pytest.mark.parametrize("seconds", [0, 0.2])
def test_an_unfinished_search_gives_an_assignment_and_a_bound(seconds, device):
    couplings = dense_glass()
    found = problems.ising(couplings).search(seconds, device=device)
    assert found.proved is False
    assert -len(couplings) <= found.bound < found.value
    assert found.value == energy_of(couplings, found.assignment.tolist())


@pytest.mark.parametrize("method", ["auto", "bound"])
@pytest.mark.parametrize("task", ["solve", "count", "spectrum", "optima"])
def test_an_unproved_answer_is_an_error_that_has_the_best(method, task, monkeypatch):
    monkeypatch.setattr(_settings, "DEFAULT_SECONDS", 0.1)
    couplings = dense_glass()
    with pytest.raises(
        tt.TooCostlyError, match=r"no answer within 0.1 s.*Raise time_limit"
    ) as caught:
        getattr(problems.ising(couplings), task)(method=method)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (str(error), error.best.proved) == (str(caught.value), False)
    assert error.width > 100 if method == "auto" else math.isnan(error.width)
    assert (
        error.best.bound < error.best.value == energy_of(couplings, error.best.assignment.tolist())
    )


def test_a_time_limit_keeps_a_long_contraction_from_starting():
    with pytest.raises(tt.TooCostlyError, match=r"within 0\.3 s"):
        problems.ising(dense_glass(41)).solve(time_limit=0.3)


@pytest.mark.parametrize("limit", [2**19, 2**21])
def test_the_search_ends_at_the_memory_limit(limit):
    with pytest.raises(tt.TooCostlyError, match="Raise memory_limit") as caught:
        problems.ising(dense_glass(50)).solve(
            method="bound", memory_limit=limit, time_limit=math.inf
        )
    assert caught.value.best.bound < caught.value.best.value < 0


def test_a_thread_that_outlives_the_main_one_can_search():
    program = """
import threading, torch_tropical as tt
def work():
    threading.main_thread().join()
    print(tt.problems.maxcut([(0, 1)]).search().value.item())
threading.Thread(target=work).start()
"""
    assert run_python("-c", program).stdout == "1\n"


def test_an_infeasible_problem_is_proved_so():
    holes = range(4)
    clauses = [[4 * pigeon + hole + 1 for hole in holes] for pigeon in range(5)]
    pairs = nx.complete_graph(5).edges
    clauses += [[-4 * x - hole - 1, -4 * y - hole - 1] for x, y in pairs for hole in holes]
    found = problems.sat(clauses, torch.full((len(clauses),), math.inf)).search()
    assert (found.value, found.bound, found.proved) == (-math.inf, -math.inf, True)
    assert (found.assignment == -1).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda p: p.solve(method="beam"),
            ValueError,
            "accepted methods are auto, contract, bound",
        ),
        (lambda p: p.solve(method=None), TypeError, "method is None"),
        (lambda p: p.search(-1), ValueError, "time_limit is -1"),
        (lambda p: p.search(math.nan), ValueError, "time_limit is nan"),
        (lambda p: p.search("1"), TypeError, "number of seconds"),
        (lambda p: p.search(max_terms=1), ValueError, "max_terms is for contraction"),
        (lambda p: p.search(memory_limit=0), ValueError, "memory_limit is 0"),
        (lambda p: p.count(method="contract", time_limit=1), ValueError, "is for the bound"),
        (lambda p: p.solve(max_terms=9, time_limit=1), ValueError, "max_terms rules that out"),
        (lambda p: p.log_z(method="bound"), ValueError, "log_z sums over all"),
        (lambda p: p.sample(time_limit=1), ValueError, "cannot take time_limit"),
        (lambda p: p.solve(maximize=[0], method="bound"), ValueError, "marginal MAP sums"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(problems.maxcut([(0, 1)]))


def test_the_command_with_a_time_limit(solve):
    status, out, _ = solve("1 2 1\n2 2 0.5\n", "ising", "--time-limit", "9", "--json")
    assert json.loads(out) == {"value": -1.5, "assignment": [1, -1], "bound": -1.5, "proved": True}
    _, out, _ = solve("1 2 1\n", "ising", "--time-limit=9", "--method=bound", "--task=count")
    assert out == "value: -1\ncount: 2\nbound: -1\nproved: true\n"
    _, out, _ = solve("0 1 0.1\n1 2 0.7\n2 3 0.1\n", "maxcut", "--time-limit=9", "--json")
    assert sum(map(Fraction, [0.1, 0.7, 0.1])) <= json.loads(out)["bound"] < 0.9 + 1e-12
    couplings = dense_glass()
    status, out, _ = solve(as_text(couplings), "ising", "--time-limit", "0.2", "--json")
    found = json.loads(out)
    assert (status, found["proved"]) == (0, False)
    assert found["bound"] < found["value"] == energy_of(couplings, found["assignment"])
    status, out, err = solve(as_text(couplings), "ising", "--time-limit=0.1", "--task=count")
    assert (status, out) == (1, "")
    assert "the best value is" in err[-1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method=beam", "invalid choice"),
        ("--time-limit=0", "expected a number"),
        ("--time-limit=soon", "expected a number"),
        (
            "--time-limit=1 --method=contract",
            "--time-limit is for the bound, but --method contract",
        ),
        ("--time-limit=1 --max-terms=9", "--time-limit is for the bound, but --max-terms"),
        ("--time-limit=1 --task=logz", "--task logz sums over all"),
        ("--method=bound --task=sample", "cannot take --method bound"),
        ("--method=bound --max-terms=9", "--max-terms is for contraction"),
    ],
)
def test_flags_that_do_not_go_together(solve, capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        solve("1 2 1\n", "ising", *flags.split())
    assert message in capsys.readouterr().err


def test_the_bar_shows_progress_and_ctrl_c_prints_the_best_so_far(solve, monkeypatch):
    looks, wait = [], _bound.wait

    def interrupting(*arguments):
        looks.append(threading.active_count())
        if len(looks) == 5:
            raise KeyboardInterrupt  # A signal would be ignored in a background job.
        return wait(*arguments)

    monkeypatch.setattr(_bound, "wait", interrupting)
    monkeypatch.setattr(_bound, "SECONDS_BEFORE_PROGRESS", 0)
    couplings = dense_glass()
    status, out, err = solve(as_text(couplings), "ising", "--json")
    found = json.loads(out)
    assert (status, err[-1], found["proved"]) == (130, "torch-tropical: interrupted", False)
    assert found["bound"] < found["value"] == energy_of(couplings, found["assignment"])
    assert any("value -" in line and "bound -" in line for line in err)
    assert threading.active_count() < looks[-1]
