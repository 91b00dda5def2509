"""Paths from chosen sources, beside SciPy and the search of all pairs."""

import doctest
import itertools
import math
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from learn_grid_costs import as_graphs, grid_moves
from scipy.sparse import coo_array
from scipy.sparse.csgraph import NegativeCycleError, bellman_ford, csgraph_from_dense, dijkstra
from shortest_paths import route

import torch_tropical as tt
from tests.support.definition import zero_of
from tests.support.graphs import (
    assert_routes_are_right,
    assert_same_on_cuda,
    by_definition,
    random_graph,
)
from tests.support.operands import FLOATS, INTEGERS, name_of
from tests.support.sparse import LAYOUTS, coo, csr, random_pattern, stored_as

any_layout = st.sampled_from(["dense", *LAYOUTS])
seeds = st.integers(0, 999)


def in_layout(layout, w):
    return w if layout == "dense" else stored_as(layout, w, w != zero_of("min_plus", w.dtype))


def by_scipy(method, w, sources):
    sparse = csgraph_from_dense(w.cpu().double().numpy(), null_value=math.inf)
    return torch.from_numpy(method(sparse, indices=sources)).to(w)


def chain(weights, dtype, device, closed=False):
    n = len(weights) + (not closed)
    tails = torch.arange(len(weights))
    values = torch.tensor(weights, dtype=dtype, device=device)
    return coo(torch.stack([tails, (tails + 1) % n]), values, (n, n))


def named_cycle(w, sources):
    with pytest.raises(ValueError, match="has a cycle of negative length") as error:
        tt.shortest_paths(w, sources)
    vertices, length = re.search(r": ([\d →]+), of length (\S+)$", str(error.value)).groups()
    return [*map(int, vertices.split("→"))], float(length)


@given(any_layout, st.integers(1, 120), st.integers(0, 8), seeds)
def test_beside_dijkstra(device, dtype, layout, n, degree, seed):
    torch.manual_seed(seed)
    w = torch.rand(n, n, dtype=dtype).masked_fill(torch.rand(n, n) * n > degree, math.inf)
    w, sources = w.to(device), torch.randint(n, (3,)).tolist()
    result = tt.shortest_paths(in_layout(layout, w), sources)
    assert torch.equal(result.distances, by_scipy(dijkstra, w, sources))
    assert_routes_are_right(w, *result, tolerance=8 * torch.finfo(dtype).eps, sources=sources)


@given(any_layout, st.integers(1, 120), st.integers(0, 8), st.booleans(), seeds)
def test_negative_edges_and_free_cycles(device, layout, n, degree, is_signed, seed):
    w = random_graph((n,), degree=degree, seed=seed).to(device)
    w = w if is_signed else w.clamp(min=0)
    sources = torch.randint(n, (3,)).tolist()
    result = tt.shortest_paths(in_layout(layout, w), sources)
    assert torch.equal(result.distances, by_scipy(bellman_ford, w, sources))
    assert_routes_are_right(w, *result, sources=sources)
    assert torch.equal(result.predecessors.cpu(), tt.shortest_paths(w.cpu(), sources).predecessors)


@given(any_layout, st.integers(1, 60), st.integers(1, 8), seeds)
def test_ties_go_as_among_all_pairs(device, layout, n, degree, seed):
    w = random_graph((n,), degree=degree, seed=seed).to(device) + 1  # No cycle is free.
    found = tt.shortest_paths(in_layout(layout, w), range(n))
    assert all(map(torch.equal, found, tt.shortest_paths(w)))


@given(any_layout, st.integers(1, 80), st.integers(1, 4), seeds)
def test_a_negative_cycle_is_named_if_it_can_be_reached(device, layout, n, degree, seed):
    w = random_graph((n,), degree=degree, seed=seed)
    w = (w - 2 * (torch.rand(n, n) < 0.1)).to(device)
    try:
        expected = by_scipy(bellman_ford, w, [0])
    except NegativeCycleError:
        vertices, length = named_cycle(in_layout(layout, w), [0])
        assert vertices[0] == vertices[-1] == min(vertices)
        assert len(set(vertices)) == len(vertices) - 1
        assert length == w[vertices[:-1], vertices[1:]].sum() < 0
    else:
        assert torch.equal(tt.shortest_paths(in_layout(layout, w), [0]).distances, expected)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=name_of)
@pytest.mark.parametrize("layout", ["dense", *LAYOUTS])
def test_batches_with_their_own_sources(device, dtype, layout):
    w = random_graph((2, 3, 17), dtype=dtype, degree=17)
    w = w.masked_fill(~random_pattern(w.shape, 40), zero_of("min_plus", dtype)).to(device).mT
    expected = by_definition(w)
    for shape in (4,), (3, 4), (2, 1, 4), (2, 3, 4):
        sources = torch.randint(17, shape)
        distances, predecessors = tt.shortest_paths(in_layout(layout, w), sources.to(device))
        sources = sources.expand(2, 3, 4)
        assert distances.dtype == dtype
        assert torch.equal(distances.cpu(), expected.take_along_dim(sources[..., None], 2))
        assert_routes_are_right(w[1, 2], distances[1, 2], predecessors[1, 2], sources=sources[1, 2])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sparse_graph_has_all_sources_by_default(device, layout):
    w = random_graph((20,)).to(device)
    assert torch.equal(tt.shortest_paths(in_layout(layout, w)).distances.cpu(), by_definition(w))


@pytest.mark.parametrize(
    "sources", [(2, 0), np.array([0, 2], np.uint8)[::-1], torch.tensor([2, 0], dtype=torch.int16)]
)
def test_each_form_of_sources(device, sources):
    predecessors = tt.shortest_paths(chain([1, 0, 2], torch.float32, device), sources).predecessors
    assert [route(predecessors, row, 3) for row in range(2)] == [[2, 3], [0, 1, 2, 3]]


def test_the_best_of_parallel_edges_counts(device):
    values = torch.tensor([5, 0, 3, math.inf, 4], device=device)
    shuffled = coo([[0, 1, 0, 0, 0], [1, 2, 1, 3, 1]], values, (4, 4))
    for w in shuffled, csr([0, 4, 5, 5, 5], [1, 3, 1, 1, 2], values[[0, 3, 2, 4, 1]], (4, 4)):
        distances, predecessors = tt.shortest_paths(w, [0])
        assert distances.tolist() == [[0, 3, 3, math.inf]]
        assert predecessors.tolist() == [[-1, 0, 1, -1]]
        with pytest.raises(RuntimeError, match="w holds duplicate entries"):
            tt.shortest_paths(w.requires_grad_(), [0])


@pytest.mark.parametrize("layout", ["dense", *LAYOUTS])
@pytest.mark.parametrize(
    ("shape", "sources"), [((3, 3), [1]), ((3, 3), []), ((0, 0), []), ((0, 3, 3), [1])]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.int8], ids=name_of)
def test_nothing_to_search(device, layout, shape, sources, dtype):
    w = torch.full(shape, zero_of("min_plus", dtype), dtype=dtype, device=device)
    graph = in_layout(layout, w).detach().requires_grad_(w.is_floating_point())
    distances, predecessors = tt.shortest_paths(graph, sources)
    assert torch.equal(distances.cpu(), by_definition(w)[..., sources, :])
    assert torch.equal(predecessors, torch.full_like(distances, -1, dtype=torch.int64))
    for create_graph in (True, False) if graph.requires_grad else ():
        (gradient,) = torch.autograd.grad(distances.sum(), graph, create_graph=create_graph)
        assert not (gradient if layout == "dense" else gradient.values()).any()


def test_the_example_in_the_docstring():
    names = {"torch": torch, "tt": tt}
    example = doctest.DocTestParser().get_doctest(tt.shortest_paths.__doc__, names, "", None, 0)
    assert doctest.DocTestRunner().run(example) == (0, 2)


def test_the_meta_device():
    result = tt.shortest_paths(torch.empty(2, 5, 5, device="meta"), [0])
    assert [(x.shape, x.device.type) for x in result] == [((2, 1, 5), "meta")] * 2


def test_half_precision_and_autocast(device):
    w = chain([2048, 1, 1, 1], torch.float16, device)
    assert tt.shortest_paths(w, [0]).distances.tolist() == [[0, 2048, 2048, 2050, 2052]]
    with torch.autocast(device):
        assert tt.shortest_paths(w, [0]).distances.tolist() == [[0, 2048, 2049, 2050, 2051]]


def test_a_distance_that_rounds_to_infinity_keeps_its_route(device):
    result = tt.shortest_paths(chain([2.0**127, 2.0**127, -(2.0**127)], torch.float32, device), [0])
    assert result.distances.tolist() == [[0, 2.0**127, math.inf, 2.0**127]]
    assert result.predecessors.tolist() == [[-1, 0, 1, 2]]


@pytest.mark.parametrize(
    ("weights", "dtype", "error"),
    [
        ([100, 27], torch.int8, OverflowError),
        ([-100, -29], torch.int8, OverflowError),
        ([2**62, 2**62 - 1], torch.int64, OverflowError),
        ([-(2**62), -(2**62), 5], torch.int64, OverflowError),
        ([1e308, 1e308], torch.float64, ValueError),
        ([-1e308, -1e308], torch.float64, ValueError),
    ],
)
def test_a_distance_out_of_range(device, weights, dtype, error):
    with pytest.raises(error, match=r"does not fit|overflows"):
        tt.shortest_paths(chain(weights, dtype, device), [0])


def test_integers_are_exact_beside_a_path_that_overflows(device):
    values = torch.tensor([2**62 + 1, 2**63 - 2, 2**62], device=device)
    w = coo([[0, 0, 1], [1, 2, 2]], values, (3, 3))
    assert tt.shortest_paths(w, [0]).distances.tolist() == [[0, 2**62 + 1, 2**63 - 2]]


def test_decimals_that_add_up_to_zero(device, dtype):
    for weights in itertools.permutations([0.3, 0.6, -0.9]):
        w = chain(weights, dtype, device, closed=True)
        first, second, _ = w.coalesce().values().double()
        distances, predecessors = tt.shortest_paths(w, [0])
        assert distances.tolist() == [[0, first, (first + second).to(dtype)]]
        assert predecessors.tolist() == [[-1, 0, 1]]
    below = 1 + 32 * torch.finfo(dtype).eps
    w = chain([0.25, 0.75, -below], dtype, device, closed=True)
    assert named_cycle(w, [1]) == ([0, 1, 2, 0], pytest.approx(1 - below))


@pytest.mark.parametrize(("n", "density"), [(5, 1), (70, 0.1), (700, 1), (700, 0.01)])
def test_differences_of_a_potential(device, dtype, n, density):
    torch.manual_seed(0)
    p = torch.randn(n, dtype=dtype) * 10 ** torch.linspace(-2, 2, n, dtype=dtype)
    w = (p - p[:, None]).masked_fill(torch.rand(n, n) > density, math.inf)
    sources = [0, n - 1]
    distances, predecessors = (x.cpu() for x in tt.shortest_paths(w.to(device), sources))
    free = torch.where(w.isfinite(), 0.0, math.inf)
    steps = by_scipy(dijkstra, free, sources)
    tolerance = 8 * torch.finfo(dtype).eps * p.abs().max().item()
    expected = p.double() - p[sources, None] + steps
    torch.testing.assert_close(distances.double(), expected, rtol=0, atol=tolerance)
    assert_routes_are_right(free, steps, predecessors, sources=sources)
    assert torch.equal(predecessors, tt.shortest_paths(w, sources).predecessors)


@pytest.mark.parametrize("weights", [[0, 0.1, 0.7, 1 / 3], [1e20, 1, 1, 3e12], [0]])
def test_edges_that_rounding_swallows(device, weights):
    w = random_graph((150,), degree=1.5)
    w = torch.where(w.isinf(), w, torch.tensor(weights)[torch.randint(len(weights), w.shape)])
    w = torch.minimum(w, w.T).to(device)
    result = tt.shortest_paths(in_layout("csr", w))
    assert torch.equal(result.distances, by_scipy(dijkstra, w, None))
    assert_routes_are_right(w, *result, tolerance=1e-6)


def detour_and_rounding_cycle(dtype, device):
    """The first graph's best route from 0 to 2 wins by less than the rounding of its edges."""
    eps = torch.finfo(dtype).eps
    w = torch.full((2, 3, 3), math.inf, dtype=dtype, device=device)
    w[0, 0, 1], w[0, 1, 2], w[0, 0, 2] = 2 / eps, -2 / eps, 1
    w[1, 0, 1], w[1, 1, 2], w[1, 2, 0] = 0.5, 0.5, -1 - eps
    return w.requires_grad_()


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
@pytest.mark.parametrize("way", ["sources", "all pairs", "defined"])
def test_a_rounding_cycle_leaves_the_rest_of_a_batch_alone(device, dtype, way):
    w = detour_and_rounding_cycle(dtype, device)
    if way == "defined":
        semiring = tt.define_semiring("shortest", "min", lambda x, y: x + y, math.inf, one=0)
        distances = tt.closure(w, semiring)
    else:
        distances, predecessors = tt.shortest_paths(w, [0] if way == "sources" else None)
        assert predecessors[:, 0].tolist() == [[-1, 0, 1]] * 2
    assert distances[0, 0, 2] == 0
    distances[0, 0, 2].backward()
    assert w.grad.nonzero().tolist() == [[0, 0, 1], [0, 1, 2]]


def test_a_rounding_cycle_leaves_the_other_sources_alone(device):
    detour, cycle = detour_and_rounding_cycle(torch.float32, device).detach()
    w = detour.new_full((6, 6), math.inf)
    w[:3, :3], w[3:, 3:] = detour, cycle
    distances, _ = tt.shortest_paths(w, [0, 3])
    assert (distances[0, 2], distances[1, 5]) == (0, 1)


def test_the_error_names_the_matrix_of_a_batch(device):
    w = torch.ones(2, 3, 4, 4, device=device)
    w[1, 1:, 3, 1], w[1, 1:, 1, 3] = -2, 0.5
    with pytest.raises(ValueError, match=r"^w\[1, 1\] has .*: 1 → 3 → 1, of length -1.5$"):
        tt.shortest_paths(w.to_sparse(), [0, 2])


@pytest.mark.parametrize("n", [1, 2, 3, 4, 17, 3000])
def test_a_cycle_through_every_vertex(device, n):
    w = chain([1] * (n - 1) + [-n], torch.int32, device, closed=True)
    assert named_cycle(w, [n // 2]) == ([*range(n), 0], -1)


@pytest.mark.parametrize(("side", "spread"), [(1000, 0), (200, 50)])
def test_a_large_grid(device, side, spread):
    """A potential makes edges negative, and shifts each distance by a known amount."""
    torch.manual_seed(0)
    n = side * side
    w = as_graphs(torch.randint(9, (1, n)).float(), grid_moves(1, side, "cpu"))
    (_, tails, heads), lengths = w.indices(), w.values()
    sparse = coo_array((lengths.numpy(), (tails.int().numpy(), heads.int().numpy()))).tocsr()
    potential = torch.randint(spread + 1, (n,))
    expected = torch.from_numpy(dijkstra(sparse, indices=0)) + potential - potential[0]
    lengths = (lengths + potential[heads] - potential[tails]).to(device).requires_grad_()
    distances, _ = tt.shortest_paths(coo(w.indices(), lengths, w.shape, is_coalesced=True), [0])
    assert torch.equal(distances.flatten().cpu().double(), expected)
    (marks,) = torch.autograd.grad(distances.sum(), lengths)
    assert marks.count_nonzero() == n - 1
    assert marks.double() @ lengths.double() == expected.sum()


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("maps", "side", "sources"), [(70, 30, 1), (700, 6, 9), (3, 60, 50), (2, 300, 2)]
)
@pytest.mark.parametrize("spread", [0, 9])
def test_both_devices_agree(dtype, maps, side, sources, spread):
    torch.manual_seed(0)
    moves, n = grid_moves(maps, side, "cpu"), side * side
    potential = torch.randint(spread + 1, (maps, n))
    lengths = torch.randint(4, moves.shape[1:]).to(dtype) / 3
    lengths += potential[moves[0], moves[2]] - potential[moves[0], moves[1]]
    w = coo(moves, lengths, (maps, n, n), is_coalesced=True)
    assert_same_on_cuda(w, torch.randint(n, (maps, sources)))


@pytest.mark.parametrize(
    ("sources", "error", "message"),
    [
        ([3], ValueError, "sources holds 3, but w has 3 vertices"),
        ([[0], [-1]], ValueError, "sources holds -1"),
        ([2**40], ValueError, f"sources holds {2**40}"),
        (0, TypeError, "a tensor, a list or a NumPy array"),
        ([0.0], RuntimeError, "integer dtype"),
        (torch.tensor(0), RuntimeError, r"sources has shape \[\]"),
        ([[0]] * 3, RuntimeError, r"broadcast to the batch of w, \[2\]"),
        ([[[0]]], RuntimeError, "sources has shape"),
    ],
)
def test_bad_sources(device, sources, error, message):
    with pytest.raises(error, match=message):
        tt.shortest_paths(torch.ones(2, 3, 3, device=device), sources)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: csr([0, 2, 1, 2], [0, 1], x, (3, 3)), RuntimeError, "must rise"),
        (lambda x: csr([0, 2**40, 2], [0, 1], x, (2, 2)), RuntimeError, "must rise"),
        (lambda x: csr([0, -(2**40), 2], [0, 1], x, (2, 2)), RuntimeError, "must rise"),
        (lambda x: csr([0, 1, 1], [0, 1], x, (2, 2)), RuntimeError, "must rise"),
        (lambda x: csr([0, 1, 2], [0, 2**32], x, (2, 2)), RuntimeError, "not from 0 to 1"),
        (lambda x: csr([0, 1, 2], [-1, 0], x, (2, 2)).mT, RuntimeError, "not from 0 to 1"),
        (lambda x: coo([[0, 1], [2, 0]], x, (2, 2)), RuntimeError, "not from 0 to 1"),
        (lambda x: csr([0, 2, 2], [1, 0], x.requires_grad_(), (2, 2)), RuntimeError, "unsorted"),
        (lambda x: csr([0, 2], [0, 1], x, (1, 2)), RuntimeError, "must have shape"),
        (lambda x: coo([[0, 1], [1, 0]], x, (3 * 10**9,) * 2), RuntimeError, "may have at most"),
        (lambda x: x.diag().to_sparse_bsr(1), RuntimeError, "accepted sparse layouts"),
        (lambda x: x.diag().bool().to_sparse(), RuntimeError, "dtype bool"),
        (lambda x: (x * math.nan).diag().to_sparse(), ValueError, "w holds NaN"),
        (lambda x: (x * -math.inf).diag(), ValueError, "w holds -inf"),
        (lambda x: x.tolist(), TypeError, "must be a tensor"),
    ],
)
def test_bad_graphs(device, build, error, message):
    with pytest.raises(error, match=message):
        tt.shortest_paths(build(torch.ones(2, device=device)), [0])


@given(
    st.lists(st.integers(-1, 5), min_size=4, max_size=4).flatmap(
        lambda x: st.sampled_from([x, [0, *x[1:3], 4]])
    ),
    st.lists(st.integers(-1, 3), min_size=4, max_size=4),
)
def test_any_indices_give_a_result_or_an_error(device, offsets, columns):
    w = csr(offsets, columns, torch.ones(4, device=device), (3, 3))
    if [0, *sorted(offsets)[1:3], 4] != offsets or not {*offsets} <= {*range(5)}:
        with pytest.raises(RuntimeError, match="must rise"):
            tt.shortest_paths(w)
    elif not {*columns} <= {0, 1, 2}:
        with pytest.raises(RuntimeError, match="not from 0 to 2"):
            tt.shortest_paths(w)
    else:
        dense = torch.full((3, 3), math.inf)
        dense[np.repeat(range(3), np.diff(offsets)), columns] = 1
        assert torch.equal(tt.shortest_paths(w).distances.cpu(), by_definition(dense))
