"""Counts, partition functions and marginals of problems, beside brute force."""

import itertools
import json
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from tests.problems.test_builders import DTYPES, graphs, leaves
from tests.support.problem_files import score
from torch_tropical.problems import independent_set, ising, maxcut

BETAS = st.sampled_from([0.0, 0.3, -0.7, 2])
# Variable 1 has one state, 3 is in no table, and 4 is observed.
MODEL = "MARKOV 5 2 1 3 4 2 3 3 2 1 0 2 4 2 1 0 6 1 2 0 4 5 6 6 1 1 2 3 5 8 2 0.5 3"


def configurations(problem, states, device):
    return torch.tensor(
        list(itertools.product(states, repeat=len(problem.variables))), device=device
    )


def assert_sums_are_right(problem, every, scores, sign, beta, weights):
    """`scores` is in float64, and -inf where a configuration is forbidden."""
    best = (sign * scores).max()
    value, count = problem.count()
    assert (value.item(), value.dtype) == (sign * best.item(), weights[0].dtype)
    assert count == (sign * scores == best).sum()

    is_allowed = scores > -math.inf
    exponents = (sign * beta * scores.nan_to_num(neginf=0)).masked_fill(~is_allowed, -math.inf)
    marks = every[..., None] == every.unique()
    expected = exponents.logsumexp(0), (exponents.softmax(0)[:, None, None] * marks).sum(0)
    with torch.no_grad():
        plain = problem.log_z(beta), torch.stack(problem.marginals(beta))
    close = {"rtol": 1e-4, "atol": 1e-4, "check_dtype": False}
    torch.testing.assert_close(plain, expected, **close)
    if weights[0].requires_grad:
        linked = problem.log_z(beta), torch.stack(problem.marginals(beta))
        for ours, theirs in zip(linked, expected, strict=True):
            gradients = (
                torch.autograd.grad(x.square().sum(), weights, None, True, materialize_grads=True)
                for x in (ours, theirs)
            )
            torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


@given(graphs(loops=False), DTYPES, BETAS)
def test_ising(device, graph, dtype, beta):
    (u, v), (j, h) = graph[0].T, leaves(graph[1:], dtype, device)
    problem = ising(graph[0], j, h)
    s = configurations(problem, (-1, 1), device)
    energies = (s[:, u] * s[:, v] * j.double()).sum(1) + (s * h.double()).sum(1)
    assert_sums_are_right(problem, s, energies, -1, beta, [j, h])


@given(graphs(loops=True).filter(lambda graph: len(graph[0])), DTYPES, BETAS)
def test_maxcut(device, graph, dtype, beta):
    (u, v), [w] = graph[0].T, leaves(graph[1:2], dtype, device)
    problem = maxcut(graph[0].tolist(), w)
    x = configurations(problem, (0, 1), device)
    assert_sums_are_right(problem, x, ((x[:, u] != x[:, v]) * w.double()).sum(1), 1, beta, [w])


@given(graphs(loops=False), DTYPES, BETAS)
def test_independent_set(device, graph, dtype, beta):
    (u, v), [w] = graph[0].T, leaves(graph[2:], dtype, device)
    problem = independent_set(graph[0], w)
    x = configurations(problem, (0, 1), device)
    sizes = (x * w.double()).sum(1).masked_fill((x[:, u] * x[:, v]).any(1), -math.inf)
    assert_sums_are_right(problem, x, sizes, 1, beta, [w])


def test_the_derivative_in_beta_is_the_mean_energy():
    beta = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    ising([(0, 1)], [2]).log_z(beta).backward()
    assert beta.grad.item() == pytest.approx(2 * math.tanh(1))


def test_marginals_in_inference_mode():
    with torch.inference_mode():
        first, _ = independent_set([(0, 1)]).marginals(0)
    assert first.tolist() == pytest.approx([2 / 3, 1 / 3])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_decimal_weights_tie_as_they_are_written(dtype):
    path = [(0, 1), (1, 2)]
    weights = torch.tensor([0.1, 0.3, 0.2], dtype=dtype)
    assert independent_set(path, weights).count() == (weights[1], 2)
    # The many digits of one weight must not bring out the others' binary rounding.
    for row in [0.1, 2.1, 2, 0.1234567], [100.1, 300.3, 200.2, 1e-5], [1.1, 3.3, 2.2, 1 / 8.1]:
        assert independent_set(path, torch.tensor(row, dtype=dtype)).count().count == 2


def test_refusals():
    with pytest.raises(OverflowError, match="Round them to fewer digits"):
        maxcut([(0, 1), (1, 2)], [1e6, 1 / 3]).count()
    with pytest.raises(OverflowError, match="beta times the weights"):
        maxcut([(0, 1)], [1e300]).log_z(1e300)
    with pytest.raises(ValueError, match="beta is inf"):
        maxcut([(0, 1)]).marginals(math.inf)
    with pytest.raises(TypeError, match="beta is 'cold'"):
        maxcut([(0, 1)]).log_z("cold")
    with pytest.raises(ValueError, match="accepted tasks"):
        maxcut([(0, 1)]).plan(task="worst")


@pytest.mark.parametrize("beta", [1, 0, 2.5])
def test_the_command_on_a_model_with_evidence(solve, tmp_path, device, beta):
    (evidence := tmp_path / "evidence").write_text("1 4 1")
    flags = "--evidence", str(evidence), "--beta", str(beta), "--device", device, "--json"
    log_z, marginals = (solve(MODEL, "uai", "--task", x, *flags)[1] for x in ("logz", "marginals"))

    sizes, weights = (2, 1, 3, 4, 2), {}
    for states in itertools.product(*map(range, sizes[:4]), [1]):
        value = score("file", "uai", states, evidence) if states[::2][:2] != (0, 1) else -math.inf
        weights[states] = 0 if value == -math.inf else math.exp(beta * value)
    total = sum(weights.values())
    assert json.loads(log_z) == {"log_z": pytest.approx(math.log(total))}
    expected = [
        pytest.approx([sum(w for x, w in weights.items() if x[v] == s) / total for s in range(n)])
        for v, n in enumerate(sizes)
    ]
    assert json.loads(marginals) == {"marginals": expected}


def test_a_weight_too_fine_to_count_is_named():
    with pytest.raises(OverflowError, match="a weight has more than 22 places after the point"):
        maxcut([(0, 1)], [1e-30]).count()


def test_a_counted_value_has_a_gradient_without_any_edge():
    weights = torch.tensor([2.0, -1.0, 0.0], requires_grad=True)
    value, count = independent_set([], weights).count()
    assert (value, count) == (2, 2)
    assert torch.autograd.grad(value, weights)[0].tolist() == [1, 0, 0]


def test_the_command_counts(solve):
    _, out, _ = solve("1 2 0.3\n1 1 0.1\n1 1 0.2\n2 2 0.3\n", "ising", "--task", "count", "--json")
    assert out == '{"value": -0.3, "count": 3}\n'
    _, out, _ = solve("20000 1\n1 2 1\n", "maxcut", "--task", "count")
    assert out == f"value: 1\ncount: {2**19999}\n"
    status, out, (_, error) = solve(MODEL, "uai", "--task", "count")
    assert (status, out) == (1, "")
    assert "count is refused for a UAI model" in error


def test_the_command_names_each_variable(solve):
    _, out, _ = solve("7 3 1\n", "ising", "--task", "marginals", "--beta", "0")
    assert out == "3: 0.5 0.5\n7: 0.5 0.5\n"


@pytest.mark.parametrize("task", ["logz", "marginals"])
def test_probability_zero_is_an_error(solve, tmp_path, task):
    (tmp_path / "evidence").write_text("1 0 1")
    status, out, err = solve(
        "MARKOV 1 2 1 1 0 2 1 0", "uai", "--evidence", "evidence", "--task", task
    )
    assert (status, out) == (1, "")
    assert err[-1] == "torch-tropical: error: the evidence has probability zero"
    assert tt.problems.read("file", "uai", "evidence").log_z() == -math.inf
