"""Derivatives of the distances from chosen sources."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from learn_grid_costs import as_graphs, grid_moves

import torch_tropical as tt
from benchmarks.memory import peak_bytes
from tests.support.graphs import random_graph, route_edges
from tests.support.sparse import LAYOUTS, coo, random_pattern, stored_as


def distances_from(w):
    return tt.shortest_paths(w, [0, 3]).distances


@given(st.sampled_from(["dense", *LAYOUTS]), st.integers(1, 25), st.integers(0, 999), st.booleans())
def test_the_gradient_follows_the_predecessors(device, either_mode, layout, n, seed, create_graph):
    w = random_graph((2, n), degree=n, seed=seed).to(device).requires_grad_()
    present = random_pattern(w.shape, 3 * n).to(device)
    graph = w.where(present, math.inf) if layout == "dense" else stored_as(layout, w, present)
    sources = torch.randint(n, (2, 3))
    distances, predecessors = tt.shortest_paths(graph, sources)
    grad = torch.randint(-9, 9, distances.shape).float()
    expected = torch.zeros(w.shape)
    for batch, row, target in (predecessors >= 0).nonzero().tolist():
        for edge in route_edges(predecessors[batch, row].tolist(), sources[batch, row], target):
            expected[batch][edge] += grad[batch, row, target]
    grad = grad.to(device).masked_fill(predecessors < 0, math.nan)
    (gradient,) = torch.autograd.grad(distances, w, grad, create_graph=create_graph)
    assert torch.equal(gradient.cpu(), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sparse_leaf_gets_its_own_layout_and_pattern(device, layout, dtype):
    w = (random_graph((9,), dtype=dtype) + 1).to(device)
    leaf = stored_as(layout, w, w.isfinite()).requires_grad_()
    (gradient,) = torch.autograd.grad(distances_from(leaf).sum(), leaf)
    (expected,) = torch.autograd.grad(tt.closure(w.requires_grad_())[[0, 3]].sum(), w)
    assert (gradient.layout, gradient.dtype) == (leaf.layout, dtype)
    assert len(gradient.values()) == w.isfinite().sum()
    assert torch.equal(gradient.to_dense(), expected)


def test_every_mode_on_a_dense_graph(device):
    torch.manual_seed(0)
    w = torch.rand(2, 5, 5, dtype=torch.float64, device=device, requires_grad=True)

    def squares(w):
        return distances_from(w).square()

    assert torch.autograd.gradcheck(
        squares, w, check_forward_ad=True, check_batched_grad=True, nondet_tol=1e-12
    )
    assert torch.autograd.gradgradcheck(squares, w, check_fwd_over_rev=True, nondet_tol=1e-12)
    expected = torch.autograd.functional.jacobian(squares, w)
    for jacobian in torch.func.jacrev, torch.func.jacfwd:
        torch.testing.assert_close(jacobian(squares)(w), expected)
    torch.testing.assert_close(torch.compile(squares, backend="aot_eager")(w), squares(w))
    with pytest.raises(RuntimeError, match="does not support vmap"):
        torch.vmap(squares)(w)


def test_double_backward_on_a_coo_leaf(device):
    torch.manual_seed(0)
    w = torch.rand(6, 6, dtype=torch.float64, device=device)

    def curvature(leaf, function):
        (first,) = torch.autograd.grad(function(leaf).pow(3).sum(), leaf, create_graph=True)
        entries = first if first.layout == torch.strided else first.values()
        return torch.autograd.grad(entries.square().sum(), leaf)[0].to_dense()

    actual = curvature(w.to_sparse().requires_grad_(), distances_from)
    torch.testing.assert_close(
        actual, curvature(w.requires_grad_(), lambda x: tt.closure(x)[[0, 3]])
    )


def test_an_outer_transform_reaches_the_values_of_a_coo_tensor(device):
    def outer(lengths):
        def inner(scale):
            w = coo([[1, 0], [2, 1]], lengths, (3, 3))
            return (scale * tt.shortest_paths(w, [0]).distances).sum()

        return torch.func.grad(inner)(lengths.new_ones(()))

    assert torch.func.grad(outer)(torch.ones(2, device=device)).tolist() == [1, 2]


def test_export_is_refused():
    class Distances(torch.nn.Module):
        forward = staticmethod(distances_from)

    with pytest.raises(RuntimeError, match="cannot be exported"):
        torch.export.export(Distances(), (torch.ones(4, 4),))


def test_a_deterministic_gradient_repeats(device, either_mode):
    torch.manual_seed(0)
    costs = torch.rand(2, 900, device=device)
    w = as_graphs(costs, grid_moves(2, 30, device)).requires_grad_()
    distances = tt.shortest_paths(w, range(40)).distances
    grad = torch.rand_like(distances)
    first, *others = (
        torch.autograd.grad(distances, w, grad, retain_graph=True)[0].values() for _ in range(4)
    )
    tolerance = 0 if torch.are_deterministic_algorithms_enabled() else 1e-5
    for other in others:
        torch.testing.assert_close(other, first, rtol=tolerance, atol=0)


def test_memory_follows_the_edges(device):
    costs = torch.rand(1, 100 * 100, device=device, requires_grad=True)
    moves = grid_moves(1, 100, device)

    def call():
        return torch.autograd.grad(distances_from(as_graphs(costs, moves)).sum(), costs)

    assert peak_bytes(call, device) < 200 * moves.shape[1]


def test_the_gradient_kernel_takes_any_trees(device):
    torch.manual_seed(0)
    predecessors, last_edges = torch.randint(-3, 12, (2, 4, 5, 9), device=device)
    grad = torch.ones(4, 5, 9, device=device)
    gradient = torch.ops.torch_tropical._route_gradient(grad, predecessors, last_edges, 7)
    assert 0 < gradient.sum() <= 9 * grad.numel()
    with pytest.raises(RuntimeError, match="those of one search"):
        torch.ops.torch_tropical._route_gradient(grad, predecessors[1:], last_edges, 7)
