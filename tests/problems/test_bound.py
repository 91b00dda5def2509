"""The bounded search beside contraction, on random models, with its regions forced to be tiny."""

import itertools
import math
import random
from fractions import Fraction

import networkx as nx
import pytest
import torch

from tests.support.code_paths import OPS, forcing
from torch_tropical import problems
from torch_tropical.problems import _bound, _precision
from torch_tropical.problems._search import Search
from torch_tropical.problems._settings import Settings
from torch_tropical.problems._task import Task

CONTRACT, BOUND = {"method": "contract", "optimize": "greedy"}, {"method": "bound"}
# How each kind draws a weight, its dtype, and whether it can be counted.
NUMBERS = {
    "ties": (lambda dice: dice.randint(-1, 1), torch.int64, True),
    "integers": (lambda dice: dice.randint(-40, 40), torch.int32, True),
    "huge": (lambda dice: dice.randint(-1, 1) * 2**48 + dice.randint(0, 2), torch.int64, True),
    "tenths": (lambda dice: dice.randint(-5, 5) / 10, torch.float64, True),
    "singles": (lambda dice: round(dice.gauss(0, 1), 2), torch.float32, True),
    "reals": (lambda dice: dice.gauss(0, 1), torch.float64, False),
    "scales": (lambda dice: dice.gauss(0, 1) * 10 ** dice.randint(-3, 3), torch.float64, False),
}


def random_edges(dice):
    if dice.random() < 0.5:
        graph = nx.gnm_random_graph(n := dice.randint(4, 16), dice.randint(n, 3 * n), dice)
    else:  # These have columns, for strips.
        shape = nx.path_graph(dice.randint(2, 5)), nx.path_graph(dice.randint(5, 7))
        graph = dice.choice([nx.cartesian_product, nx.strong_product])(*shape)
        graph.remove_nodes_from(dice.sample(list(graph), dice.randint(0, 3)))
    if dice.random() < 0.3:
        graph = nx.disjoint_union(graph, nx.gnm_random_graph(9, 16, dice))
    names = dict(zip(graph, dice.sample(range(len(graph)), len(graph)), strict=True))
    return len(graph), [(names[u], names[v]) for u, v in graph.edges]


def random_problem(dice, numbers):
    draw, dtype, _ = NUMBERS[numbers]
    (n, edges), kind = random_edges(dice), dice.choice(["tables", "tables", "ising", "set"])

    def weights(*shape):
        return torch.tensor([draw(dice) for _ in range(math.prod(shape))], dtype=dtype).view(shape)

    if kind == "ising":
        return problems.ising(edges, weights(len(edges)), weights(n) * dice.randint(0, 1))
    if kind == "set":
        return problems.independent_set(
            edges, weights(n).abs() if dice.random() < 0.7 else weights(n)
        )
    sizes = [dice.choice([1, 2, 2, 2, 3, 4, 5] if n < 17 else [2, 2, 3]) for _ in range(n)]
    triples = [dice.sample(range(n), 3) for _ in range(dice.choice([0, 0, 3]))]
    zero = -math.inf if dtype.is_floating_point else torch.iinfo(dtype).min
    tables, hardness = [], dice.choice([0, 0.05, 0.2])
    for scope in [*edges, *triples, *([v] for v in range(n))]:
        table = weights(*(sizes[v] for v in scope))
        if table.numel() > 2:
            table.view(-1)[[dice.random() < hardness for _ in range(table.numel())]] = zero
        tables.append((scope, table))
    return problems.factor_graph(tables)


def exact_score(problem, assignment):
    """To be maximized, without rounding. None if it is infeasible."""
    states = dict(zip(problem.variables, assignment.clamp(min=0).tolist(), strict=True))
    total = Fraction(0)
    for scope, table in problem.tables:
        entry = table[tuple(states[v] for v in scope)].item()
        if entry == (-math.inf if table.is_floating_point() else torch.iinfo(table.dtype).min):
            return None
        total += Fraction(entry)
    return total


def assert_same_values(ours, expected):
    tolerance = 4 * torch.finfo(ours.dtype).eps if ours.is_floating_point() else 0
    torch.testing.assert_close(ours.cpu(), expected, rtol=tolerance, atol=max(tolerance, 1e-10))


def assert_brackets(problem, found, optimum):
    """`optimum` is an exact score."""
    sign = problem._instance.model.sign
    own = (
        exact_score(problem, found.assignment)
        if found.value.abs() < 2**62 and (found.assignment != -1).any()
        else None
    )
    if optimum is None:
        assert (found.assignment == -1).all()
        return
    assert sign * Fraction(found.bound.item()) >= optimum
    if own is not None:
        assert sign * found.value.item() == pytest.approx(own, rel=1e-6, abs=1e-9)
    if found.proved:
        reached = exact_score(problem, found.assignment)
        assert reached >= optimum - (1e-9 if found.value.is_floating_point() else 0)
        assert found.bound.item() == pytest.approx(found.value.item(), rel=1e-6, abs=1e-9)


def search_of(problem, **settings):
    instance = problem._instance
    return Search(Task(instance, instance.split, instance.constant_reading(), Settings(**settings)))


def assert_agrees(seed, numbers, device, monkeypatch):
    dice = random.Random(seed)
    monkeypatch.setattr(_bound, "FORCED_ENTRIES", dice.choice([1, 4, 8, 32, 0]))
    monkeypatch.setattr(_precision, "ENTRIES_PER_PIECE", dice.choice([64, 2**16]))
    problem, bound = random_problem(dice, numbers), BOUND | {"device": device}
    k = dice.choice([2, 7, 30])
    values, assignments = problem.solve(k=k, **CONTRACT)
    ours, listed = problem.solve(k=k, **bound)
    assert_same_values(ours, values)
    extreme = math.inf if values.is_floating_point() else torch.iinfo(values.dtype).max
    feasible = int((values.double().abs() < extreme).sum())
    assert len(set(map(tuple, listed[:feasible].tolist()))) == feasible
    assert (listed[feasible:] == -1).all()

    optimum = exact_score(problem, assignments[0]) if feasible else None
    found = problem.search(device=device)
    assert found.proved
    assert_same_values(found.value, values[0])
    assert_brackets(problem, found, optimum)
    # Stopped after any amount of work, it still tells the truth.
    search = search_of(problem, device=device)
    allowance = _bound.Allowance(math.inf, 10 ** dice.uniform(-4.5, -2.5))
    assert_brackets(problem, search.result(search.run(_bound.Goal(), allowance)), optimum)
    # So it does with any amount of memory.
    limit = search._bytes_with(1) + int(2 ** dice.uniform(10, 18))
    search = search_of(problem, device=device, memory_limit=limit)
    allowance = _bound.Allowance(math.inf, 0.01)
    assert_brackets(problem, search.result(search.run(_bound.Goal(), allowance)), optimum)

    if NUMBERS[numbers][2]:
        (value, count), expected = problem.count(**bound), problem.count(**CONTRACT)
        assert (value.item(), count) == (expected.value.item(), expected.count)
        levels = dice.randint(1, 4)
        assert problem.spectrum(levels, **bound) == problem.spectrum(levels, **CONTRACT)
        if count <= 200:
            optima = (sorted(problem.optima(**own).tolist()) for own in (bound, CONTRACT))
            assert next(optima) == next(optima)


@pytest.mark.parametrize("numbers", NUMBERS)
def test_few_models_of_each_kind(numbers, device, monkeypatch):
    for seed in range(8):
        assert_agrees(seed, numbers, device, monkeypatch)


@pytest.mark.parametrize("numbers", NUMBERS)
def test_many_models(numbers, device, monkeypatch, full):
    for seed in range(8, 700 if full else 60):
        assert_agrees(f"{numbers} {seed}", numbers, device, monkeypatch)


def glass(side, seed=0, field=0.5):
    dice, edges = random.Random(seed), list(nx.grid_2d_graph(side, side).edges)
    couplings = {edge: dice.choice([-1, 1]) for edge in edges}
    return problems.ising(couplings, fields=dict.fromkeys(itertools.chain(*edges), field))


def test_every_instruction_set_and_number_of_threads(monkeypatch, set_threads):
    """Columns of 3 and 5 states leave vectors a remainder, and reach past their windows."""
    monkeypatch.setattr(_bound, "FORCED_ENTRIES", 2**13)
    dice, graph = random.Random(0), nx.grid_2d_graph(7, 14)
    sizes = {v: dice.choice([2, 2, 3, 5]) for v in graph}
    torch.manual_seed(0)
    tables = [(e, torch.randint(9, (sizes[e[0]], sizes[e[1]]))) for e in graph.edges]
    for problem in problems.factor_graph(tables), glass(18):
        expected, assignments = problem.count(method="contract"), []
        for isa, threads in itertools.product(OPS._cpu_isas(), [1, 3]):
            set_threads(threads)
            with forcing("cpu", {"isa": isa}):
                assert problem.count(**BOUND) == expected
                assignments.append(problem.solve(**BOUND)[1].tolist())
        assert all(x == assignments[0] for x in assignments)


@pytest.mark.parametrize("entries", [0, 4096])
def test_keys_of_several_words(entries, device, monkeypatch):
    """Couplings that a hidden assignment satisfies, so that it and its mirror image are best."""
    monkeypatch.setattr(_bound, "FORCED_ENTRIES", entries)
    dice, graph = random.Random(0), nx.grid_2d_graph(135, 135)
    hidden = {v: dice.choice([-1, 1]) for v in graph}
    couplings = {(u, v): -hidden[u] * hidden[v] * dice.randint(1, 3) for u, v in graph.edges}
    problem = problems.ising(couplings)
    spins = torch.tensor([hidden[v] for v in problem.variables])
    optima = problem.optima(device=device, **BOUND)
    assert sorted(optima.tolist()) == sorted([spins.tolist(), (-spins).tolist()])


def test_counts_of_any_size_and_many_components():
    cycles = [(10 * c + v, 10 * c + (v + 1) % 9) for c in range(300) for v in range(9)]
    problem = problems.maxcut(cycles)
    assert problem.count(**BOUND) == (8 * 300, 18**300 * 2**299)
    assert problem.spectrum(2, **BOUND).counts[1] == 300 * 168 * 18**299 * 2**299


def test_the_whole_spectrum_and_none_of_it():
    problem = glass(4)
    assert problem.spectrum(**BOUND) == problem.spectrum(**CONTRACT)
    assert problem.spectrum(0, **BOUND) == ([], [])
    assert problem.solve(k=0, **BOUND)[1].shape == (0, 16)
    with pytest.raises(ValueError, match="there are 8 optima"):
        problems.maxcut([(0, 1), (2, 3), (4, 5)]).optima(7, **BOUND)


@pytest.mark.parametrize("piece", [8, 2**16])
@pytest.mark.parametrize("penalty", [1e9, 1e20, 1e300])
def test_penalties_leave_small_weights_their_say(penalty, piece, monkeypatch):
    monkeypatch.setattr(_precision, "ENTRIES_PER_PIECE", piece)
    monkeypatch.setattr(_bound, "FORCED_ENTRIES", 4)
    dice, graph = random.Random(1), nx.grid_2d_graph(5, 6)
    weights = {v: dice.random() for v in graph}
    tables = [(edge, [[0, 0], [0, -penalty]]) for edge in graph.edges]
    problem = problems.factor_graph(tables + [([v], [0, x]) for v, x in weights.items()])
    expected = problems.independent_set(graph, weights).solve(**CONTRACT)[0].item()
    found = problem.search()
    assert found.value.item() == pytest.approx(expected, abs=1e-12)
    assert expected <= found.bound < expected + 1e-9


@pytest.mark.parametrize("scale", [1e-310, 1e-307, 1e303])
def test_weights_near_the_ends_of_float64(scale, monkeypatch):
    monkeypatch.setattr(_bound, "FORCED_ENTRIES", 16)
    dice = random.Random(0)
    problem = problems.ising({e: scale * dice.gauss(0, 1) for e in nx.grid_2d_graph(9, 9).edges})
    expected = problem.solve(k=5, method="contract")[0]
    torch.testing.assert_close(problem.solve(k=5, **BOUND)[0], expected, rtol=1e-9, atol=0)
    found = problem.search()
    assert found.proved
    assert expected[0] * (1 + 1e-9) <= found.bound <= expected[0]


def test_a_few_large_weights_leave_the_bound_tight():
    triangle = {(0, 1): 1e12, (1, 2): 1e12, (2, 0): 1e12, (2, 3): 0.3}
    found = problems.ising(triangle).search()
    assert -1e12 - 1 < found.bound <= found.value == -1e12 - 0.3
    dice = random.Random(0)
    couplings = {edge: dice.gauss(0, 1) for edge in nx.grid_2d_graph(30, 30).edges}
    couplings |= {((0, 0), "a"): 1.12e6 / 3, ("a", "b"): 1.31e6 / 3, ("b", (0, 0)): 1.72e6 / 3}
    search = search_of(problems.ising(couplings))
    assert search.result(search.run(_bound.Goal(), _bound.Allowance(math.inf, work=1))).proved


@pytest.mark.parametrize("pairs", [33, 63, 70])
def test_too_many_optima_to_list_are_refused(pairs):
    problem = problems.maxcut([(2 * v, 2 * v + 1) for v in range(pairs)])
    with pytest.raises((ValueError, RuntimeError), match=r"memory_limit|optima"):
        problem.optima(limit=2**80, **BOUND)


def test_an_unfinished_search_may_end_on_a_mask(read):
    text = "MARKOV 3 2 2 2 3 2 0 2 2 1 2 1 0 4 0 -1e30 0 0 4 -1e30 0 -1e30 0 2 0 -1"
    problem = read(text, "uai", logs=True)
    found = problem.search(0)
    assert found.value <= problem.search().value == -1 <= found.bound


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_the_bound_is_rounded_outward(dtype):
    weights = torch.tensor([1024, 2**-14], dtype=dtype)
    cut, energy = (
        problems.maxcut([(0, 1), (1, 2)], weights),
        problems.ising([(0, 1), (1, 2)], weights),
    )
    assert cut.search().value == 1024 < cut.search().bound
    assert energy.search().value == -1024 > energy.search().bound


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (1, torch.tensor([1, 2, 0, 1, 1])),
        (1, torch.tensor([1, 2**40, 0, 1, 0])),
        (2, torch.zeros(1, dtype=torch.float64)),
        (2, torch.zeros(3, dtype=torch.float64)),
        (2, torch.zeros(2)),
        (2, torch.tensor([0, math.nan], dtype=torch.float64)),
        (2, torch.tensor([0, math.inf], dtype=torch.float64)),
        (3, torch.zeros(3, dtype=torch.float64)),
        (5, 0),
    ],
)
def test_malformed_arguments_raise(place, value):
    entries, status = torch.tensor([0, 1.0], dtype=torch.float64), torch.zeros(4).double()
    network = torch.tensor([1, 2, 0, 1, 0])
    arguments = [entries, network, entries, status, False, 1, 0, False, 0, 9, 9, 1e6, 0, 0]
    assert OPS._search(*arguments)[0].tolist() == [[1]]
    arguments[place] = value
    with pytest.raises((RuntimeError, ValueError)):
        OPS._search(*arguments)
