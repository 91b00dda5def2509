"""The order of contraction: valid, cheap, and the same every time."""

import itertools
import math
import random
import signal
import sys
from types import SimpleNamespace

import opt_einsum.testing
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from benchmarks.networks import lattice, regular_graph
from tests.integration.test_shortest_paths_example import DATA
from tests.support.contraction_costs import (
    graph_network,
    networks,
    random_path,
    steps_of,
    width_and_terms,
)
from torch_tropical import problems
from torch_tropical.network import _order
from torch_tropical.network._equation import Equation
from torch_tropical.network._network import Network, as_numbers
from torch_tropical.network._order import Effort, find_path, path_cost

OPS = torch.ops.torch_tropical


@given(networks(40), st.integers())
def test_paths_are_valid_and_cost_what_is_claimed(network, seed):
    for path in (
        find_path(network, seed, Effort()),
        random_path(len(network.inputs), random.Random(seed)),
    ):
        assert path_cost(network, path) == pytest.approx(width_and_terms(network, path), rel=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_costs_agree_with_opt_einsum(seed):
    equation, shapes = opt_einsum.testing.rand_equation(14, 3, n_out=2, seed=seed, global_dim=True)
    path, info = opt_einsum.contract_path(equation, *shapes, shapes=True, optimize="greedy")
    numbers = {letter: number for number, letter in enumerate(info.size_dict)}
    *inputs, output = (tuple(map(numbers.get, x)) for x in equation.replace("->", ",").split(","))
    network = Network(tuple(inputs), output, tuple(info.size_dict.values()))
    left, pairs = list(range(14)), []
    for positions in path:
        pairs.append(tuple(left.pop(position) for position in sorted(positions, reverse=True)))
        left.append(13 + len(pairs))
    letters = (set(step[2]) - set(",->") for step in info.contraction_list)
    terms = sum(math.prod(map(info.size_dict.get, step)) for step in letters)
    expected = math.log2(info.largest_intermediate), terms
    assert path_cost(network, tuple(pairs)) == pytest.approx(expected)


def every_path(left, number):
    if len(left) == 1:
        yield ()
    for pair in itertools.combinations(left, 2):
        rest = [tensor for tensor in left if tensor not in pair]
        yield from ((pair, *path) for path in every_path([*rest, number], number + 1))


@given(networks(5, sizes=(2, 3, 7, 20, 100)))
def test_a_small_network_gets_the_cheapest_of_all_paths(network):
    def price(terms, entries, inputs):
        (smaller, larger), k = inputs, terms // entries
        largest, added = max(entries, larger), terms // larger
        is_fused = k <= 16 and added <= 64 and smaller <= 16 * k * added
        alone = 0 if is_fused or largest <= 2**18 else 40 * largest
        return terms + entries * (10 if entries > 2**18 else 2) + alone

    def work(path):
        return sum(itertools.starmap(price, steps_of(network, path)))

    operands = len(network.inputs)
    least = min(map(work, every_path(range(operands), operands)))
    assert work(find_path(network, 0, Effort())) == pytest.approx(least, rel=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_a_long_chain_of_matrices_is_near_its_best_bracketing(seed):
    sizes = random.Random(seed).choices(range(2, 200), k=31)
    least = {(i, i + 1): 0 for i in range(30)}
    for span in range(2, 31):
        for i, k in zip(range(31), range(span, 31), strict=False):
            splits = range(i + 1, k)
            least[i, k] = min(
                least[i, j] + least[j, k] + sizes[i] * sizes[j] * sizes[k] for j in splits
            )
    network = Network(tuple(itertools.pairwise(range(31))), (0, 30), tuple(sizes))
    assert path_cost(network, find_path(network, 0, Effort())).terms <= 1.1 * least[0, 30]


def test_the_seed_decides_and_the_threads_do_not():
    network = graph_network(regular_graph(110))
    threads, paths = torch.get_num_threads(), []
    try:
        for count in 1, 2, 5:
            torch.set_num_threads(count)
            paths.append(find_path(network, 2**100, Effort()))
    finally:
        torch.set_num_threads(threads)
    assert paths[0] == paths[1] == paths[2] != find_path(network, 1, Effort())


@pytest.mark.parametrize(("rows", "columns"), [(6, 6), (12, 12), (16, 16), (10, 14)])
def test_a_lattice_is_as_wide_as_its_short_side_however_it_is_numbered(rows, columns):
    names = random.Random(0).sample(range(rows * columns), rows * columns)
    network = graph_network([(names[a], names[b]) for a, b in lattice(rows, columns)])
    assert path_cost(network, find_path(network, 0, Effort())).width <= rows


@pytest.mark.skipif(not DATA.exists(), reason="needs the public problem files")
@pytest.mark.parametrize(
    ("name", "kind", "width"),
    [
        ("water.uai", "uai", 17),
        ("DBN_13.uai", "uai", 22),
        ("Segmentation_11.uai", "uai", 13),
        ("es60fst02.gph", "mis", 8),
        ("anna.col", "mis", 12),
        ("G11.txt", "maxcut", 16),
        ("t2g10_5555", "maxcut", 18),
        ("chimera128_001.txt", "ising", 16),
    ],
)
def test_public_files_get_their_known_widths(name, kind, width):
    problem = problems.read(DATA / name, kind)
    network = Network(problem.inputs, (), problem.sizes)
    assert round(path_cost(network, find_path(network, 0, Effort())).width) <= width


@pytest.mark.parametrize(
    ("edges", "width"),
    [
        pytest.param(lambda: list(itertools.pairwise(range(50_000))), 1, id="chain"),
        pytest.param(lambda: [(0, leaf) for leaf in range(1, 50_000)], 1, id="star"),
        pytest.param(lambda: [(hub, x) for hub in range(3) for x in range(3, 9000)], 3, id="hubs"),
        pytest.param(lambda: lattice(4, 3000), 4, id="strip"),
    ],
)
def test_long_networks_stay_narrow(edges, width):
    network = graph_network(edges())
    assert width_and_terms(network, find_path(network, 0, Effort()))[0] <= width + 1


def queens(side):
    """Each square has a label, and on each of its four lines a table that links to the next."""
    squares = list(itertools.product(range(side), repeat=2))
    for (row, column), line in itertools.product(squares, [(0, 1), (1, 0), (1, 1), (1, -1)]):
        before, after = ((row + x * line[0], column + x * line[1]) for x in (-1, 1))
        links = [
            (start, line) for start, x in ((before, before), ((row, column), after)) if x in squares
        ]
        yield line, [(row, column), *links]


@pytest.mark.parametrize("by_lines", [False, True], ids=["square by square", "line by line"])
def test_queens_are_no_wider_than_a_sweep_row_by_row(by_lines):
    tables = sorted(queens(28), key=lambda table: table[0] if by_lines else 0)
    equation, names = Equation.of([labels for _, labels in tables], [])
    network = Network(equation.inputs, (), (2,) * len(names))
    assert path_cost(network, find_path(network, 0, Effort(time_limit=0))).width <= 86


@given(networks(40), st.sampled_from([None, 0]))
def test_no_path_is_worse_than_taking_the_operands_in_turn(network, time_limit):
    count = len(network.inputs)
    in_turn = tuple((0 if x == 1 else count + x - 2, x) for x in range(1, count))
    ours = _order.rated(network, find_path(network, 0, Effort(time_limit=time_limit)))
    plain = _order.rated(network, in_turn)
    assert ours.rank() <= plain.rank() + 1e-9 or ours.score <= plain.score + 1e-9


@pytest.fixture
def moves(monkeypatch):
    """Those of each call's longest thread. They alone drive the planner's clock."""
    made, anneal_paths = [], OPS._anneal_paths

    def counted(encoded, paths, seeds, moves, *settings):
        made.append(moves * math.ceil(len(paths) / torch.get_num_threads()))
        return anneal_paths(encoded, paths, seeds, min(moves, 1000), *settings)

    monkeypatch.setattr(OPS, "_anneal_paths", counted)
    clock = SimpleNamespace(monotonic=lambda: sum(made) * _order.SECONDS_PER_MOVE)
    monkeypatch.setattr(_order, "time", clock)
    return made


def test_a_quicker_device_gets_less_effort(moves):
    network, spent = graph_network(lattice(28, 28)), {}
    for device in "cpu", "cuda":
        moves.clear()
        find_path(network, 0, Effort(device))
        spent[device] = sum(moves)
    assert spent["cuda"] < spent["cpu"] / 2


@pytest.mark.parametrize("seconds", [0, 0.05, 0.2])
def test_a_time_limit_is_kept_and_used(moves, seconds):
    network = graph_network(lattice(28, 28))
    path = find_path(network, 0, Effort(time_limit=seconds, start=0))
    assert 0.7 * seconds <= sum(moves) * _order.SECONDS_PER_MOVE <= seconds
    assert width_and_terms(network, path)[0] <= 29


def test_plans_and_einsum_take_a_time_limit():
    x = torch.tensor([[0.0, 3.0], [1.0, 0.0]])
    arguments = *itertools.chain(*((x, edge) for edge in lattice(5, 5))), []
    expected = tt.einsum(*arguments)
    assert tt.einsum(*arguments, time_limit=0) == expected
    assert tt.plan(*arguments, time_limit=0.01, memory_limit=600).contract([x] * 40) == expected
    with pytest.raises(ValueError, match="time_limit is -1, but must be 0 or more"):
        tt.plan(*arguments, time_limit=-1)
    with pytest.raises(TypeError, match="time_limit"):
        tt.einsum(*arguments, time_limit="1")


def test_a_hopeless_network_gets_a_valid_path():
    network = graph_network(list(itertools.combinations(range(150), 2)))
    path = find_path(network, 0, Effort())
    assert path_cost(network, path) == pytest.approx(width_and_terms(network, path))


@pytest.mark.parametrize("size", [2, 2**62])
@pytest.mark.parametrize("operands", [1, 3, 5000])
def test_a_width_of_thousands_does_not_overflow(size, operands):
    labels = tuple(range(5000))
    network = Network(tuple(labels[i::operands] for i in range(operands)), labels, (size,) * 5000)
    cost = path_cost(network, find_path(network, 0, Effort()))
    assert cost == (5000 * math.log2(size), math.inf if operands > 1 else 0)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a timer signal")
def test_ctrl_c_ends_the_search():
    network = graph_network(lattice(32, 32))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        with pytest.raises(KeyboardInterrupt) as interrupt:
            find_path(network, 0, Effort())
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert any(entry.name == "find_path" for entry in interrupt.traceback)


def test_no_call_is_given_more_moves_than_a_moment_takes(monkeypatch):
    """Python sees Ctrl-C only between calls."""
    network = graph_network(lattice(10, 10))
    start, calls = _order.rated(network, find_path(network, 0, Effort())), []

    def anneal_paths(encoded, paths, seeds, moves, *settings):
        calls.append((len(paths), moves))
        return paths, torch.zeros(len(paths), 2)

    monkeypatch.setattr(OPS, "_anneal_paths", anneal_paths)
    _order.anneal(network, [start.steps] * 64, 10**7, 0.4, math.inf, random.Random(0), Effort())
    assert sum(chains * moves for chains, moves in calls) == pytest.approx(64 * 10**7)
    assert all(math.ceil(n / torch.get_num_threads()) * moves <= 2e6 for n, moves in calls)


TRIANGLE = Network(((0, 1), (1, 2), (2, 0)), (), (2, 3, 4)).encoded
STEPS = as_numbers([0, 1, 2, 3])
SEEDS = as_numbers([0])
CALLS = {
    "_path_cost": (TRIANGLE, STEPS),
    "_optimal_paths": (TRIANGLE,),
    "_plain_sweeps": (TRIANGLE,),
    "_first_paths": (TRIANGLE, SEEDS),
    "_anneal_paths": (TRIANGLE, STEPS[None], SEEDS, 100, 0.4, 0.0, math.inf),
    "_labels_to_slice": (TRIANGLE, STEPS, 1.0, True, True, 2),
}
BAD_NETWORKS = [[], [-1], [9, 2], [1, 0, 0, 1, 0], [1, 2, 0], [1, 2, 0, 1, 1], [1, 2, 1, 0, 0]]
BAD_PATHS = [[], [0, 1], [0, 0, 2, 3], [0, 3, 1, 2], [0, 1, 2, -1], [0, 1, 2, 2**32 + 3]]


@pytest.mark.parametrize(
    ("name", "position", "bad"),
    [
        *((name, 0, as_numbers(bad)) for name in CALLS for bad in BAD_NETWORKS),
        *((name, 0, bad) for name in CALLS for bad in (TRIANGLE.int(), TRIANGLE[::2])),
        *(("_path_cost", 1, as_numbers(bad)) for bad in BAD_PATHS),
        *(("_labels_to_slice", 1, as_numbers(bad)) for bad in BAD_PATHS),
        *(("_anneal_paths", 1, as_numbers(bad)[None]) for bad in BAD_PATHS),
        ("_first_paths", 1, SEEDS.float()),
        ("_anneal_paths", 1, STEPS),
        ("_anneal_paths", 2, STEPS),
        ("_anneal_paths", 3, -1),
        ("_anneal_paths", 3, 2**62),
        ("_anneal_paths", 4, math.inf),
        ("_anneal_paths", 5, math.nan),
        ("_anneal_paths", 6, math.nan),
        ("_labels_to_slice", 2, math.nan),
        ("_labels_to_slice", 5, 0),
    ],
)
def test_malformed_arguments_raise(name, position, bad):
    arguments = list(CALLS[name])
    getattr(OPS, name)(*arguments)
    arguments[position] = bad
    with pytest.raises((RuntimeError, ValueError), match=r"must|network|path|output"):
        getattr(OPS, name)(*arguments)
