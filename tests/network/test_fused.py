"""Fused steps, small jobs and narrowed weights, beside single steps and beside broadcasting."""

import contextlib
import math

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import torch_tropical as tt
from benchmarks.memory import peak_bytes
from tests.support.code_paths import OPS, forcing
from tests.support.definition import MINIMIZING
from tests.support.networks import MULTIPLY, assert_solves, lattice, plain, ruled, swept
from tests.support.operands import ALGEBRAS, name_of
from tests.support.reference import assert_identical
from tests.support.stems import fuses, in_log, random_stem
from torch_tropical.network import _executor

SEEDS = st.integers(0, 2**32)
# The entries of the large tensor, and tiles to suit it. The last are those of real runs.
SCALES = st.sampled_from(
    [
        (200, {}),
        (2000, {"tile_columns": 3, "tile_column_bytes": 400}),
        (30_000, {"tile_columns": 64, "tile_column_bytes": 2048}),
    ]
)
OUTPUTS = st.sampled_from([0, 0, 2, 99])


@contextlib.contextmanager
def fused(device, seed, tiles, rules="fused"):
    """The instruction sets take turns."""
    isas = OPS._cpu_isas()
    torch.manual_seed(seed)
    with ruled(rules, **tiles), forcing("cpu", {"isa": isas[seed % len(isas)]}):
        yield


def by_broadcasting(stem, operands, semiring):
    add = torch.amin if semiring in MINIMIZING else torch.amax
    return stem.step_by_step([plain(x, semiring) for x in operands], MULTIPLY[semiring], add)


def assert_same_solution(found, expected):
    assert_identical(found.value, expected.value)
    for label, states in expected.assignment.items():
        assert torch.equal(found.assignment[label], states)


@pytest.fixture
def runs(monkeypatch):
    """The reducer and the dtype of each run."""
    seen, run = [], _executor.run
    monkeypatch.setattr(
        _executor, "run", lambda *xs: seen.append((xs[3].name, xs[2][0].dtype)) or run(*xs)
    )
    return seen


@pytest.mark.parametrize(("semiring", "dtype"), ALGEBRAS, ids=lambda x: str(x).split(".")[-1])
@settings(max_examples=8)
@given(seed=SEEDS, scale=SCALES, outputs=OUTPUTS, zeros=st.sampled_from([0, 0.1]))
def test_every_semiring_is_bit_for_bit(device, semiring, dtype, seed, scale, outputs, zeros):
    stem = random_stem(seed, scale[0], outputs=outputs)
    with fused(device, seed, scale[1]):
        operands = stem.operands(semiring, dtype, device, spread=2, zeros=zeros)
        if semiring == "max_times" and not dtype.is_floating_point:
            operands[6:] = [torch.ones_like(x) for x in operands[6:]]  # So that the value fits.
        plan = stem.plan(operands)
        assume(fuses(plan))
        expected = by_broadcasting(stem, operands, semiring)
        found = tt.Solution(*assert_solves(stem, plan, operands, semiring, expected))
    with ruled("narrow"):
        assert_same_solution(found, stem.plan(operands).solve(operands, semiring=semiring))


@given(
    seed=SEEDS,
    scale=SCALES,
    outputs=OUTPUTS,
    semiring=st.sampled_from(["max_plus", "min_plus", "max_min"]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    special=st.sampled_from([0.0, math.nan, math.inf, -math.inf]),
)
def test_any_floats_are_bit_for_bit(device, seed, scale, outputs, semiring, dtype, special):
    stem = random_stem(seed, scale[0], outputs=outputs)
    with fused(device, seed, scale[1]):
        operands = [torch.randn(stem.shape(x), dtype=dtype, device=device) for x in stem.inputs]
        operands[seed % len(operands)].view(-1)[-1] = special
        found = stem.plan(operands).solve(operands, semiring=semiring)
    with ruled("narrow"):
        assert_same_solution(found, stem.plan(operands).solve(operands, semiring=semiring))


@given(
    seed=SEEDS,
    scale=SCALES,
    outputs=OUTPUTS,
    semiring=st.sampled_from(["max_plus", "min_plus"]),
    dtype=st.sampled_from([torch.float32, torch.float64, torch.int16, torch.int64]),
    zeros=st.sampled_from([0, 0.1, 0.5]),
    spread=st.sampled_from([1, 300]),
)
def test_narrowed_weights_are_bit_for_bit(
    device, runs, seed, scale, outputs, semiring, dtype, zeros, spread
):
    stem = random_stem(seed, scale[0], outputs=outputs)
    runs.clear()
    with fused(device, seed, scale[1], "fused and narrowed"):
        operands = stem.operands(semiring, dtype, device, spread, zeros)
        expected = by_broadcasting(stem, operands, semiring)
        found = tt.Solution(*assert_solves(stem, stem.plan(operands), operands, semiring, expected))
    assume(set(runs) == {("bounded_max_plus", torch.int16)})
    with ruled("narrow"):
        assert_same_solution(found, stem.plan(operands).solve(operands, semiring=semiring))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("total", "dtype", "working"),
    [
        (2**13 - 1, torch.float32, torch.int16),
        (2**13, torch.float32, torch.float32),
        (2**13 - 1.5, torch.float64, torch.float64),
        (2**24 - 1, torch.float64, torch.float32),
        (2**24 + 1, torch.float64, torch.float64),
    ],
    ids=lambda x: str(x).split("torch.")[-1],
)
def test_the_narrowest_exact_dtype_is_taken(device, runs, sign, total, dtype, working):
    """The sum reaches the bound, and a forbidden entry must not be lifted by it."""
    stem = random_stem(0, 200, steps=3, sizes=(2,), outputs=99)
    operands = [torch.zeros(stem.shape(x), dtype=dtype, device=device) for x in stem.inputs]
    operands[0].view(-1)[0] = -math.inf
    operands[2] += sign * (total - 100)
    operands[3] += sign * 100
    with ruled("fused and narrowed"):
        expected = by_broadcasting(stem, operands, "max_plus")
        assert_solves(stem, stem.plan(operands), operands, expected=expected)
    assert {dtype for _, dtype in runs} == {working}


@given(
    seed=SEEDS,
    scale=SCALES,
    outputs=OUTPUTS,
    dtype=st.sampled_from([torch.float32, torch.float64]),
    spread=st.sampled_from([0.3, 30, 3000]),
    zeros=st.sampled_from([0, 0, 0.1]),
)
def test_log_and_its_gradients(device, seed, scale, outputs, dtype, spread, zeros):
    stem = random_stem(seed, scale[0], outputs=outputs)
    with fused(device, seed, scale[1]), pytest.MonkeyPatch.context() as patch:
        patch.setattr(tt.network._precision, "_is_cheap", lambda _: False)
        drawn = [spread * torch.randn(stem.shape(x), dtype=dtype) for x in stem.inputs]
        drawn = [x.masked_fill(torch.rand(x.shape) < zeros, -math.inf) for x in drawn]
        # PyTorch's logsumexp has a gradient of NaN where all terms are -inf.
        exact = [x.double().clamp(min=-1e9).requires_grad_() for x in drawn]
        expected = in_log(stem, exact)
        is_possible = expected > -1e8
        grad = torch.randn_like(expected) * is_possible
        operands = [x.to(device).requires_grad_() for x in drawn]
        value = stem.plan(operands).contract(operands, semiring="log")
        gradients = torch.autograd.grad(value, operands, grad.to(value))
    error = torch.finfo(dtype).eps * 50
    wanted = expected.masked_fill(~is_possible, -math.inf)
    torch.testing.assert_close(value.cpu().double(), wanted, rtol=error, atol=error * (1 + spread))
    error = (1e-5 if dtype == torch.float32 else 1e-10) * (1 + grad.abs().sum().item())
    for own, wanted in zip(gradients, torch.autograd.grad(expected, exact, grad), strict=True):
        torch.testing.assert_close(own.cpu().double(), wanted, rtol=0, atol=error)


@pytest.mark.parametrize("entry_bytes", [2.1, 3.2, 5])
def test_narrowing_keeps_to_the_limit_and_adds_few_slices(device, runs, monkeypatch, entry_bytes):
    """The limit is so many bytes for each entry of the operands, which narrowing copies."""
    monkeypatch.setattr(tt.network._precision, "_TERMS_PER_SCANNED_ENTRY", 1)
    torch.manual_seed(0)
    operands = torch.randint(9, (3, 400, 400), dtype=torch.float64, device=device).unbind()
    limit = int(entry_bytes * 3 * 400**2)
    with ruled("automatic", least_narrowed_terms=0):
        plan = tt.plan("ab,bc,ca->", operands, memory_limit=limit)
        measured = peak_bytes(lambda: plan.contract(operands), device)
        assert measured <= min(limit, 1.1 * plan.peak_bytes("contract"))
        runs.clear()
        assert plan.contract(operands) == (tt.matmul(*operands[:2]) + operands[2].T).max()
        assert len(runs) <= 4 * plan.slices


def test_a_gradient_that_sums_over_a_long_batch(device):
    torch.manual_seed(0)
    shapes = (40_000, 2), (2, 2), (2,)
    leaves = [
        torch.randn(x, dtype=torch.float64, device=device, requires_grad=True) for x in shapes
    ]
    x, y, z = leaves
    values = (
        tt.einsum("ni,ij,j->n", x, y, z, semiring="log"),
        (x[..., None] + y + z).logsumexp((1, 2)),
    )
    torch.testing.assert_close(*(torch.autograd.grad(value.sum(), leaves) for value in values))


def test_tiny_probabilities_keep_their_digits(device):
    stem = random_stem(1, 2000, sizes=(2,), outputs=0)
    with fused(device, 0, {}):
        operands = [torch.randn(stem.shape(x), dtype=torch.float64) for x in stem.inputs]
        for x in operands[2:6]:
            x.view(-1)[0] = -500
        found = stem.plan(operands).marginals([x.to(device) for x in operands])
    leaves = [x.requires_grad_() for x in operands]
    for own, wanted in zip(found, torch.autograd.grad(in_log(stem, leaves), leaves), strict=True):
        torch.testing.assert_close(own.cpu(), wanted, rtol=1e-10, atol=0)


@pytest.mark.parametrize("special", [math.nan, math.inf, 1e300])
def test_special_values_in_log(device, special):
    stem = random_stem(2, 2000, outputs=3)
    torch.manual_seed(0)
    operands = [torch.randn(stem.shape(x), dtype=torch.float64, device=device) for x in stem.inputs]
    operands[4].view(-1)[0] = special
    with fused(device, 0, {}):
        value = stem.plan(operands).contract(operands, semiring="log")
    torch.testing.assert_close(value, in_log(stem, operands), equal_nan=True)


@settings(max_examples=30)
@given(seed=SEEDS, scale=SCALES, size=st.sampled_from([1, 2**30]), outputs=st.sampled_from([0, 2]))
def test_counts_and_the_k_best_are_those_of_single_steps(device, seed, scale, size, outputs):
    stem = random_stem(seed, scale[0], outputs=outputs)

    def answers():
        plan = stem.plan(operands)
        return plan.count(operands).count, plan.solve(operands, k=5).value.tolist()

    with fused(device, seed, scale[1]):
        operands = [x * size for x in stem.operands("max_plus", torch.float64, device, 1, 0.02)]
        found = answers()
    with ruled("narrow"):
        assert found == answers()


@settings(max_examples=20)
@given(seed=SEEDS, scale=SCALES, dtype=st.sampled_from([torch.float64, torch.complex128]))
def test_sum_times(device, seed, scale, dtype):
    stem = random_stem(seed, scale[0])
    with fused(device, seed, scale[1]):
        operands = [torch.randn(stem.shape(x), dtype=dtype, device=device) for x in stem.inputs]
        leaves = [x.requires_grad_() for x in operands]
        values = (
            stem.plan(leaves).contract(leaves, semiring="sum_times"),
            stem.step_by_step(leaves, torch.mul, torch.sum),
        )
        results = [(x, *torch.autograd.grad(x.abs().sum(), leaves)) for x in values]
    for own, wanted in zip(*results, strict=True):
        torch.testing.assert_close(own, wanted, rtol=0, atol=1e-10 * wanted.abs().max().item())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name_of)
@pytest.mark.parametrize(("side", "states"), [(19, 2), (12, 3)])
def test_lattices_under_the_usual_rules(device, side, states, dtype):
    net = lattice(side, side, size=states)
    torch.manual_seed(0)
    operands = net.operands(dtype=dtype, device=device, spread=3, zeros=0.01)
    plan = net.plan(operands)
    assert fuses(plan, device=device)
    found = tt.Solution(*assert_solves(net, plan, operands, expected=swept(net, operands)))
    sums = plan.contract(operands, semiring="log"), *plan.marginals(operands)
    with ruled("narrow"):
        plan = net.plan(operands, optimize=plan.path)
        assert_same_solution(found, plan.solve(operands))
        expected = plan.contract(operands, semiring="log"), *plan.marginals(operands)
    torch.testing.assert_close(sums, expected)


def test_a_repeated_run_follows_new_strides_and_addresses(device):
    net = lattice(4, 4, size=3)
    plan = net.plan(net.operands(device=device))
    for turn in range(4):
        operands = net.operands(dtype=torch.float64, device=device)
        operands = [x.T if (turn + i) % 3 == 0 else x for i, x in enumerate(operands)]
        assert_solves(net, plan, operands, expected=swept(net, operands))
