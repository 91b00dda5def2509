"""The backward kernel against the reference."""

import itertools

import pytest
import torch

import torch_tropical as tt
from tests.support.data_kinds import NAN
from tests.support.layouts import LAYOUTS
from tests.support.operands import FLOATS, SEMIRINGS, make_operands, name_of
from tests.support.reference import assert_gradients_are_right, assert_identical

SHAPES = [
    ((3, 4), (4, 2)),
    ((4,), (4,)),
    ((4,), (2, 4, 3)),
    ((2, 3, 4), (4,)),
    ((2, 1, 2, 3), (3, 3, 2)),
    ((2, 0), (0, 3)),
    ((0, 2), (2, 3)),
]


def leaves(a_shape, b_shape, device, kind="normal", dtype=torch.float64):
    operands = make_operands(a_shape, b_shape, kind, "max_plus", dtype, device)
    return [x.requires_grad_() for x in operands]


@pytest.mark.usefixtures("either_mode")
def test_gradients_equal_the_reference(device, semiring, dtype):
    for shapes in [*SHAPES, ((70, 45), (45, 67)), ((3, 1, 33, 2), (2, 2, 35))]:
        a, b = make_operands(*shapes, "ties", semiring, dtype, device)
        assert_gradients_are_right(a, b, semiring)


@pytest.mark.usefixtures("either_mode")
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((20_000, 3), (3, 5)),
        ((5, 3), (3, 20_000)),
        ((100_000, 4), (4, 4)),
        ((600, 1), (1, 300)),
        ((3000, 6, 6), (3000, 6, 6)),
        ((20, 32, 32), (20, 32, 32)),
        ((3000, 2, 3), (3, 2)),
        ((2, 3), (3000, 3, 1)),
        ((90, 7, 20), (20, 37)),
        ((3, 1, 300, 9), (4, 9, 40)),
        ((130, 2100), (2100, 11)),
        ((2, 9000), (9000, 150)),
        ((2, 70_000), (70_000, 3)),
        ((3000,), (3000, 300)),
        ((300, 3000), (3000,)),
    ],
    ids=str,
)
def test_gradients_of_long_lines(device, a_shape, b_shape):
    """On CUDA these reach each way of sharing a gradient's lines among blocks."""
    for semiring, dtype in zip(SEMIRINGS, [*FLOATS, torch.float32], strict=True):
        a, b = make_operands(a_shape, b_shape, "ties", semiring, dtype, device)
        assert_gradients_are_right(a, b, semiring)


@pytest.mark.usefixtures("either_mode")
def test_every_output_has_the_same_winner(device, semiring, dtype):
    a = torch.zeros(300, 5, dtype=dtype, device=device)
    a[:, 3] = -1 if semiring.startswith("min") else 1
    assert_gradients_are_right(a, 2 * a[:1].T.expand(5, 400), semiring)


@pytest.mark.usefixtures("either_mode")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=name_of)
def test_half_gradients_accumulate_in_float32(device, dtype):
    """A sum of ones in half precision would stall at 2048 or 256."""
    a = torch.zeros(3, 2048, 1, dtype=dtype, device=device)

    def total(b, c):
        return tt.addmm(c, a, b).float().sum()

    inputs = a.new_ones(1, 2).requires_grad_(), a.new_tensor([0, 2]).requires_grad_()
    for grad_b, grad_c in [
        torch.autograd.grad(total(*inputs), inputs),
        torch.autograd.grad(total(*inputs), inputs, create_graph=True),
        torch.func.grad(total, (0, 1))(*inputs),
    ]:
        assert (grad_b.tolist(), grad_c.tolist()) == ([[6144, 0]], [0, 6144])


@pytest.mark.parametrize("semiring", ["max_min", "min_max"])
def test_the_entry_that_sets_the_term_takes_its_gradient(device, semiring):
    sets, other = (1, 2) if semiring == "max_min" else (2, 1)
    pairs = [(sets, other), (other, sets), (1, 1), (0.0, -0.0), (NAN, 1), (1, NAN), (NAN, NAN)]
    a, b = torch.tensor(pairs, device=device).T.reshape(2, -1, 1, 1)

    def total(a, b):
        return tt.matmul(a, b, semiring).sum()

    inputs = a.requires_grad_(), b.requires_grad_()
    for grad_a, grad_b in [
        torch.autograd.grad(total(*inputs), inputs),
        torch.func.grad(total, (0, 1))(*inputs),
    ]:
        assert grad_a.flatten().tolist() == [1, 0, 1, 1, 1, 0, 1]
        assert_identical(grad_b, 1 - grad_a)


@pytest.mark.usefixtures("either_mode")
def test_gradients_in_any_layout(device, semiring):
    a, b = make_operands((2, 9, 21), (2, 21, 10), "ties", semiring, torch.float32, device)
    for layout in LAYOUTS.values():
        assert_gradients_are_right(layout(a), layout(b), semiring)


@pytest.mark.parametrize("kind", ["mostly_zero", "infinities", "nan"])
def test_gradients_with_special_values(device, semiring, kind):
    for dtype, create_graph in itertools.product(FLOATS, [False, True]):
        a, b = make_operands((20, 50), (50, 21), kind, semiring, dtype, device)
        assert_gradients_are_right(a.round(), b.round(), semiring, create_graph=create_graph)


def test_deterministic_gradients_repeat_bit_for_bit(device, dtype):
    a, b = leaves((6, 300, 3), (3, 300), device, dtype=dtype)
    grad = torch.randn(6, 300, 300, dtype=dtype, device=device)
    torch.use_deterministic_algorithms(True)
    try:
        first, *rest = (torch.autograd.grad(tt.matmul(a, b), (a, b), grad) for _ in range(5))
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(rest, [first] * 4, rtol=0, atol=0)


def test_every_mode_at_the_longest_k_of_int16_indices(device):
    k = 2**15
    a = torch.arange(float(k), device=device, requires_grad=True)

    def product(a):
        return tt.matmul(a, a)

    for gradient in [
        *torch.autograd.grad(product(a), a),
        *torch.autograd.grad(product(a), a, create_graph=True),
        torch.func.grad(product)(a),
    ]:
        assert_identical(gradient, 2.0 * (a == k - 1))
    assert torch.func.jvp(product, (a,), (torch.ones_like(a),))[1] == 2


@pytest.mark.usefixtures("either_mode")
@pytest.mark.parametrize(
    ("rows", "k", "columns"), [(2**24, 2, 2), (2**20, 100, 2), (2**17, 4, 300)]
)
def test_a_gradient_with_many_senders_does_not_drift(device, rows, k, columns):
    a, b = torch.zeros(k, device=device).expand(rows, k), torch.zeros(k, columns, device=device)
    c = tt.matmul(a, b.requires_grad_())
    grad = torch.full_like(c, 0.1)
    transformed = torch.func.vjp(lambda b: tt.matmul(a, b), b)[1](grad)[0] if k == 2 else None
    for gradient in torch.autograd.grad(c, b, grad)[0], transformed:
        if gradient is not None:
            assert gradient[0].tolist() == pytest.approx([0.1 * rows] * columns, rel=1e-4)
