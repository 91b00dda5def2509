import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import torch_tropical as tt
from tests.operands import LAYOUTS, make_operands
from tests.reference import assert_gradients_are_right, assert_identical

BACKWARD = torch.ops.torch_tropical._matmul_backward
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
        ((600, 1), (1, 300)),
        ((90, 7, 20), (20, 37)),
        ((3, 1, 300, 9), (4, 9, 40)),
        ((530, 2100), (2100, 11)),
        ((3, 9000), (9000, 1200)),
        ((2, 70_000), (70_000, 3)),
        ((3000,), (3000, 500)),
        ((500, 3000), (3000,)),
    ],
)
def test_gradients_of_long_lines(device, semiring, dtype, a_shape, b_shape):
    """On CUDA these reach each way of sharing a gradient's lines among blocks."""
    a, b = make_operands(a_shape, b_shape, "ties", semiring, dtype, device)
    assert_gradients_are_right(a, b, semiring)


@pytest.mark.usefixtures("either_mode")
def test_every_output_has_the_same_winner(device):
    a, b = torch.zeros(300, 5, device=device), torch.zeros(5, 400, device=device)
    a[:, 3] = 1
    assert_gradients_are_right(a, b, "max_plus")


def test_higher_derivatives_do_not_expand_a_broadcast_operand():
    a, b = leaves((64, 1, 128), (128, 128), "cpu")
    with torch.profiler.profile(profile_memory=True) as profile:
        torch.autograd.grad(tt.matmul(a, b).square().sum(), b, create_graph=True)
    assert max(event.self_cpu_memory_usage for event in profile.events()) < 8 * b.nbytes


@pytest.mark.usefixtures("either_mode")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_gradients_in_any_layout(device, semiring, layout):
    a, b = make_operands((2, 9, 21), (2, 21, 10), "ties", semiring, torch.float32, device)
    assert_gradients_are_right(LAYOUTS[layout](a), LAYOUTS[layout](b), semiring)


@pytest.mark.parametrize("kind", ["mostly_zero", "infinities", "nan"])
def test_gradients_with_special_values(forced_device, semiring, kind):
    a, b = make_operands((20, 50), (50, 21), kind, semiring, torch.float32, forced_device)
    assert_gradients_are_right(a.round(), b.round(), semiring)


@pytest.mark.parametrize(("a_shape", "b_shape"), SHAPES)
def test_gradcheck(device, semiring, a_shape, b_shape):
    operands = leaves(a_shape, b_shape, device)

    def values(a, b):
        return tt.matmul(a, b, semiring)

    def values_with_indices(a, b):
        return tt.matmul_with_indices(a, b, semiring).values

    # Atomic additions on CUDA come in any order.
    assert gradcheck(values, operands, check_forward_ad=True, nondet_tol=1e-12)
    assert gradcheck(values_with_indices, operands, check_forward_ad=True, nondet_tol=1e-12)
    assert gradgradcheck(values, operands, check_fwd_over_rev=True, nondet_tol=1e-12)


@pytest.mark.parametrize("wanted", [0, 1])
def test_one_gradient_alone(device, semiring, wanted):
    operands = leaves((5, 6), (6, 7), device, "ties")
    both = torch.autograd.grad(tt.matmul(*operands, semiring).sum(), operands)
    operands[1 - wanted].requires_grad_(False)
    tt.matmul(*operands, semiring).sum().backward()
    assert_identical(operands[wanted].grad, both[wanted])
    assert operands[1 - wanted].grad is None


def test_deterministic_gradients_repeat_bit_for_bit(device):
    a, b = leaves((6, 300, 3), (3, 300), device, dtype=torch.float32)
    grad = torch.randn(6, 300, 300, device=device)
    torch.use_deterministic_algorithms(True)
    try:
        first, *rest = (torch.autograd.grad(tt.matmul(a, b), (a, b), grad) for _ in range(5))
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(rest, [first] * 4, rtol=0, atol=0)


@pytest.mark.parametrize("function", [tt.matmul, tt.matmul_with_indices])
@pytest.mark.parametrize(("k", "index_dtype"), [(32768, torch.int16), (32769, torch.int32)])
def test_max_plus_saves_only_narrow_indices(device, function, k, index_dtype):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        function(*leaves((2, k), (k, 3), device))
    assert [(x.dtype, x.shape) for x in saved] == [(index_dtype, (2, 3))]


def test_editing_an_operand_is_an_error_where_its_values_are_needed(device):
    a, b = (x.clone() for x in leaves((2, 3), (3, 2), device))
    values = tt.matmul(a, b, "max_times")
    b.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        values.sum().backward()


@pytest.mark.parametrize("deterministic", [False, True])
def test_the_backward_kernel_ignores_indices_out_of_range(device, semiring, deterministic):
    a, b = torch.ones(1, 3, device=device), torch.ones(3, 5, device=device)
    indices = torch.tensor([[3, -2, 2**40, -(2**63), 1]], device=device)
    grad_a, grad_b = BACKWARD(b[:1], indices, a, b, semiring, True, True, deterministic)
    assert grad_a.tolist() == [[0, 1, 0]]
    assert grad_b.nonzero().tolist() == [[1, 4]]


def test_training_recovers_a_max_plus_map(device):
    torch.manual_seed(0)
    x, truth = 3 * torch.randn(512, 6, device=device), torch.randn(6, 4, device=device)
    weight = torch.zeros_like(truth, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=4)
    for _ in range(150):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(tt.matmul(x, weight), tt.matmul(x, truth)).backward()
        optimizer.step()
    torch.testing.assert_close(weight.detach(), truth, rtol=0, atol=1e-2)
