"""The gradients of products in log with a small K and N, which come from one kernel."""

import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

import torch_tropical as tt
from benchmarks.memory import peak_bytes
from tests.support.code_paths import AUTOMATIC, OPS, forcing
from tests.support.data_kinds import sprinkle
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
# Whole matrices and segments, each with a ragged end; then a small left operand.
SHAPES = [
    ((43, 6, 6), (43, 6, 6)),
    ((150, 1, 16), (150, 16, 16)),
    ((5, 32, 3), (5, 3, 1)),
    ((3, 33, 9), (3, 9, 5)),
    ((1001, 4), (4, 4)),
    ((7, 2, 20, 2), (2, 1)),
    ((3, 5), (4, 5, 70)),
    ((2, 16, 8), (2, 8, 300)),
]


def paths_of(device):
    return [{"isa": isa} for isa in OPS._cpu_isas()] if device == "cpu" else [AUTOMATIC]


def gradients(product, a, b, grad):
    leaves = [x.detach().requires_grad_() for x in (a, b)]
    return torch.autograd.grad(product(*leaves, "log"), leaves, grad)


def with_normalizers(a, b, semiring):
    return OPS._sum_terms(None, a, b, semiring)[0]


@pytest.mark.parametrize("dtype", TOLERANCES, ids=name_of)
@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_shapes(device, dtype, shapes):
    a, b = log_operands(*shapes, "half_zero", dtype, device)
    assert_log_product_is_right(a, b, paths=paths_of(device))


@given(
    sizes=st.tuples(st.integers(1, 140), st.integers(1, 17), st.integers(1, 17)),
    batches=st.sampled_from([((), ()), ((3,), ()), ((), (2,)), ((2, 1), (3,)), ((23,), (23,))]),
    kind=st.sampled_from(list(LOG_KINDS)),
    dtype=st.sampled_from(FLOATS),
    layouts=st.tuples(*[st.sampled_from(list(LAYOUTS))] * 2),
    is_tall=st.booleans(),
    data=st.data(),
)
def test_any_narrow_product(device, sizes, batches, kind, dtype, layouts, is_tall, data):
    m, n, k = sizes if is_tall else (sizes[1], sizes[0], sizes[2])
    operands = log_operands((*batches[0], m, k), (*batches[1], k, n), kind, dtype, device)
    a, b = (LAYOUTS[layout](x) for layout, x in zip(layouts, operands, strict=True))
    assert_log_product_is_right(a, b, paths=[data.draw(st.sampled_from(paths_of(device)))])


@pytest.mark.parametrize("exponent", [3, 9, 30])
def test_huge_entries_share_by_their_exact_terms(device, exponent):
    a, b = log_operands((50, 5, 7), (50, 7, 3), "normal", torch.float32, device)
    assert_log_product_is_right(a.sign() * 10.0**exponent, b, paths=paths_of(device))


def test_special_entries_give_what_the_general_kernels_give(device):
    torch.manual_seed(0)
    a, b = (
        sprinkle(sprinkle(torch.randn(shape), 0.3, -INF), 0.01, INF, NAN, 3e38, -3e38).to(device)
        for shape in [(500, 3, 3), (500, 3, 2)]
    )
    grad = sprinkle(torch.rand(500, 3, 2), 0.5, 0).to(device)
    values = tt.matmul(a, b, "log")
    assert values.isnan().any() and values.isposinf().any() and values.isneginf().any()  # noqa: PT018
    torch.testing.assert_close(values, Eager.matmul(a, b, "log"), equal_nan=True)
    expected = gradients(with_normalizers, a, b, grad)
    for path in paths_of(device):
        with forcing(device, path):
            torch.testing.assert_close(gradients(tt.matmul, a, b, grad), expected, equal_nan=True)


def test_a_long_sum_of_rows_does_not_drift(device):
    rows = 2**20 + 5
    a, b = torch.zeros(rows, 3, device=device), torch.zeros(3, 2, device=device)
    of_b = gradients(tt.matmul, a, b, a.new_full((rows, 2), 0.1))[1]
    torch.testing.assert_close(of_b, torch.full_like(b, rows / 30), rtol=2e-6, atol=0)


@pytest.mark.parametrize(("k", "n"), [(1, 1), (2, 1), (5, 7)])
def test_the_bits_are_the_same_on_any_number_of_threads(set_threads, k, n):
    a, b = log_operands((2**21 // k, k), (k, n), "normal", torch.float32, "cpu")
    grad = torch.randn(len(a), n)
    set_threads(1)
    expected = gradients(tt.matmul, a, b, grad)
    for threads in 2, 5:
        set_threads(threads)
        torch.testing.assert_close(gradients(tt.matmul, a, b, grad), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "shapes", [((40_000, 6, 5), (40_000, 5, 3)), ((2, 300_001, 3), (2, 3, 4))], ids=str
)
def test_enough_rows_for_a_block_to_take_several_rounds(device, shapes):
    a, b = log_operands(*shapes, "normal", torch.float64, device)
    grad = torch.rand(*a.shape[:-1], b.shape[-1]).to(a)
    expected = [x.float() for x in gradients(Eager.matmul, a, b, grad)]
    actual = gradients(tt.matmul, a.float(), b.float(), grad.float())
    torch.testing.assert_close(list(actual), expected)


def test_a_backward_pass_that_is_traced_or_transformed(device):
    a, b = log_operands((5, 4), (4, 3), "normal", torch.float64, device)
    grad = torch.rand(5, 3).to(a)
    expected = gradients(Eager.matmul, a, b, grad)
    traced = make_fx(lambda *x: gradients(tt.matmul, *x))(a, b, grad)
    torch.testing.assert_close(traced(a, b, grad), expected)
    assert traced(*(x.to("meta") for x in (a, b, grad)))[1].shape == b.shape

    values = tt.matmul(a.requires_grad_(), b, "log")
    backward = partial(torch.autograd.grad, values, a, retain_graph=True)
    torch.testing.assert_close(torch.func.jvp(backward, (grad,), (grad,))[1][0], expected[0])
    with torch.inference_mode():
        torch.testing.assert_close(backward(grad[None], is_grads_batched=True)[0][0], expected[0])


def test_no_normalizers_are_kept(device):
    a, b = log_operands((2**12, 4, 4), (2**12, 4, 4), "normal", torch.float32, device)
    assert peak_bytes(lambda: tt.matmul(a.requires_grad_(), b, "log"), device) < 4 * a.nbytes


@pytest.mark.parametrize(
    "shapes",
    [
        ((2, 3, 17), (2, 17, 3), (2, 3, 3)),
        ((2, 3, 4), (2, 4, 17), (2, 3, 17)),
        ((2, 3, 4), (1, 4, 5), (2, 3, 5)),
        ((3, 4), (4, 5), (3, 5)),
        ((2, 0, 4), (2, 4, 5), (2, 0, 5)),
        ((2, 3, 4), (2, 4, 5), (2, 3, 4)),
    ],
    ids=str,
)
def test_the_operator_refuses_other_shapes(device, shapes):
    a, b, grad = (torch.zeros(shape, device=device) for shape in shapes)
    with pytest.raises(RuntimeError, match=r"must be batches of matrices|grad must have"):
        OPS._narrow_log_gradients(grad, a, b)
