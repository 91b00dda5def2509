"""Values and indices against the reference, on every code path."""

import itertools

import pytest
import torch

import torch_tropical as tt
from tests.support.code_paths import every_path, forcing
from tests.support.definition import product
from tests.support.layouts import LAYOUTS
from tests.support.operands import DTYPES, kinds_for, make_operands, name_of, semirings_for
from tests.support.reference import assert_every_path_is_right, assert_identical

SHAPES = [
    ((1, 1), (1, 1)),
    ((7,), (7,)),
    ((37,), (2, 37, 5)),
    ((3, 70, 19), (19,)),
    ((70, 19), (9, 19, 1)),
    ((33, 1, 19), (19, 6)),
    ((64, 32), (32, 64)),
    ((65, 33), (33, 129)),
    ((17, 515), (515, 19)),
    ((277, 6), (6, 131)),
    ((1100, 3), (3, 5)),
    ((4, 4), (4, 1100)),
    ((130, 6, 6), (130, 6, 6)),
    ((2, 4100), (4100, 3)),
    ((2, 1, 3, 5, 18), (4, 1, 18, 7)),
    ((2, 1) * 4 + (2, 3), (1, 2) * 4 + (3, 2)),
    ((3, 0), (0, 4)),
    ((2, 1, 3, 0), (5, 0, 4)),
    ((0,), (0,)),
    ((0, 3), (3, 4)),
    ((2, 3), (3, 0)),
    ((0, 2, 3), (1, 3, 2)),
]
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=name_of)


def test_shapes(device, algebra):
    semiring, dtype = algebra
    for shapes in SHAPES:
        a, b = make_operands(*shapes, "normal", semiring, dtype, device)
        assert_every_path_is_right(a, b, semiring)


def test_kinds_of_data(device, algebra):
    """A short K leaves low terms a chance to win, and a long one spans the kernels' chunks."""
    semiring, dtype = algebra
    for kind, (m, n, k) in itertools.product(kinds_for(dtype), [(37, 18, 300), (69, 70, 5)]):
        a, b = make_operands((m, k), (k, n), kind, semiring, dtype, device)
        assert_every_path_is_right(a, b, semiring, note=kind)


@pytest.mark.parametrize("semiring", ["max_plus", "min_plus", "max_times"])
@pytest.mark.parametrize("dtype", [torch.int16, torch.int32, torch.int64], ids=name_of)
def test_integers_of_every_size(device, semiring, dtype):
    """Wherever a kernel's bound for its fast loop lies, entries fall on both sides of it."""
    for seed in range(torch.iinfo(dtype).bits - 2):
        for kind in ["near_a_power_of_two", "near_a_power_of_two_with_zero"]:
            a, b = make_operands((13, 24), (24, 14), kind, semiring, dtype, device, seed)
            assert_every_path_is_right(a, b, semiring, note=f"{kind}, seed {seed}")


@each_dtype
@pytest.mark.parametrize("shape", [(2, 36, 34, 35), (2, 32, 48, 48), (70, 3, 5, 4)], ids=str)
def test_layouts(device, dtype, shape):
    """Each layout meets itself and a contiguous operand. In float32 it meets every other."""
    (batch, m, n, k), semirings = shape, itertools.cycle(semirings_for(dtype))
    for names in itertools.product(LAYOUTS, repeat=2):
        if len({*names} - {"contiguous"}) < 2 or (dtype == torch.float32 and batch == 2):
            semiring = next(semirings)
            a, b = make_operands((batch, m, k), (batch, k, n), "normal", semiring, dtype, device)
            assert_every_path_is_right(LAYOUTS[names[0]](a), LAYOUTS[names[1]](b), semiring)


@each_dtype
def test_every_k_can_win(device, dtype):
    for k in [1, 2, 3, 15, 16, 17, 65, 258]:
        a = torch.eye(k, device=device).to(dtype)
        assert_every_path_is_right(a, a.new_ones(k, 3), semirings_for(dtype)[0])


@each_dtype
def test_a_split_keeps_the_first_of_winners_far_apart(device, dtype):
    k = 20_000
    firsts = torch.tensor([0, 1023, 1024, 9999, k - 1])
    a = (torch.arange(k) >= firsts[:, None]).to(device, dtype)
    for path in every_path(device, dtype):
        with forcing(device, path):
            indices = tt.matmul_with_indices(a, a.new_ones(k, 2), semirings_for(dtype)[0]).indices
        assert_identical(indices, firsts[:, None].expand(-1, 2), path)


@each_dtype
@pytest.mark.parametrize("index_dtype", [torch.int16, torch.int32], ids=name_of)
def test_narrow_indices(device, dtype, index_dtype):
    semiring = semirings_for(dtype)[0]
    a, b = make_operands((33, 70), (70, 35), "mostly_zero", semiring, dtype, device)
    assert_every_path_is_right(a, b, semiring, index_dtype)


@each_dtype
@pytest.mark.parametrize(("k", "index_dtype"), [(2**15, torch.int16), (70_000, torch.int32)])
def test_the_last_index_of_a_long_line(device, dtype, k, index_dtype):
    a = (torch.arange(k) == k - 1).to(device, dtype)
    assert_every_path_is_right(a, a, semirings_for(dtype)[0], index_dtype)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((1050, 601), (601, 1051)),
        ((24, 200, 100), (100, 200)),
        ((100_000, 2, 3), (100_000, 3, 2)),
        ((300_000, 4), (4, 4)),
        ((1, 1500), (1500, 1100)),
        ((1100, 1500), (1500, 1)),
        ((2, 9, 40_000), (2, 40_000, 10)),
    ],
    ids=str,
)
def test_sizes_at_which_the_automatic_choices_change(device, a_shape, b_shape):
    rows = slice((a_shape[-2] - 1) % 211, None, 211)
    for turn, dtype in enumerate(DTYPES):
        semiring = semirings_for(dtype)[turn % len(semirings_for(dtype))]
        a, b = make_operands(a_shape, b_shape, "normal", semiring, dtype, device)
        values, indices = tt.matmul_with_indices(a, b, semiring)
        context = f"{semiring}, {dtype}"
        assert_identical(tt.matmul(a, b, semiring), values, context)
        expected_values, expected_indices = product(a[..., rows, :], b, semiring)
        assert_identical(values[..., rows, :], expected_values, context)
        assert_identical(indices[..., rows, :], expected_indices, context)


def test_any_byte_but_zero_is_true(device):
    a = torch.tensor([[0, 2, 0], [0, 0, 128], [1, 0, 0]], dtype=torch.uint8, device=device)
    b = torch.tensor([[0, 254], [1, 0], [64, 0]], dtype=torch.uint8, device=device)
    for path in every_path(device, torch.bool):
        with forcing(device, path):
            values = tt.matmul(a.view(torch.bool), b.view(torch.bool), "or_and")
        assert values.view(torch.uint8).tolist() == [[1, 0], [1, 0], [0, 1]], path


def test_lazily_negated_views(device):
    a = torch.randn(5, 6, dtype=torch.complex64, device=device).conj().imag
    assert a.is_neg()
    assert_identical(tt.matmul(a, a.mT), product(a, a.mT, "max_plus")[0])
    assert_identical(tt.addmm(a[:, :1], a, a.mT), product(a, a.mT, "max_plus", a[:, :1])[0])
