"""Cycles that count as zero, and what the error says of the others."""

import itertools
import math
import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.graphs import assert_routes_are_right, by_definition, random_graph
from tests.support.operands import name_of


def ring(weights, zero, dtype, device):
    w = torch.full((len(weights),) * 2, zero, dtype=dtype)
    vertices = torch.arange(len(weights))
    w[vertices, vertices.roll(-1)] = torch.tensor(weights, dtype=dtype)
    return w.to(device)


def refusal(w, semiring):
    """The vertices and the weight that the error names."""
    with pytest.raises(ValueError, match="has a cycle") as error:
        tt.closure(w, semiring)
    route, weight = re.search(r": ([\d →]+), of \w+ (\S+)$", str(error.value)).groups()
    return [*map(int, route.split("→"))], float(weight)


@pytest.mark.parametrize(("semiring", "sign"), [("min_plus", 1), ("max_plus", -1)])
def test_decimals_that_add_up_to_zero(device, dtype, semiring, sign):
    for weights in [*itertools.permutations([0.3, 0.6, -0.9]), (-0.1, -0.2, 0.3)]:
        w = ring([sign * x for x in weights], sign * math.inf, dtype, device).requires_grad_()
        star = tt.closure(w, semiring)
        assert star[0].tolist() == [0, w[0, 1], (w[0, 1].double() + w[1, 2]).to(dtype)]
        assert (star.diagonal() == 0).all()
        star[0, 2].backward()
        assert w.grad.nonzero().tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize(("n", "density"), [(5, 1), (70, 1), (70, 0.1), (700, 1), (700, 0.01)])
def test_differences_of_a_potential(device, dtype, n, density):
    torch.manual_seed(0)
    p = torch.randn(n, dtype=dtype) * 10 ** torch.linspace(-2, 2, n, dtype=dtype)
    w = (p - p[:, None]).masked_fill(torch.rand(n, n) > density, math.inf).to(device)
    distances, predecessors = (x.cpu() for x in tt.shortest_paths(w))
    is_reached = tt.closure(w.isfinite(), "or_and").cpu()
    expected = (p.double() - p[:, None]).masked_fill(~is_reached, math.inf)
    tolerance = 8 * torch.finfo(dtype).eps * p.abs().max().item()
    torch.testing.assert_close(distances.double(), expected, rtol=0, atol=tolerance)
    steps = torch.where(is_reached, 0.0, math.inf)
    assert_routes_are_right(torch.where(w.isfinite(), 0.0, math.inf).cpu(), steps, predecessors)


def test_exchange_rates_without_arbitrage(device, dtype):
    torch.manual_seed(0)
    prices = torch.rand(40, dtype=dtype, device=device) + 0.5
    rates = prices / prices[:, None]
    tolerance = 8 * torch.finfo(dtype).eps
    torch.testing.assert_close(tt.closure(rates, "max_times"), rates, rtol=tolerance, atol=0)


def test_exact_distances_stay_exact_beside_such_a_cycle(device):
    w = random_graph((2, 30))
    w[0, :3], w[0, :, :3] = math.inf, math.inf
    expected = by_definition(w)
    w[0, :3, :3] = ring([-0.3, -0.6, 0.9], math.inf, w.dtype, "cpu")
    assert torch.equal(tt.closure(w.to(device)).cpu()[:, 3:], expected[:, 3:])


def test_a_cycle_is_judged_by_its_own_entries(device, dtype):
    w = torch.full((6, 6), 1e4, dtype=dtype, device=device)
    below = 1 + 32 * torch.finfo(dtype).eps
    w[2:5, 2:5] = ring([0.25, 0.75, -below], math.inf, dtype, device)
    assert refusal(w, "min_plus") == ([2, 3, 4, 2], pytest.approx(1 - below))


def test_the_error_names_the_matrix_of_a_batch(device):
    w = torch.ones(2, 3, 4, 4, device=device)
    w[1, 2, 3, 1], w[1, 2, 1, 3] = -2, 0.5
    with pytest.raises(ValueError, match=r"^w\[1, 2\] has .*: 1 → 3 → 1, of length -1.5$"):
        tt.shortest_paths(w)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int16], ids=name_of)
@given(
    semiring=st.sampled_from(["min_plus", "max_plus", "max_times"]),
    n=st.integers(1, 150),
    seed=st.integers(0, 999),
)
def test_the_named_cycle_is_one(device, dtype, semiring, n, seed):
    w = random_graph((n,), semiring, dtype, seed=seed)
    planted = torch.randperm(n)[: seed % n + 1]
    w[planted, planted.roll(-1)] = int(semiring == "max_times")
    w[planted[-1], planted[0]] = {"min_plus": -1, "max_plus": 1, "max_times": 2}[semiring]
    vertices, weight = refusal(w.to(device), semiring)
    assert vertices[0] == vertices[-1]
    assert len(set(vertices)) == len(vertices) - 1
    entries = w[vertices[:-1], vertices[1:]].double()
    assert weight == (entries.prod() if semiring == "max_times" else entries.sum())
    assert {"min_plus": weight < 0, "max_plus": weight > 0, "max_times": weight > 1}[semiring]


def test_a_cycle_through_a_thousand_vertices(device):
    w = ring([1.0] * 999 + [-1000.0], math.inf, torch.float32, device)
    assert refusal(w, "min_plus") == ([*range(1000), 0], -1)


def test_a_users_semiring_judges_cycles_alike(device):
    shortest = tt.define_semiring("shortest", "min", lambda x, y: x + y, zero=math.inf, one=0)
    for weights in itertools.permutations([0.3, 0.6, -0.9]):
        w = ring(weights, math.inf, torch.float32, device).requires_grad_()
        star = tt.closure(w, shortest)
        torch.testing.assert_close(star, tt.closure(w), rtol=0, atol=2e-7)
        star[0, 2].backward()
        assert w.grad.tolist() == [[0, 1, 0], [0, 0, 1], [0, 0, 0]]
    w = ring([0.25, 0.5, -1.0], math.inf, torch.float32, device)
    assert refusal(w, shortest) == ([0, 1, 2, 0], -0.25)
