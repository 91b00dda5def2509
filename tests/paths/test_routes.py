import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import csgraph_from_dense, shortest_path

import torch_tropical as tt
from tests.support.graphs import assert_routes_are_right, by_definition, random_graph, route_edges
from tests.support.operands import FLOATS, INTEGERS, name_of

ROUTE_TREES = torch.ops.torch_tropical._route_trees


def by_scipy(w):
    sparse = csgraph_from_dense(w.cpu().double().numpy(), null_value=math.inf)
    return torch.from_numpy(shortest_path(sparse)).to(w)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=name_of)
def test_batches_in_every_dtype(device, dtype):
    w = random_graph((2, 3, 37), dtype=dtype).to(device).mT
    result = tt.shortest_paths(w)
    assert torch.equal(result.distances.cpu(), by_definition(w))
    assert torch.equal(result.predecessors.cpu(), tt.shortest_paths(w.cpu()).predecessors)
    for one_graph in zip(*(x.flatten(0, 1) for x in (w, *result)), strict=True):
        assert_routes_are_right(*one_graph)


@given(st.integers(1, 100), st.integers(1, 8), st.integers(0, 999))
def test_random_graphs(device, n, degree, seed):
    w = random_graph((n,), degree=degree, seed=seed).to(device)
    result = tt.shortest_paths(w)
    assert torch.equal(result.distances, by_scipy(w))
    assert_routes_are_right(w, *result)


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_chain_of_free_edges(device, shuffled):
    torch.manual_seed(0)
    order = torch.randperm(300) if shuffled else torch.arange(300)
    w = torch.full((300, 300), math.inf, device=device)
    w[order[1:], order[:-1]] = w[order[:-1], order[1:]] = 0
    assert_routes_are_right(w, *tt.shortest_paths(w))


def test_more_sources_than_a_card_holds(device):
    w = random_graph((3000, 6)).to(device)
    distances, predecessors = tt.shortest_paths(w)
    assert torch.equal(predecessors.cpu(), tt.shortest_paths(w.cpu()).predecessors)
    assert_routes_are_right(w[-1], distances[-1], predecessors[-1])


@pytest.mark.parametrize(
    "weights",
    [[0, 0.1, 0.7, 1 / 3], [n / 7 for n in range(30)], [1e20, 1, 1, 3e12], [1e-9, 0.3, 0.1]],
)
@pytest.mark.parametrize("seed", range(4))
def test_edges_that_rounding_swallows(device, weights, seed):
    w = random_graph((150,), degree=1.2, seed=seed)
    w = torch.where(w.isinf(), w, torch.tensor(weights)[torch.randint(len(weights), w.shape)])
    w = torch.minimum(w, w.T).to(device)
    result = tt.shortest_paths(w)
    torch.testing.assert_close(result.distances, by_scipy(w), rtol=1e-6, atol=0)
    assert_routes_are_right(w, *result, tolerance=1e-6)


def test_the_gradient_marks_the_predecessors_route(device):
    w = random_graph((14,), degree=4).to(device).requires_grad_()
    distances, predecessors = tt.shortest_paths(w)
    for source, row in enumerate(predecessors.tolist()):
        for target in range(len(w)):
            (marks,) = torch.autograd.grad(distances[source, target], w, retain_graph=True)
            edges = route_edges(row, source, target)
            assert list(map(tuple, marks.nonzero().tolist())) == sorted(edges)
            assert marks.sum() == len(edges)


def test_the_operator_makes_trees_of_any_input(device):
    torch.manual_seed(0)
    paths, edges = torch.randn(2, 40, 40).masked_fill(torch.rand(2, 40, 40) < 0.2, math.nan)
    choices = torch.randint(-9, 50, (40, 40), dtype=torch.int32)
    trees = ROUTE_TREES(paths.T.to(device), edges.to(device), choices.to(device), "min_plus")
    routes = [route_edges(row, i, j) for i, row in enumerate(trees.tolist()) for j in range(40)]
    assert any(routes)


@pytest.mark.parametrize(
    ("paths", "choices", "message"),
    [
        (torch.ones(3), torch.ones(3).int(), "must have one shape"),
        (torch.ones(2, 3), torch.ones(2, 3).int(), "cannot be multiplied"),
        (torch.ones(3, 3), torch.ones(3, 2).int(), "choices must have the product's shape"),
        (torch.ones(3, 3), torch.ones(3, 3).short(), "choices has dtype int16"),
        (torch.ones(3, 3).half(), torch.ones(3, 3).int(), "have dtype float16"),
    ],
)
def test_the_operator_checks_its_arguments(device, paths, choices, message):
    with pytest.raises(RuntimeError, match=message):
        ROUTE_TREES(paths.to(device), paths.to(device), choices.to(device), "min_plus")
