"""Users' semirings in networks and closure, against every assignment and every path."""

import functools
import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.data_kinds import sprinkle
from tests.support.networks import ruled
from tests.support.reference import assert_identical
from tests.support.stems import fuses, random_stem
from tests.support.user_semirings import (
    BITS,
    CAPPED,
    CHEBYSHEV,
    INF,
    LUKASIEWICZ,
    MANHATTAN,
    MAX_PLUS,
    REAL,
    Written,
    whole_numbers,
)
from torch_tropical._semiring.definition import Definition
from torch_tropical._semiring.laws import fault_on
from torch_tropical._semiring.tracing import trace

SIZES = {"a": 3, "b": 40, "c": 2, "d": 5, "e": 9, "f": 4}
EQUATIONS = ["ab,bc,cd,da,def->", "ab,bd,def->fea", "bde->d", "ab,de->a", "ab,bd->da"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def entries_for(written, *shape):
    """Within the semiring's domain, and exact in any order."""
    if written is BITS:
        return torch.randint(2**40, shape) & torch.randint(2**40, shape)
    if written is LUKASIEWICZ:
        return whole_numbers(*shape, low=0, high=65) / 64
    return whole_numbers(*shape, low=-1 if written is REAL else 0, high=3 if written is REAL else 9)


def operands_for(written, equation, device):
    inputs = equation.partition("->")[0].split(",")
    return [entries_for(written, *(SIZES[x] for x in labels)).to(device) for labels in inputs]


def by_enumeration(written, equation, operands):
    inputs, output = equation.split("->")
    order = [*output, *sorted(set(inputs) - set(output) - {","})]
    aligned = [
        torch.einsum(f"{own}->{''.join(x for x in order if x in own)}", tensor.cpu()).reshape(
            [SIZES[x] if x in own else 1 for x in order]
        )
        for own, tensor in zip(inputs.split(","), operands, strict=True)
    ]
    return written.total(functools.reduce(written.multiply, aligned).flatten(len(output)))


@pytest.mark.parametrize("equation", EQUATIONS)
@pytest.mark.parametrize("written", [CAPPED, LUKASIEWICZ, REAL, BITS], ids=lambda x: x.name)
def test_einsum(device, written, equation):
    operands = operands_for(written, equation, device)
    actual = tt.einsum(equation, *operands, semiring=written.semiring)
    assert_identical(actual, by_enumeration(written, equation, operands))


@pytest.mark.parametrize("written", [CAPPED, REAL, BITS], ids=lambda x: x.name)
def test_fused_steps(device, written):
    stem = random_stem(3, 200, steps=4, sizes=(2, 3), outputs=3)
    operands = [entries_for(written, *stem.shape(x)) for x in stem.inputs]

    def total(terms, dims):
        return written.total(terms.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims)))

    with ruled("fused"):
        plan = stem.plan(operands)
        assert fuses(plan, operands[0].itemsize)
        actual = plan.contract([x.to(device) for x in operands], semiring=written.semiring)
    assert_identical(actual, stem.step_by_step(operands, written.multiply, total))


@pytest.mark.parametrize("written", [CAPPED, REAL], ids=lambda x: x.name)
def test_large_steps_and_slices(device, written):
    equation = "abc,cde,efa,bdf->"
    operands = [entries_for(written, 12, 12, 12).to(device) for _ in range(4)]
    terms = functools.reduce(
        written.multiply,
        [
            operands[0][:, :, :, None, None, None],
            operands[1][None, None, :, :, :, None],
            operands[2].permute(2, 0, 1)[:, None, None, None],
            operands[3][None, :, None, :, None],
        ],
    )
    sliced = tt.plan(equation, *operands, memory_limit=60_000)
    assert sliced.slices > 1
    for plan in sliced, tt.plan(equation, *operands):
        actual = plan.contract(*operands, semiring=written.semiring)
        assert_identical(actual, written.total(terms.flatten()))


def test_steps_that_are_products(device):
    a, b, c = (entries_for(REAL, 130, 130).to(device) for _ in range(3))
    assert_identical(tt.einsum("ij,jk,kl->il", a, b, c, semiring=REAL.semiring), a @ b @ c)
    assert_identical(tt.einsum("ij->j", a, semiring=REAL.semiring), a.sum(0))


def test_solve_and_the_gradient_name_one_best_assignment(device):
    equation = EQUATIONS[0]
    operands = [(x / 2 + 0.5).requires_grad_() for x in operands_for(LUKASIEWICZ, equation, device)]
    value, states = tt.plan(equation, *operands).solve(*operands, semiring=LUKASIEWICZ.semiring)
    inputs = equation.partition("->")[0].split(",")
    picked = [
        x[tuple(states[label] for label in own)] for x, own in zip(operands, inputs, strict=True)
    ]
    weight = functools.reduce(LUKASIEWICZ.multiply, picked)
    assert 0 < value == weight == by_enumeration(LUKASIEWICZ, equation, operands)
    for actual, expected in zip(
        *(torch.autograd.grad(x, operands) for x in (value, weight)), strict=True
    ):
        assert_identical(actual, expected)


def test_max_plus_equals_the_built_in_one_when_compiled(device):
    equation, semiring = EQUATIONS[1], MAX_PLUS.semiring
    operands = [sprinkle(x, 0.7, -INF) for x in operands_for(MAX_PLUS, equation, "cpu")]
    operands = [x.to(device).requires_grad_() for x in operands]
    compiled = torch.compile(
        lambda *x: tt.einsum(equation, *x, semiring=semiring), backend="aot_eager", fullgraph=True
    )
    values = compiled(*operands), tt.einsum(equation, *operands)
    assert values[1].isinf().any()
    assert_identical(*values)
    for actual, expected in zip(
        *(torch.autograd.grad(x.sum(), operands) for x in values), strict=True
    ):
        assert_identical(actual, expected)


def test_integers_are_exact_or_refused(device):
    x = torch.full((3, 3), 2, dtype=torch.int8, device=device)
    assert tt.einsum("ab,bc,cd->ad", x, x, x, semiring=REAL.semiring).unique().tolist() == [72]
    with pytest.raises(OverflowError, match="648, which does not fit in int8"):
        tt.einsum("ab,bc,cd->", x, x, x, semiring=REAL.semiring)


@pytest.mark.parametrize("written", [CHEBYSHEV, MANHATTAN], ids=lambda x: x.name)
def test_a_semiring_without_one_is_refused(written):
    x = torch.ones(2, 2)
    for attempt in (
        functools.partial(tt.einsum, "ab,bc->ac", x, x),
        functools.partial(tt.plan("ab,bc,ca->", x, x, x).contract, x, x, x),
        functools.partial(tt.closure, x),
    ):
        with pytest.raises(ValueError, match=f"'{written.name}' was defined without one="):
            attempt(semiring=written.semiring)


def test_what_a_sum_cannot_give():
    x = torch.full((2, 2), 0.25, requires_grad=True)
    plan = tt.plan("ab,bc,ca->", x, x, x)
    with pytest.raises(ValueError, match="'real' adds by a function, so it has no best"):
        plan.solve(x, x, x, semiring=REAL.semiring)
    with pytest.raises(ValueError, match="count takes max_plus or min_plus"):
        plan.count(x, x, x, semiring=REAL.semiring)
    for value in (
        plan.contract(x, x, x, semiring=REAL.semiring),
        tt.einsum("ab,bc,ca->", x, x, x, semiring=REAL.semiring),
        tt.closure(x, REAL.semiring),
    ):
        with pytest.raises(NotImplementedError, match="has no gradient"):
            value.sum().backward()


def test_an_entry_that_is_worse_than_the_zero_is_refused():
    x = torch.tensor([[0.5, -1], [0, 0]])
    with pytest.raises(ValueError, match=r"holds -1\.0, but Łukasiewicz takes nothing worse"):
        tt.einsum("ab,bc,ca->", *[x.where(x != 0, math.nan)] * 3, semiring=LUKASIEWICZ.semiring)
    with pytest.raises(ValueError, match=r"w holds -1\.0"):
        tt.closure(x, LUKASIEWICZ.semiring)


def by_floyd_warshall(written, w):
    add = {"max": torch.maximum, "min": torch.minimum}.get(written.add, written.add)
    paths = w.cpu().clone()
    paths.diagonal(0, -2, -1).fill_(written.one)
    for k in range(w.shape[-1]):
        paths = add(paths, written.multiply(paths[..., k, None], paths[..., None, k, :]))
    return paths


@pytest.mark.parametrize("shape", [(1, 1), (3, 9, 9), (100, 100)], ids=str)
@pytest.mark.parametrize("written", [CAPPED, LUKASIEWICZ, BITS], ids=lambda x: x.name)
def test_closure(device, written, shape):
    w = sprinkle(entries_for(written, *shape), 1 - 2 / shape[-1], written.zero).to(device)
    assert_identical(tt.closure(w, written.semiring), by_floyd_warshall(written, w))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16], ids=["float32", "int16"])
def test_the_closure_in_max_plus_equals_the_built_in_one(device, dtype):
    zero = -INF if dtype.is_floating_point else torch.iinfo(dtype).min
    w = sprinkle(-torch.randperm(900).view(30, 30).to(dtype) - 1, 0.93, zero).to(device)
    w.requires_grad_(dtype.is_floating_point)
    closures = [tt.closure(w, x) for x in (MAX_PLUS.semiring, "max_plus")]
    assert_identical(*closures)
    if w.requires_grad:
        assert_identical(*(torch.autograd.grad(x.sum(), w)[0] for x in closures))


def test_the_closure_of_real_numbers_is_an_inverse(device):
    w = torch.randn(2, 20, 20, device=device) / 9
    expected = torch.linalg.inv(torch.eye(20) - w.cpu())
    closure = functools.partial(tt.closure, semiring=REAL.semiring)
    for actual in closure(w), torch.vmap(closure)(w):
        torch.testing.assert_close(actual.cpu(), expected)


def test_a_closure_counts_paths(device):
    w = torch.ones(12, 12, dtype=torch.int16, device=device).triu(1)
    counts = tt.closure(w, REAL.semiring)
    for i, j in itertools.combinations(range(12), 2):
        assert counts[i, j] == 2 ** (j - i - 1)
    with pytest.raises(OverflowError, match="holds 1024, which does not fit in int8"):
        tt.closure(w.char(), REAL.semiring)
    with pytest.raises(OverflowError, match="does not fit in int64"):
        tt.closure(torch.ones(70, 70, dtype=torch.int64).triu(1), REAL.semiring)


@pytest.mark.parametrize("loop", [2, 1.0, -1.0, 1.5])
def test_a_series_that_does_not_converge(loop):
    with pytest.raises(ValueError, match="does not converge"):
        tt.closure(torch.tensor([[loop]]), REAL.semiring)


def test_a_path_whose_weight_is_nan():
    hamacher = tt.define_semiring("Hamacher", "max", lambda x, y: x * y / (x + y - x * y), 0, 1)
    with pytest.raises(ValueError, match="multiply gives NaN"):
        tt.closure(torch.zeros(3, 3), hamacher)


def test_a_cycle_that_beats_the_empty_path():
    with pytest.raises(ValueError, match="cycle that beats the empty path"):
        tt.closure(torch.tensor([[0.0, 2], [-1, 0]]), MAX_PLUS.semiring)


MIN_TIMES = Written("min-times", "min", torch.mul, INF, 1)


@pytest.mark.parametrize(
    ("written", "least", "most", "law"),
    [
        (CAPPED, -5, 9, "multiply is not associative"),
        (CAPPED, -5.0, 9.0, "multiply is not associative"),
        (LUKASIEWICZ, 0.25, 2.0, "multiply is not associative"),
        (MIN_TIMES, -2.0, 3.0, "multiply does not distribute"),
    ],
    ids=lambda x: getattr(x, "name", None),
)
def test_entries_for_which_the_laws_fail_are_refused(device, written, least, most, law):
    x = torch.tensor([[most, least], [most, most]], device=device)
    x[1, 1] = written.zero if x.is_floating_point() else 2**63 - 1
    with pytest.raises(ValueError, match=f"do not hold for the entries of the operands.*{law}"):
        tt.einsum("ab,bc,ca->", x, x, x, semiring=written.semiring)
    with pytest.raises(ValueError, match=f"do not hold for the entries of w.*{law}"):
        tt.closure(x, written.semiring)


def test_the_laws_are_tried_on_long_products_and_large_operands(device):
    x = torch.tensor([-1.0, 2], device=device)
    assert tt.einsum("a,a,a->a", x, x, x, semiring=CAPPED.semiring).tolist() == [-3, 6]
    with pytest.raises(ValueError, match="not associative"):
        tt.einsum(",".join("a" * 12), *[x] * 12, semiring=CAPPED.semiring)
    large = torch.full((3, 2**17), INF, device=device)
    large[2, -1], large[1, 7] = -5, 9
    with pytest.raises(ValueError, match="not associative"):
        tt.einsum("ab,ab,ab->", large, large, large, semiring=CAPPED.semiring)


def test_two_operands_need_no_laws(device):
    a, b = torch.tensor([[1.0, 5], [-2, 3]], device=device)
    assert tt.einsum("a,b->", a, b, semiring=MIN_TIMES.semiring) == -10


@given(
    multiply=st.sampled_from(
        [lambda x, y: y + x, lambda x, y: (x * x + y * y).sqrt(), lambda x, y: (x + y).clamp(max=9)]
    ),
    entries=st.lists(st.floats(0, 1e300), min_size=2, max_size=2),
    factors=st.integers(3, 5000),
)
def test_rounding_breaks_no_law(multiply, entries, factors):
    definition = Definition("", "min", trace(multiply, "multiply"), INF, 0)
    assert fault_on(definition, *sorted(entries), factors) is None
