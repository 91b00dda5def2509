"""Every task on every kind of problem, beside enumeration: with ties, batches and evidence."""

import itertools
import math
import random
from typing import NamedTuple

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tests.support.models import KINDS, Case
from torch_tropical import problems
from torch_tropical.network._contraction import Contraction, Slicing
from torch_tropical.problems import _bound

METHODS = "contract", "bound"
pytestmark = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)


class Drawn(NamedTuple):
    case: Case
    problem: problems.Problem
    weights: torch.Tensor
    every: torch.Tensor  # (assignments, variables)
    scores: torch.Tensor  # (*batch, assignments): values to maximize, -inf against the evidence.
    dice: random.Random

    @property
    def rows(self):
        return self.scores.detach().reshape(self.scores.shape[:-1].numel(), len(self.every))

    def flattened(self, nested):
        found = [nested]
        for _ in self.scores.shape[:-1]:
            found = [x for row in found for x in row]
        return found

    def places(self, assignments):
        """In `every`. Each must be there."""
        matches = (assignments.cpu()[..., None, :] == self.every).all(-1)
        assert matches.any(-1).all()
        return matches.long().argmax(-1) if matches.numel() else matches.sum(-1)


def draw(kind, seed, device, dtype=None):
    dice = random.Random(seed)
    torch.manual_seed(seed)
    case, batch = kind(dice), dice.choice([(), (), (1,), (3,), (2, 1)])
    dtype = dtype or dice.choice([torch.int64, torch.float32, torch.float64])
    weights = torch.randint(-2, 3, (*batch, case.weights), device=device).to(dtype)
    weights = (weights / 4).requires_grad_() if dtype.is_floating_point else weights
    problem, (every, values) = case.build(weights), case.enumerated(weights)
    scores = case.sign * values
    for variable in dice.sample(
        range(len(case.domains)), min(dice.choice([0, 0, 2]), len(case.domains))
    ):
        shape = dice.choice([(), (3,)])
        states = torch.tensor(dice.choices(case.domains[variable], k=math.prod(shape))).view(shape)
        problem = problem.condition({problem.variables[variable]: states})
        scores = torch.where(every[:, variable] == states[..., None], scores, -math.inf)
    return Drawn(case, problem, weights, every, scores, dice)


def on_random_problems(test):
    """Half of them hold two labels and the batch, whatever memory there is, and tiny regions."""

    @settings(max_examples=12)
    @given(seed=st.integers(0, 2**32))
    def run(kind, device, seed):
        def sliced(contraction, budget):
            labels = range(len(budget.network.sizes))
            held = tuple(random.Random(seed).sample(labels, min(2, len(labels))))
            return Slicing(budget, budget.passes(contraction.path, held), fits=True)

        with pytest.MonkeyPatch.context() as patch:
            if seed % 2:
                patch.setattr(_bound, "FORCED_ENTRIES", 2)
                patch.setattr(Contraction, "slicing", sliced)
            test(draw(kind, seed, device))

    return run


def as_scores(drawn, values):
    zeros = values.isinf() if values.is_floating_point() else values.double().abs() >= 2**63
    return (drawn.case.sign * values.cpu().double()).masked_fill(zeros.cpu(), -math.inf)


def assert_same_gradients(drawn, ours, expected):
    if drawn.weights.requires_grad and drawn.weights.numel():
        factors = torch.rand(expected.shape) * expected.isfinite()
        gradients = (
            torch.autograd.grad(x.cpu(), drawn.weights, factors.to(x.dtype), retain_graph=True)
            for x in (ours, expected)
        )
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


@on_random_problems
def test_the_k_best(drawn):
    for method in METHODS:
        assert_k_best(drawn, method)


def assert_k_best(drawn, method):
    k = drawn.dice.choice([None, 1, 5, 40])
    values, assignments = drawn.problem.solve(k=k, method=method)
    assert (values.dtype, values.device) == (drawn.weights.dtype, drawn.weights.device)
    if k is None:
        k, values, assignments = 1, values[..., None], assignments[..., None, :]
    padded = torch.nn.functional.pad(drawn.scores, (0, k), value=-math.inf)
    expected = padded.detach().topk(k).values
    assert torch.equal(as_scores(drawn, values.detach()), expected)
    is_feasible = expected.isfinite()
    assert assignments.shape == (*expected.shape, len(drawn.case.domains))
    assert (assignments.cpu()[~is_feasible] == -1).all()
    places = len(drawn.every) + torch.arange(k).expand(expected.shape).clone()
    places[is_feasible] = drawn.places(assignments.cpu()[is_feasible])
    assert places.sort().values.diff().ne(0).all()
    assert torch.equal(padded.gather(-1, places), expected)
    assert_same_gradients(drawn, values, drawn.case.sign * padded.gather(-1, places))


@on_random_problems
def test_counts_spectra_and_optima(drawn):
    for method in METHODS:
        assert_counts(drawn, method)


def assert_counts(drawn, method):
    problem, levels = drawn.problem, drawn.dice.choice([1, 3, None])
    value, count = problem.count(method=method)
    spectrum, optima = problem.spectrum(levels, method=method), problem.optima(method=method)
    results = as_scores(drawn, value), count, *spectrum, optima
    for row, *found in zip(drawn.rows, *map(drawn.flattened, results), strict=True):
        scores, counts = (
            x.flip(0).tolist() for x in row[row.isfinite()].unique(return_counts=True)
        )
        best, ways = (scores[0], counts[0]) if scores else (-math.inf, 0)
        assert found[:4] == [
            best,
            ways,
            [drawn.case.sign * x for x in scores[:levels]],
            counts[:levels],
        ]
        assert found[4].shape == (ways, len(drawn.case.domains))
        assert row[drawn.places(found[4]).unique()].tolist() == [best] * ways


@on_random_problems
def test_partition_functions_and_marginals(drawn):
    beta = drawn.dice.choice([0.7, -1, torch.tensor([0.0, 2]).view(2, 1, 1)])
    scaled = torch.as_tensor(beta)[..., None] * drawn.scores.nan_to_num(neginf=0)
    exponents = torch.where(drawn.scores.isfinite(), scaled, -math.inf)
    log_z, close = drawn.problem.log_z(beta), {"rtol": 1e-5, "atol": 1e-5}
    torch.testing.assert_close(log_z.cpu().double(), exponents.logsumexp(-1), **close)
    if not log_z.isfinite().all():
        with pytest.raises(ValueError, match="probability zero"):
            drawn.problem.marginals(beta)
        return
    assert_same_gradients(drawn, log_z, exponents.logsumexp(-1))
    marks = [drawn.every[:, v, None] == torch.tensor(x) for v, x in enumerate(drawn.case.domains)]
    expected = [exponents.softmax(-1) @ x.double() for x in marks]
    with torch.no_grad():
        plain = drawn.problem.marginals(beta)
    for marginals in plain, drawn.problem.marginals(beta):
        torch.testing.assert_close([x.cpu().double() for x in marginals], expected, **close)
    if any(x.requires_grad for x in marginals):
        assert_same_gradients(drawn, torch.cat(marginals, -1), torch.cat(expected, -1))


@on_random_problems
def test_marginal_map(drawn):
    domains, variables = drawn.case.domains, drawn.problem.variables
    query = drawn.dice.sample(range(len(domains)), min(drawn.dice.randint(0, 3), len(domains)))
    value, states = drawn.problem.solve(maximize=[variables[v] for v in query])

    def given_states(states):
        agrees = (drawn.every[:, query] == states[..., None, :]).all(-1)
        # A finite floor keeps NaN out of the reference's gradient.
        total = torch.where(agrees, drawn.scores, -math.inf).clamp(min=-1e9).logsumexp(-1)
        return total.where(total > -1e8, -math.inf)

    options = itertools.product(*(domains[v] for v in query))
    best = torch.stack([given_states(torch.tensor(x)) for x in options]).amax(0)
    for ours in value.cpu().double(), given_states(states.cpu()):
        torch.testing.assert_close(ours, best, rtol=1e-5, atol=1e-5)
    assert (states[value.isinf()] == -1).all()
    assert_same_gradients(drawn, value, given_states(states.cpu()))


@on_random_problems
def test_the_tables_rebuild_the_problem(drawn):
    problem, rebuilt = drawn.problem, problems.factor_graph(drawn.problem.tables)
    assert rebuilt.variables[: len(problem.variables)] == tuple(problem.variables)
    values, counts = map(drawn.flattened, problem.spectrum())
    expected = [[drawn.case.sign * x for x in row] for row in values], counts
    if rebuilt.log_z().shape == drawn.scores.shape[:-1]:  # A batch of no weights is in no table.
        assert tuple(map(drawn.flattened, rebuilt.spectrum())) == expected
    torch.testing.assert_close(
        *torch.broadcast_tensors(rebuilt.log_z().cpu(), problem.log_z().cpu()),
        check_dtype=len(problem.tables) > 0,
    )


@pytest.mark.parametrize("beta", [0.8, math.inf])
def test_samples_pass_chi_squared(kind, device, beta):
    statistic = freedom = 0
    for seed in range(6):
        drawn, generator = draw(kind, seed, device), torch.Generator(device).manual_seed(0)
        if not drawn.rows.isfinite().any(-1).all():
            with pytest.raises(ValueError, match="no assignment is feasible"):
                drawn.problem.sample(1, beta)
            continue
        samples = drawn.problem.sample(2000, beta, generator)
        assert samples.shape == (*drawn.scores.shape[:-1], 2000, len(drawn.case.domains))
        for row, own in zip(drawn.rows, drawn.flattened(samples), strict=True):
            observed = drawn.places(own).bincount(minlength=len(row))
            weights = (row == row.max()).double() if beta == math.inf else (beta * row).exp()
            expected = 2000 * weights / weights.sum()
            assert not observed[expected == 0].any()
            is_common = expected >= 5
            statistic += ((observed - expected) ** 2 / expected)[is_common].sum().item()
            freedom += is_common.sum().item() - 1
    assert freedom == 0 or stats.chi2.sf(statistic, freedom) > 1e-4


def test_vmap_over_weights(kind, device):
    case = kind(random.Random(4))
    torch.manual_seed(0)
    weights = torch.randn(3, 2, case.weights, dtype=torch.float64, device=device)

    def results(w):
        problem = case.build(w)
        value, assignment = problem.solve()
        marginals = problem.marginals(0.5) if len(case.enumerated(weights)[0]) else []
        most_likely = problem.solve(maximize=problem.variables[:1])
        gradient = torch.func.grad(lambda w: case.build(w).solve()[0].sum())(w)
        return value, assignment, problem.log_z(), marginals, most_likely, gradient

    expected = results(weights)
    torch.testing.assert_close(torch.vmap(results)(weights), expected)
    torch.testing.assert_close(torch.vmap(torch.vmap(results))(weights), expected)
