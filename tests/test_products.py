"""Values and indices against the reference, on every code path."""

import itertools

import pytest
import torch

import torch_tropical as tt
from tests.operands import KINDS, LAYOUTS, make_operands
from tests.reference import assert_identical, assert_product_is_right, product

SHAPES = [
    ((1, 1), (1, 1)),
    ((7,), (7,)),
    ((37,), (2, 37, 5)),
    ((3, 70, 19), (19,)),
    ((64, 32), (32, 64)),
    ((65, 33), (33, 129)),
    ((31, 515), (515, 33)),
    ((277, 6), (6, 531)),
    ((1100, 3), (3, 70)),
    ((2, 1, 3, 5, 18), (4, 1, 18, 7)),
    ((2, 1) * 4 + (2, 3), (1, 2) * 4 + (3, 2)),
    ((3, 0), (0, 4)),
    ((0,), (0,)),
    ((0, 3), (3, 4)),
    ((2, 3), (3, 0)),
    ((0, 2, 3), (1, 3, 2)),
]


def test_shapes(forced_device, semiring, dtype):
    for a_shape, b_shape in SHAPES:
        a, b = make_operands(a_shape, b_shape, "normal", semiring, dtype, forced_device)
        assert_product_is_right(a, b, semiring)


@pytest.mark.parametrize("kind", KINDS)
def test_kinds_of_data(forced_device, semiring, dtype, kind):
    a, b = make_operands((67, 300), (300, 70), kind, semiring, dtype, forced_device)
    assert_product_is_right(a, b, semiring)


@pytest.mark.parametrize("k", [67, 72])
def test_layouts(forced_device, dtype, k):
    a, b = make_operands((2, 68, k), (2, k, 66), "normal", "max_plus", dtype, forced_device)
    for a_layout, b_layout in itertools.product(LAYOUTS.values(), repeat=2):
        assert_product_is_right(a_layout(a), b_layout(b), "max_plus")


def test_every_k_can_win(forced_device, dtype):
    for k in [1, 2, 3, 15, 16, 17, 65, 258]:
        a = torch.eye(k, dtype=dtype, device=forced_device) - 2
        b = torch.zeros(k, 3, dtype=dtype, device=forced_device)
        indices = tt.matmul_with_indices(a, b).indices
        assert_identical(indices, torch.arange(k)[:, None].expand(k, 3))


@pytest.mark.parametrize("index_dtype", [torch.int16, torch.int32])
def test_narrow_indices(forced_device, index_dtype):
    a, b = make_operands(
        (33, 70), (70, 35), "mostly_zero", "max_plus", torch.float32, forced_device
    )
    assert_product_is_right(a, b, "max_plus", index_dtype)


def test_the_largest_int16_index(device):
    a = torch.arange(32768.0, device=device)
    assert tt.matmul_with_indices(a, a, index_dtype=torch.int16).indices == 32767


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((2050, 601), (601, 2051)), ((24, 200, 100), (100, 200)), ((100_000, 2, 3), (100_000, 3, 2))],
)
def test_sizes_at_which_the_automatic_choices_change(device, semiring, a_shape, b_shape):
    a, b = make_operands(a_shape, b_shape, "normal", semiring, torch.float32, device)
    values, indices = tt.matmul_with_indices(a, b, semiring)
    assert_identical(tt.matmul(a, b, semiring), values)
    rows = slice(a.shape[-2] % 61 - 1, None, 61)
    expected_values, expected_indices = product(a[..., rows, :], b, semiring)
    assert_identical(values[..., rows, :], expected_values)
    assert_identical(indices[..., rows, :], expected_indices)


def test_lazily_negated_views(device):
    a = torch.randn(5, 6, dtype=torch.complex64, device=device).conj().imag
    assert a.is_neg()
    assert_identical(
        tt.matmul(a, a.mT), product(a.resolve_neg(), a.mT.resolve_neg(), "max_plus")[0]
    )
