import itertools
import math

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.networks import ruled
from torch_tropical._semiring.semiring import find_path_semiring
from torch_tropical.network._exactness import working_dtype
from torch_tropical.problems import independent_set, ising, maxcut

DTYPES = st.sampled_from([torch.int16, torch.int64, torch.float32, torch.float64])
PATH = [(0, 1), (1, 2)]


@st.composite
def graphs(draw, loops):
    """With parallel edges, isolated vertices and many ties."""
    n = draw(st.integers(2, 7))
    vertex, weight = st.integers(0, n - 1), st.integers(-4, 4)
    edge = st.tuples(vertex, vertex).filter(lambda pair: loops or pair[0] != pair[1])
    edges = draw(st.lists(edge, max_size=12))
    weights = [draw(st.lists(weight, min_size=k, max_size=k)) for k in (len(edges), n)]
    return torch.tensor(edges, dtype=torch.int64).view(-1, 2), *weights


def assert_is_optimal(problem, objective, best, states, weights):
    """`objective` scores each row of assignments. The gradient must be that of the one returned."""
    value, assignment = problem.solve()
    assert (value.shape, value.dtype, value.device) == ((), weights[0].dtype, weights[0].device)
    assert (assignment.dtype, assignment.device) == (torch.int64, value.device)
    assert set(assignment.tolist()) <= set(states)
    every = torch.tensor(list(itertools.product(states, repeat=len(problem.variables))))
    scored = objective(assignment[None])[0]
    assert value.item() == scored.item() == best(objective(every.to(assignment)).tolist())
    if value.is_floating_point():
        ours = torch.autograd.grad(value, weights)
        torch.testing.assert_close(ours, torch.autograd.grad(scored, weights), rtol=0, atol=0)


def leaves(lists, dtype, device):
    needs_grad = dtype.is_floating_point
    return [torch.tensor(x, dtype=dtype, device=device, requires_grad=needs_grad) for x in lists]


@given(graphs(loops=False), DTYPES)
def test_ising_matches_brute_force(device, graph, dtype):
    (u, v), (j, h) = graph[0].T, leaves(graph[1:], dtype, device)

    def energy(s):
        return (s[:, u] * s[:, v] * j).sum(1) + (s * h).sum(1)

    assert_is_optimal(ising(graph[0], j, h), energy, min, (-1, 1), [j, h])


@given(graphs(loops=True), DTYPES)
def test_maxcut_matches_brute_force(device, graph, dtype):
    (u, v), [w] = graph[0].T, leaves(graph[1:2], dtype, device)
    problem = maxcut(graph[0].tolist(), w)
    assert_is_optimal(problem, lambda x: ((x[:, u] != x[:, v]) * w).sum(1), max, (0, 1), [w])


@given(graphs(loops=False), DTYPES)
def test_independent_set_matches_brute_force(device, graph, dtype):
    (u, v), [w] = graph[0].T, leaves(graph[2:], dtype, device)

    def weight(x):
        return (x * w).sum(1) - 100 * (x[:, u] * x[:, v]).sum(1)

    assert_is_optimal(independent_set(graph[0].numpy(), w), weight, max, (0, 1), [w])


def test_slicing_keeps_the_value_and_the_gradient(device):
    torch.manual_seed(0)
    edges = torch.combinations(torch.arange(16))
    couplings = torch.randn(len(edges), dtype=torch.float64, requires_grad=True)
    problem = ising(edges, couplings, torch.randn(16, dtype=torch.float64))
    with ruled("automatic", most_hoisted_bytes=0):  # That memory only adds speed.
        limit = problem.plan(device=device).peak_bytes() // 2
    assert problem.plan(device=device, memory_limit=limit).slices > 1
    value, spins = problem.solve(device=device, memory_limit=limit, seed=1)
    assert value.device.type == spins.device.type == device
    whole = problem.solve()
    torch.testing.assert_close((value.cpu(), spins.cpu()), whole)
    assert torch.autograd.grad(value, couplings)[0].tolist() == spins[edges].prod(1).tolist()


def test_a_problem_follows_its_weights_and_keeps_its_plan():
    weights = torch.tensor([1.0, 3, 1], requires_grad=True)
    problem = independent_set(PATH, weights)
    for expected in ([0, 1, 0], [1, 0, 1]):
        weights.grad = None
        problem.solve()[0].backward()
        assert weights.grad.tolist() == expected
        with torch.no_grad():
            weights -= 2 * weights.grad
    assert problem.plan() is problem.plan()
    assert problem.plan()._contraction is independent_set(PATH, torch.zeros(3)).plan()._contraction
    assert (problem.inputs, problem.sizes) == (((0, 1), (1, 2), (0,), (1,), (2,)), (2, 2, 2))


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph])
def test_a_networkx_graph_brings_its_names_and_weights(kind):
    graph = kind()
    graph.add_nodes_from([("b", {"weight": 5}), (1, 2), "a", ("alone", {"weight": -2})])
    graph.add_edges_from([("a", "b", {"weight": 2.5}), ("b", (1, 2))])
    assert independent_set(graph).variables == ("b", (1, 2), "a", "alone")
    assert [x.tolist() for x in independent_set(graph).solve()] == [5, [1, 0, 0, 0]]
    assert [x.tolist() for x in ising(graph).solve()] == [-10.5, [-1, 1, 1, 1]]
    assert maxcut(graph).solve()[0] == 3.5
    assert maxcut(graph, [-1, -1]).solve()[0] == 0


def test_numbered_nodes_come_in_ascending_order():
    problem = independent_set(nx.Graph([(30, 10), (10, 20)]), [5, 1, 1])
    assert problem.variables == (10, 20, 30)
    assert problem.solve()[1].tolist() == [1, 0, 0]


def test_attributes_that_are_tensors_get_gradients():
    weight = torch.tensor(2.0, requires_grad=True)
    value, _ = maxcut(nx.Graph([(0, 1, {"weight": weight}), (1, 2)])).solve()
    assert (value, *torch.autograd.grad(value, weight)) == (3, 1)


@pytest.mark.parametrize(
    ("couplings", "fields", "dtype", "energy"),
    [
        (None, None, torch.int64, -2),
        ([2**40 + 1, 2], None, torch.int64, -(2**40) - 3),
        ([2**30, 2**30], None, torch.int64, -(2**31)),
        ([2**30, 2**30 - 2], None, torch.int64, 2 - 2**31),
        (np.array([0.25, 1])[::-1], None, torch.float64, -1.25),
        (torch.ones(2), [0.5, 0, 0], torch.float32, -2.5),
        (torch.tensor([1, 1]), [0.5, 0, 0], torch.float64, -2.5),
        (torch.tensor([1, 1]), torch.ones(3), torch.float32, -3),
        (torch.tensor([-128, 0], dtype=torch.int8), None, torch.int8, -128),
        (torch.tensor([256, 1], dtype=torch.bfloat16), [0, 0, 1], torch.bfloat16, -258),
    ],
)
def test_the_value_is_exact_in_the_dtype_of_the_weights(couplings, fields, dtype, energy):
    value, _ = ising(PATH, couplings, fields).solve()
    assert (value.dtype, value.item()) == (dtype, energy)


@pytest.mark.parametrize(("weight", "dtype"), [(2**31 - 3, torch.int32), (2**31 - 2, torch.int64)])
def test_whole_weights_run_in_four_bytes_where_they_fit(weight, dtype):
    assert independent_set(PATH, [weight, 0, 1]).plan()._record.dtype == dtype
    tables = [torch.tensor([0, x], dtype=dtype) for x in (weight, 0, 1)]
    assert working_dtype(tables, find_path_semiring("max_plus"), 2**30).itemsize == dtype.itemsize


def test_a_given_path_is_followed():
    problem = maxcut([*PATH, (2, 3)])
    for path in [(0, 1), (0, 1)], [(0, 2), (0, 1)]:
        assert problem.plan(optimize=path).path == path
        assert problem.solve(optimize=path)[0] == 3


def test_self_loops_are_dropped_from_an_independent_set():
    with pytest.warns(UserWarning, match="self-loop of vertex 0 and those of 1 more"):
        problem = independent_set([(0, 0), (2, 2), *PATH])
    assert problem.solve()[1].tolist() == [1, 0, 1]


@pytest.mark.parametrize("build", [ising, maxcut, independent_set])
@pytest.mark.parametrize("edges", [[], torch.empty(0), nx.Graph()])
def test_no_vertices(build, edges):
    assert [x.tolist() for x in build(edges).solve()] == [0, []]


def test_isolated_vertices_stay_out_of_the_network():
    problem = independent_set([(0, 199_999)])
    assert len(problem.inputs) == 3
    value, members = problem.solve()
    assert value == members.sum() == 199_999


def test_a_costly_problem_is_planned_but_not_solved():
    problem = maxcut(nx.complete_graph(10))
    assert problem.plan(max_terms=100).terms > 100
    with pytest.raises(tt.TooCostlyError):
        problem.solve(max_terms=100)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((3,), TypeError, "edges must be a NetworkX graph, or pairs"),
        (([(0, 1.5, 2)],), ValueError, r"pairs of integers .* holds \(0, 1.5, 2\)"),
        ((torch.ones(2, 2),), ValueError, r"pairs of integers .* holds \[1.0, 1.0\]"),
        (([("a", "b")],), ValueError, "NetworkX graph, or pairs of integers"),
        (([(0, -1)],), ValueError, "numbered from 0"),
        (([(0, 10**9)],), ValueError, "the limit is 1,000,000 vertices"),
        (([(1, 1)],), ValueError, "joins vertex 1 to itself"),
        ((PATH, [1]), ValueError, "couplings has length 1, but there are 2 edges"),
        ((PATH, [1, 1], [1, 1]), ValueError, r"holds \(1, 2\), but .* fields for 2 vertices"),
        ((nx.Graph(PATH), None, [1]), ValueError, "fields has length 1, but there are 3 vertices"),
        ((PATH, [1, math.nan]), ValueError, r"couplings\[1\] is nan"),
        ((PATH, None, torch.tensor([-math.inf, 0, 0])), ValueError, r"fields\[0\] is -inf"),
        ((PATH, torch.ones(2, 1)), ValueError, "couplings has length 1, but there are 2"),
        ((PATH, torch.ones(())), ValueError, r"couplings must be a tensor.* shape \(\)"),
        ((PATH, torch.ones(2, dtype=torch.cfloat)), TypeError, "torch.complex64"),
        ((PATH, 1.0), TypeError, "is of type float"),
        ((PATH, None, {0, 1, 2}), TypeError, "is of type set"),
        ((PATH, ["1", "2"]), TypeError, "an item of type str"),
        ((PATH, torch.ones(2), torch.ones(3, device="meta")), ValueError, "share a device"),
        ((PATH, [2**70, 1]), OverflowError, r"less than 2\*\*62"),
        ((PATH, torch.tensor([2**62, 2**62])), OverflowError, r"less than 2\*\*62"),
        ((PATH, torch.tensor([3e38, 3e38])), OverflowError, "does not fit in torch.float32"),
        ((PATH, torch.tensor([99, 99], dtype=torch.int8)), OverflowError, "-198, does not fit"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        ising(*arguments).solve()
