"""Small cases worked out by hand, each a way in which a tropical product is easy to get wrong."""

import pytest
import torch

import torch_tropical as tt
from tests.operands import INF, NAN
from tests.reference import assert_identical


@pytest.mark.parametrize(
    ("semiring", "row", "column", "value", "index"),
    [
        ("max_plus", [-2e9], [0], -2e9, 0),
        ("max_plus", [1, NAN, 5], [0, 0, 0], NAN, 1),
        ("max_plus", [INF, -INF, NAN], [0, INF, 0], NAN, 1),
        ("max_plus", [-INF, 1], [0, -INF], -INF, -1),
        ("max_plus", [1, INF, INF], [0, 0, 0], INF, 1),
        ("max_plus", [-0.0, 0.0], [-0.0, 0.0], 0, 0),
        ("max_plus", [], [], -INF, -1),
        ("min_plus", [0, 1], [0, -1], 0, 0),
        ("min_plus", [0] + [5] * 40 + [1], [0] + [5] * 40 + [-1], 0, 0),
        ("min_plus", [INF, 1], [0, INF], INF, -1),
        ("min_plus", [1, -INF], [0, 0], -INF, 1),
        ("min_plus", [], [], INF, -1),
        ("max_times", [-3, -2], [1, 1], -2, 1),
        ("max_times", [-3, 2], [-3, 2], 9, 0),
        ("max_times", [0, 0], [1, 1], 0, 0),
        ("max_times", [-INF, -INF], [1, 1], -INF, 0),
        ("max_times", [1, 0], [1, INF], NAN, 1),
        ("max_times", [], [], 0, -1),
    ],
)
def test_dot_product(forced_device, dtype, semiring, row, column, value, index):
    a, b = (torch.tensor(x, dtype=dtype, device=forced_device) for x in (row, column))
    values, indices = tt.matmul_with_indices(a, b, semiring)
    assert_identical(values, torch.tensor(value, dtype=dtype))
    assert_identical(tt.matmul(a, b, semiring), values)
    assert indices == index


def test_transposed_operand_with_infinities(forced_device):
    a = torch.tensor([[-INF, 2], [-2, -INF]], device=forced_device, requires_grad=True)
    values, indices = tt.matmul_with_indices(a.T, a)
    assert values.tolist() == [[-4, -INF], [-INF, 4]]
    assert indices.tolist() == [[1, -1], [-1, 0]]
    values.backward(torch.ones_like(values))
    assert a.grad.tolist() == [[0, 2], [2, 0]]


def test_float64_is_compared_in_float64(forced_device):
    a = torch.tensor([[[1, 1 + 1e-8]]] * 2, dtype=torch.float64, device=forced_device)
    assert tt.matmul_with_indices(a, a.new_zeros(2, 2, 1)).indices.tolist() == [[[1]], [[1]]]


def test_a_distance_of_zero_has_no_minus_sign(forced_device):
    a = torch.tensor([[0.0], [1.0]], device=forced_device)
    assert not tt.matmul(a, -a.T, "min_plus").diagonal().signbit().any()


def test_the_operators_default_to_max_plus_and_return_plain_tuples(device):
    a = torch.tensor([1.0, 3.0], device=device)
    assert torch.ops.torch_tropical.matmul(a, a) == 6
    result = torch.ops.torch_tropical.matmul_with_indices(a, a)
    assert type(result) is tuple
    assert [(x.item(), x.dtype) for x in result] == [(6, torch.float32), (1, torch.int64)]
