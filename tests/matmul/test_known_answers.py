"""Small cases worked out by hand, each a way in which a tropical product is easy to get wrong."""

import pytest
import torch

import torch_tropical as tt
from tests.support.data_kinds import INF, NAN
from tests.support.definition import product
from tests.support.operands import FLOATS
from tests.support.reference import assert_every_path_is_right, assert_identical

MIN, MAX = -(2**31), 2**31 - 1


def assert_dot_product(device, semiring, dtype, row, column, value, index):
    """Holds the reference to the answer, and every path to the reference."""
    a, b = (torch.tensor(x, dtype=dtype, device=device) for x in (row, column))
    values, indices = product(a, b, semiring)
    assert_identical(values, torch.tensor(value, dtype=dtype))
    assert indices == index
    assert_every_path_is_right(a, b, semiring)


@pytest.mark.parametrize(
    ("semiring", "row", "column", "value", "index"),
    [
        ("max_plus", [-6e4], [0], -6e4, 0),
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
        ("max_min", [1, 5, 3], [9, 2, 4], 3, 2),
        ("max_min", [-INF, 1], [INF, -INF], -INF, -1),
        ("max_min", [9, 1, NAN], [9, NAN, 1], NAN, 1),
        ("max_min", [], [], -INF, -1),
        ("min_max", [1, 5, 3], [9, 2, 4], 4, 2),
        ("min_max", [INF, 1], [-INF, INF], INF, -1),
        ("min_max", [], [], INF, -1),
    ],
)
def test_dot_product(device, semiring, row, column, value, index):
    for dtype in FLOATS:
        assert_dot_product(device, semiring, dtype, row, column, value, index)


@pytest.mark.parametrize(
    ("semiring", "dtype", "row", "column", "value", "index"),
    [
        ("max_plus", torch.int32, [-200, -300], [-290, -250], -490, 0),
        ("max_plus", torch.int32, [-400000000, MIN], [-400000000, 400000000], -800000000, 0),
        ("max_plus", torch.int32, [MIN], [5], MIN, -1),
        ("max_plus", torch.int32, [MIN], [MAX], MIN, -1),
        ("max_plus", torch.int32, [2000000000], [2000000000], MAX, 0),
        ("max_plus", torch.int32, [-2000000000], [-2000000000], MIN, -1),
        ("max_plus", torch.int32, [MAX], [-5], MAX - 5, 0),
        ("max_plus", torch.int8, [1, 100, 120], [1, 100, 120], 127, 1),
        ("max_plus", torch.int64, [2**62, 2**62], [-2, -1], 2**62 - 1, 1),
        ("max_plus", torch.int64, [], [], -(2**63), -1),
        ("min_plus", torch.int32, [MAX, 7], [-5, 1], 8, 1),
        ("min_plus", torch.int32, [MIN], [-1], MIN, 0),
        ("min_plus", torch.int16, [32000], [767], 32767, -1),
        ("min_plus", torch.int64, [], [], 2**63 - 1, -1),
        ("max_times", torch.int8, [-128, 12], [-1, 12], 127, 0),
        ("max_times", torch.int64, [-(2**32)], [2**32], -(2**63), 0),
        ("min_max", torch.int64, [], [], 2**63 - 1, -1),
        ("max_plus", torch.float32, [-2e9], [0], -2e9, 0),
        ("max_plus", torch.float16, [2048, 2048], [0, 1], 2048, 0),
        ("max_plus", torch.float16, [-60000], [-60000], -INF, -1),
        ("max_plus", torch.bfloat16, [256, 256], [0, 1], 256, 0),
        ("or_and", torch.bool, [0, 0, 0, 0, 1, 0], [1] * 6, True, 4),
        ("or_and", torch.bool, [1, 0], [0, 1], False, -1),
        ("or_and", torch.bool, [], [], False, -1),
    ],
)
def test_dot_product_in_one_dtype(device, semiring, dtype, row, column, value, index):
    assert_dot_product(device, semiring, dtype, row, column, value, index)


def test_a_batch_of_100_000_small_products(device):
    a, b = torch.randn(2, 100_000, 8, 8, device=device)
    expected = (a.unsqueeze(-1) + b.unsqueeze(-3)).amax(-2)
    assert_identical(tt.matmul(a, b), expected)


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
