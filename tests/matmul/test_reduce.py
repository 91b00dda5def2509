import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.definition import MINIMIZING, zero_of
from tests.support.layouts import LAYOUTS
from tests.support.reference import assert_identical
from tests.support.user_semirings import BITS, CHEBYSHEV, INF, LOPSIDED, MANHATTAN, whole_numbers

REFERENCES = {
    "max_plus": torch.amax,
    "min_max": torch.amin,
    "log": torch.logsumexp,
    CHEBYSHEV.semiring: torch.amax,
    LOPSIDED.semiring: torch.amin,
    MANHATTAN.semiring: torch.sum,
}


@given(
    shape=st.lists(st.sampled_from([1, 2, 3, 17, 40]), min_size=1, max_size=4),
    layout=st.sampled_from(list(LAYOUTS.values())),
    keepdim=st.booleans(),
    data=st.data(),
)
def test_any_dimensions_of_any_layout(device, shape, layout, keepdim, data):
    torch.manual_seed(0)
    x = layout(whole_numbers(*shape, device=device, low=0))
    dims = data.draw(st.lists(st.integers(-len(shape), -1), min_size=1, unique=True))
    for semiring, reference in REFERENCES.items():
        actual = tt.reduce(x, dims, semiring, keepdim=keepdim)
        expected = reference(x.double(), dims, keepdim).float()
        torch.testing.assert_close(actual, expected, rtol=1e-6 * (semiring == "log"), atol=0)


def test_every_built_in_semiring_and_dtype(device, algebra):
    semiring, dtype = algebra
    x = torch.tensor([[1, 0, 1], [0, 0, 0]], device=device).to(dtype)
    expected = [0, 0] if semiring in MINIMIZING else [1, 0]
    assert_identical(tt.reduce(x, 1, semiring), torch.tensor(expected).to(dtype))
    assert tt.reduce(x[:, :0], 1, semiring).tolist() == [zero_of(semiring, dtype)] * 2


@pytest.mark.parametrize("semiring", REFERENCES, ids=str)
def test_all_dimensions_and_none(device, semiring):
    x = whole_numbers(3, 4, device=device)
    for dim in None, ():
        torch.testing.assert_close(tt.reduce(x, dim, semiring), REFERENCES[semiring](x, (0, 1)))
    assert_identical(tt.reduce(x[0, 0], 0, semiring, keepdim=True), x[0, 0])
    assert tt.reduce(x[:0], 1, semiring).shape == (0,)


def test_no_entries_give_the_zero(device):
    x = torch.empty(2, 0, 3, device=device)
    for semiring, zero in ("log", -INF), (CHEBYSHEV.semiring, 0), (MANHATTAN.semiring, 0):
        assert tt.reduce(x, (1, 2), semiring, keepdim=True).tolist() == [[[zero]]] * 2


def test_a_sum_takes_the_dtypes_that_its_add_takes(device):
    x = torch.tensor([[1, 2, 8], [4, 4, 0]], device=device)
    assert tt.reduce(x, 1, BITS.semiring).tolist() == [11, 4]
    ratios = tt.define_semiring("ratios", lambda s, t: s + t, lambda x, y: x / y, 0)
    assert tt.reduce(x, 1, ratios).tolist() == [11, 8]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64], ids=str)
@pytest.mark.parametrize("dim", [0, 1, 2, (0, 2)], ids=str)
def test_many_short_runs(device, dtype, dim):
    x = torch.randint(-(2**62), 2**62, (1100, 800, 5), device=device).to(dtype)
    x[7, 8, 3] = math.nan if dtype.is_floating_point else 2**63 - 1
    for context in torch.enable_grad(), torch.autocast(device):
        with context:
            assert_identical(tt.reduce(x, dim), x.amax(dim))
            assert_identical(tt.reduce(x, dim, "min_plus"), x.amin(dim))


def test_nan_spreads(device):
    x = torch.tensor([[1, math.nan, 2], [1, 3, 2]], device=device)
    for semiring in REFERENCES:
        assert tt.reduce(x, 1, semiring).isnan().tolist() == [True, False]


@pytest.mark.parametrize("shape", [(2**22,), (3, 2**22 + 77)], ids=str)
def test_long_sums_stay_accurate(device, shape):
    x = torch.full(shape, 0.1, device=device)
    x[..., 0], x[..., -1] = 14, 15
    for semiring in MANHATTAN.semiring, "log":
        expected = REFERENCES[semiring](x.double(), -1).float()
        torch.testing.assert_close(tt.reduce(x, -1, semiring), expected, rtol=3e-6, atol=0)


@pytest.mark.parametrize(
    ("shape", "dim"), [((2**19, 17), 0), ((8000, 1030), 0), ((3, 2**21 + 5), 1)], ids=str
)
def test_a_users_sum_drifts_no_more_than_pytorchs(device, shape, dim):
    x = torch.full(shape, 0.1, device=device)
    exact = x.flatten()[0].double() * shape[dim]
    own, pytorchs = (
        (y / exact - 1).abs().max() for y in (tt.reduce(x, dim, MANHATTAN.semiring), x.sum(dim))
    )
    assert own <= max(1e-6 if device == "cpu" else 3e-6, pytorchs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_is_rounded_once(device, dtype):
    # Along either dimension alone, the small entry is lost in a sum that float16 cannot hold.
    signs = torch.tensor([[1, 1, 1], [1, -1, 1], [1, -1, -1], [-1, -1, -1]]).repeat(1, 3).T
    x = (signs[:, None] * 2.0**15).repeat(1, 2, 1).to(device, dtype)
    x[0, :, 0], x[0, :, 3] = 1, 0
    assert tt.reduce(x, (0, 2), MANHATTAN.semiring).tolist() == [1, 1]
    x = torch.randn(7, 500, 6, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    expected = x.double().logsumexp((0, 2))
    errors = (tt.reduce(x, (0, 2), "log") - expected).abs()
    assert (errors <= (expected.to(dtype) - expected).abs() + 1e-5).all()


@pytest.mark.parametrize("dim", [(1, 2), (2, 1)])
def test_the_first_best_entry_takes_the_gradient(device, dim):
    x = torch.tensor([[[1, 5], [5, 0]], [[-INF, -INF]] * 2], device=device, requires_grad=True)
    (gradient,) = torch.autograd.grad(tt.reduce(x, dim).sum(), x)
    assert gradient.tolist() == [[[0, 1], [0, 0]], [[0, 0], [0, 0]]]
    assert_identical(torch.func.jacfwd(lambda x: tt.reduce(x, dim).sum())(x), gradient)


def test_the_other_gradients(device):
    x = torch.randn(4, 5, 6, device=device, requires_grad=True)
    sums = tt.reduce(x, (0, 2), "log"), x.logsumexp((0, 2))
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in sums))
    with pytest.raises(NotImplementedError, match="has no gradient"):
        tt.reduce(x, 1, MANHATTAN.semiring).sum().backward()


@pytest.mark.parametrize("semiring", ["min_plus", "log", MANHATTAN.semiring], ids=str)
def test_vmap_and_compile(device, semiring):
    x = whole_numbers(4, 5, 6, device=device)

    def reduce(x):
        return tt.reduce(x, (-2, -1), semiring, keepdim=True)

    compiled = torch.compile(reduce, backend="aot_eager", fullgraph=True, dynamic=True)
    torch.testing.assert_close(torch.vmap(reduce)(x), reduce(x))
    torch.testing.assert_close(compiled(x), reduce(x))


class EveryReduction(torch.nn.Module):
    def forward(self, x):
        return [
            tt.reduce(x, dim, semiring, keepdim=keepdim)
            for semiring in ("log", "min_plus", MANHATTAN.semiring)
            for dim, keepdim in ((1, False), (-1, True), ((0, 2), True), (None, False))
        ]


@pytest.mark.parametrize("way", ["export", "strict export", "compile"])
def test_dynamic_sizes(device, way):
    model, example = EveryReduction(), whole_numbers(4, 5, 6, device=device)
    model(example)
    if way == "compile":
        program = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
        program(example)
    else:
        sizes = [[torch.export.Dim(name) for name in "abc"]]
        strict = way == "strict export"
        program = torch.export.export(model, (example,), dynamic_shapes=sizes, strict=strict)
        program = program.module()
    for shape in (9, 3, 2), (2, 300, 7):
        x = whole_numbers(*shape, device=device)
        with torch.compiler.set_stance("fail_on_recompile"):
            actual = program(x)
        torch.testing.assert_close(actual, model(x))


def test_a_keepdim_of_the_wrong_type():
    with pytest.raises(TypeError, match="keepdim is 'log', but must be True or False"):
        tt.reduce(torch.ones(2), 0, keepdim="log")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([1.0], 0), TypeError, "x is list"),
        ((torch.ones(2), 1), IndexError, r"dim is 1, but must be in the range \[-1, 0\]"),
        ((torch.ones(2), 0.0), TypeError, "integer"),
        ((torch.ones(2), "log"), TypeError, "dim is 'log', .* The semiring comes after it"),
        ((torch.ones(2), ""), TypeError, "dim is ''"),
        ((torch.ones(2), MANHATTAN.semiring), TypeError, "dim is Semiring"),
        ((torch.ones(2, 2), True), TypeError, "dim is bool"),
        ((torch.ones(2), 0, True), TypeError, "semiring is bool, but must be a name"),
        ((torch.ones(2), 0, torch.add), TypeError, "semiring is builtin_function"),
        ((torch.ones(2), (0, -1)), RuntimeError, "each dimension only once"),
        ((torch.ones(2), 0, "sum"), ValueError, "accepted semirings"),
        ((torch.ones(2), 0, "or_and"), RuntimeError, "accepted dtypes in or_and are bool"),
    ],
)
def test_errors(arguments, error, message):
    with pytest.raises(error, match=message):
        tt.reduce(*arguments)


@pytest.mark.parametrize(("shape", "dim"), [((3, 4, 5), (0, 2)), ((2**22,), (0,))], ids=str)
def test_an_offset_costs_the_gradient_in_log_no_accuracy(device, shape, dim):
    torch.manual_seed(0)
    x = (torch.randn(shape, device=device) - 1e6).requires_grad_()
    (actual,) = torch.autograd.grad(tt.reduce(x, dim, "log").sum(), x)
    (expected,) = torch.autograd.grad(x.double().logsumexp(dim).sum(), x)
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=0)
