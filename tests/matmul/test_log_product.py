"""The product in the log semiring: values and first derivatives, on every code path."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from benchmarks.memory import peak_bytes
from tests.support.code_paths import AUTOMATIC, every_path_of_sums, forcing
from tests.support.eager import Eager
from tests.support.layouts import LAYOUTS
from tests.support.log_reference import (
    LOG_KINDS,
    TOLERANCES,
    assert_log_product_is_right,
    log_operands,
)
from tests.support.operands import FLOATS, name_of

INF, NAN = math.inf, math.nan
FULL_PRECISION = pytest.mark.parametrize("dtype", TOLERANCES, ids=name_of)


def on_every_path(device):
    for path in every_path_of_sums(device):
        with forcing(device, path):
            yield path


def with_gradients(a, b, device, grad=None):
    a, b = (torch.tensor(x, device=device, requires_grad=True) for x in (a, b))
    values = tt.matmul(a, b, "log")
    seed = torch.ones_like(values) if grad is None else values.new_tensor(grad)
    return [x.tolist() for x in (values, *torch.autograd.grad(values, (a, b), seed))]


@pytest.mark.parametrize("kind", LOG_KINDS)
def test_every_kind_of_data(device, dtype, kind):
    a, b = log_operands((2, 37, 45), (45, 70), kind, dtype, device)
    assert_log_product_is_right(a, b)
    assert_log_product_is_right(a[0, :5], b, c=b[0], paths=[AUTOMATIC, {"sums": "factored"}])
    a, b = log_operands((99, 5, 6), (99, 6, 7), kind, dtype, device)
    assert_log_product_is_right(a, b, c=b[:, :5], paths=every_path_of_sums(device)[-1:])


@pytest.mark.parametrize(
    "shapes",
    [
        ((1, 1), (1, 1)),
        ((131, 17), (17, 133)),
        ((301, 3, 4), (301, 4, 5)),
        ((2100, 2), (2, 3)),
        ((1, 700), (700, 65)),
        ((65, 700), (700, 1)),
        ((3, 9001), (9001, 2)),
        ((3, 1, 2, 17, 18), (4, 1, 18, 19)),
    ],
    ids=str,
)
def test_shapes(device, shapes):
    assert_log_product_is_right(*log_operands(*shapes, "some_wide", torch.float32, device))


@given(
    sizes=st.tuples(*[st.integers(1, 4) | st.integers(1, 70)] * 3),
    batches=st.sampled_from([((), ()), ((3,), ()), ((), (2,)), ((2, 1), (3,)), ((4,), (4,))]),
    kind=st.sampled_from(list(LOG_KINDS)),
    dtype=st.sampled_from(FLOATS),
    layouts=st.tuples(*[st.sampled_from(list(LAYOUTS))] * 2),
    addend=st.sampled_from([None, "row", "whole"]),
    data=st.data(),
)
def test_any_product(device, sizes, batches, kind, dtype, layouts, addend, data):
    m, n, k = sizes
    operands = log_operands((*batches[0], m, k), (*batches[1], k, n), kind, dtype, device)
    a, b = (LAYOUTS[layout](x) for layout, x in zip(layouts, operands, strict=True))
    c = addend and log_operands((n,), (m, n), kind, dtype, device, 1)[addend == "whole"]
    path = data.draw(st.sampled_from(every_path_of_sums(device)))
    assert_log_product_is_right(a, b, c, [path])


@FULL_PRECISION
@pytest.mark.parametrize("exponent", [-3, 0, 1, 2, 3, 6, 9, 12, 20, 30, None])
def test_entries_of_any_size(device, dtype, exponent):
    """Ties and near ties make the weights tell. None mixes all sizes."""
    a, b = log_operands((19, 31), (31, 21), "normal", dtype, device)
    if exponent is None:
        a, b = (x * 10 ** torch.randint_like(x, -3, 31) for x in (a, b))
    else:
        a, b = a * 10.0**exponent, b * 10.0**exponent
    a[:9], b[:, :9] = a[:9, :1].clone(), torch.randn(31, 9).to(b)
    a[9, ::2], b[::2, 9] = a.max(), b.max()
    assert_log_product_is_right(a, b)
    assert_log_product_is_right(a, b, c=a[:, :1])


@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
def test_the_setting_for_tf32_changes_nothing(device, precision):
    a, b = log_operands((150, 130), (130, 140), "normal", torch.float32, device)
    with forcing(device, {"sums": "factored"}):
        expected = tt.matmul(a, b, "log")
        torch.set_float32_matmul_precision(precision)
        try:
            assert torch.equal(tt.matmul(a, b, "log"), expected)
            assert_log_product_is_right(a, b, paths=[{}])
        finally:
            torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("pattern", ["equal", "one_large", "rising"])
def test_long_sums_do_not_drift(device, pattern):
    k = 2**18
    b = {
        "equal": torch.full((k,), -2.3).index_fill(0, torch.tensor(0), 0),
        "one_large": torch.full((k,), -16.7).index_fill(0, torch.tensor(0), 0),
        "rising": torch.arange(k) * 1e-4 - 26,
    }[pattern].to(device)
    expected = b.double().logsumexp(0).item()
    for _ in on_every_path(device):
        values = tt.matmul(b.new_zeros(()).expand(2, k), b[:, None].expand(k, 3), "log")
        assert (values.double() - expected).abs().max() < 2e-5


def test_terms_that_underflow_a_real_product(device):
    for _ in on_every_path(device):
        value, of_a, of_b = with_gradients([0.0, -6000], [-6000.0, 0], device)
        assert value == pytest.approx(-6000 + math.log(2), abs=5e-4)
        assert of_a == of_b == [0.5, 0.5]


def test_infinities_and_nan(device):
    for _ in on_every_path(device):
        values, of_a, of_b = with_gradients([[-INF, -INF], [0, -INF]], [1.0, 2], device, [NAN, 1])
        assert (values[0], of_a[0]) == (-INF, [0, 0])
        assert [values[1], *of_a[1], *of_b] == pytest.approx([1, 1, 0, 1, 0])
        assert with_gradients([2e38], [2e38], device) == [INF, [1], [1]]
        assert with_gradients([-2e38], [-2e38], device) == [-INF, [0], [0]]
        assert with_gradients([INF, 1, INF], [0.0, 0, 0], device)[:2] == [INF, [0.5, 0, 0.5]]
        assert with_gradients([2e38, 0], [-2e38, 2e38], device)[0] == pytest.approx(2e38)
        for a, b in ([NAN, 1], [0.0, 0]), ([INF, 1], [-INF, 0]), ([-INF, NAN], [0, -INF]):
            assert math.isnan(with_gradients(a, b, device)[0])
        # A NaN that gets no gradient sends none.
        values, _, of_b = with_gradients([[NAN, 0], [0, 0]], [0.0, 0], device, [0, 1])
        assert math.isnan(values[0])
        assert of_b == pytest.approx([0.5, 0.5])


def test_special_values_spoil_only_their_own_outputs(device):
    a, b = log_operands((40, 33), (33, 35), "half_zero", torch.float32, device)
    a[3, 5], a[7, 1], b[2, 9], b[30, 30] = NAN, INF, NAN, INF
    for _ in on_every_path(device):
        torch.testing.assert_close(
            tt.matmul(a, b, "log"), Eager.matmul(a, b, "log"), equal_nan=True
        )


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_gradients_of_any_size(device, size):
    a, b = log_operands((20, 30), (30, 20), "some_wide", torch.float32, device)
    leaves = [x.requires_grad_() for x in (a, b)]
    for _ in on_every_path(device):
        values = tt.matmul(*leaves, "log").sum()
        expected = torch.autograd.grad(values, leaves, retain_graph=True)
        actual = [x / size for x in torch.autograd.grad(values * size, leaves)]
        torch.testing.assert_close(actual, list(expected), rtol=1e-4, atol=1e-5)
        if size > 1:
            tangents = torch.full_like(a, size), torch.zeros_like(b)
            change = torch.func.jvp(lambda *x: tt.matmul(*x, "log"), (a, b), tangents)[1]
            torch.testing.assert_close(change / size, torch.ones_like(change), rtol=1e-4, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=name_of)
def test_half_precision_rounds_once(device, dtype):
    a, b = log_operands((30, 50), (50, 20), "normal", dtype, device)
    for _ in on_every_path(device):
        wide = tt.addmm(b[0].float(), a.float(), b.float(), "log")
        assert torch.equal(tt.addmm(b[0], a, b, "log"), wide.to(dtype))


@pytest.mark.parametrize(
    "shapes",
    [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 4, 3), (3,)), ((0, 3), (3, 2)), ((2, 0), (0, 3))],
    ids=str,
)
def test_vectors_and_empty_dimensions(device, shapes):
    def results(way):
        a, b = (x.requires_grad_() for x in log_operands(*shapes, "normal", torch.float64, device))
        c = a.new_ones((), requires_grad=True)
        plain, with_addend = way.matmul(a, b, "log"), way.addmm(c, a, b, "log")
        return plain, with_addend, torch.autograd.grad(with_addend.sum(), (c, a, b))

    torch.testing.assert_close(results(tt), results(Eager))


def test_out_may_be_the_addend(device):
    a, b = log_operands((40, 33), (33, 35), "some_wide", torch.float32, device)
    c = 40 * torch.randn(40, 35).to(a)
    for _ in on_every_path(device):
        out = c.clone()
        assert torch.equal(tt.addmm(out, a, b, "log", out=out), tt.addmm(c, a, b, "log"))
        assert torch.equal(tt.matmul(a, b, "log", out=out), tt.matmul(a, b, "log"))


def test_gradients_are_repeatable(device):
    a, b = log_operands((300, 200), (200, 310), "some_wide", torch.float32, device)
    leaves = [x.requires_grad_() for x in (a, b)]
    first, second = (torch.autograd.grad(tt.matmul(a, b, "log").sum(), leaves) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["normal", "wide"])
def test_no_derivative_stores_the_terms(device, kind):
    a, b = log_operands((256, 256), (256, 256), kind, torch.float32, device)

    def second_derivative():
        x = a.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(tt.matmul(x, b, "log").sum(), x, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), x)

    assert peak_bytes(second_derivative, device) < 48 * a.nbytes


def test_a_broadcast_operand_is_not_copied_for_each_batch(device):
    a, b = log_operands((200, 8, 512), (512, 512), "normal", torch.float16, device)
    assert peak_bytes(lambda: tt.matmul(a, b.expand(200, -1, -1), "log"), device) < 20 * a.nbytes


@pytest.mark.parametrize("where", ["real", "meta"])
def test_errors(device, way, where):
    a = torch.ones(2, 2, device=device if where == "real" else where)
    with pytest.raises(ValueError, match="'log', which has no winning term and so no indices"):
        way.matmul_with_indices(a, a, "log")
    with pytest.raises(RuntimeError, match=r"int32, but .* in log are float16, .*, float64$"):
        way.matmul(a.int(), a.int(), "log")
    with pytest.raises(RuntimeError, match="inner sizes must be equal"):
        way.matmul(a.requires_grad_(), a[:1], "log")


def test_editing_an_operand_before_backward_is_an_error(device):
    a, b = torch.ones(2, 2, device=device, requires_grad=True), torch.ones(2, 2, device=device)
    values = tt.matmul(a, b, "log")
    values.add_(1)  # The output itself is not needed.
    values.sum().backward(retain_graph=True)
    b.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        values.sum().backward()
