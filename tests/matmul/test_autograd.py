"""What autograd computes, saves and refuses."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import torch_tropical as tt
from tests.matmul.test_gradients import SHAPES, leaves
from tests.support.eager import Eager
from tests.support.observing import largest_allocation
from tests.support.reference import assert_identical


def test_higher_derivatives_do_not_expand_a_broadcast_operand():
    a, b = leaves((64, 1, 128), (128, 128), "cpu")
    loss = tt.matmul(a, b).square().sum()
    assert (
        largest_allocation(lambda: torch.autograd.grad(loss, b, create_graph=True)) < 8 * b.nbytes
    )


def test_function_transforms_do_not_copy_an_expanded_half_operand():
    a, b = torch.randn(64, 1, 128).half(), torch.randn(128, 128).half().expand(64, -1, -1)
    gradient = torch.func.grad(lambda a: tt.matmul(a, b, "max_times").sum())
    assert largest_allocation(lambda: gradient(a)) < b.nbytes / 8


@pytest.mark.parametrize(("a_shape", "b_shape"), SHAPES)
def test_gradcheck(device, semiring, a_shape, b_shape):
    operands = leaves(a_shape, b_shape, device)

    def values(a, b):
        return tt.matmul(a, b, semiring)

    def values_with_indices(a, b):
        return tt.matmul_with_indices(a, b, semiring).values

    # Atomic additions on CUDA come in any order. Fast mode cannot take infinite outputs.
    options = {"nondet_tol": 1e-12, "fast_mode": a_shape[-1] > 0}
    assert gradcheck(values, operands, check_forward_ad=True, **options)
    assert gradcheck(values_with_indices, operands, check_forward_ad=True, **options)
    assert gradgradcheck(values, operands, check_fwd_over_rev=True, **options)


@pytest.mark.parametrize("wanted", [0, 1])
def test_one_gradient_alone(device, semiring, wanted):
    operands = leaves((5, 6), (6, 7), device, "ties")
    both = torch.autograd.grad(tt.matmul(*operands, semiring).sum(), operands)
    operands[1 - wanted].requires_grad_(False)
    tt.matmul(*operands, semiring).sum().backward()
    assert_identical(operands[wanted].grad, both[wanted])
    assert operands[1 - wanted].grad is None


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


def test_a_vectorized_jacobian_keeps_its_graph(device, semiring):
    torch.manual_seed(0)
    a, b = torch.randn(3, 4, device=device, requires_grad=True), torch.randn(4, 5, device=device)

    def second_derivative(matmul):
        def rows(a):
            return matmul(a, b, semiring).square().sum(1)

        jacobian = torch.autograd.functional.jacobian(rows, a, create_graph=True, vectorize=True)
        return torch.autograd.grad(jacobian.sum(), a)

    torch.testing.assert_close(second_derivative(tt.matmul), second_derivative(Eager.matmul))


def test_inference_mode_records_nothing_even_with_grad_enabled(way, device):
    a, b = leaves((3, 4), (4, 3), device)
    with torch.inference_mode(), torch.enable_grad():
        results = way.matmul(a, b), way.matmul_with_indices(a, b)[0], way.addmm(a[:, :3], a, b)
    assert not any(x.requires_grad for x in results)
    assert_identical(results[0], Eager.matmul(a, b, "max_plus"))
