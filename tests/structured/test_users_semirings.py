"""Convolutions and sparse products in users' semirings, whose operands need not commute."""

import pytest
import torch

import torch_tropical as tt
from tests.support import convolutions, sparse_matrices
from tests.support.code_paths import AUTOMATIC, every_path_of_structures, forcing
from tests.support.reference import assert_identical
from tests.support.structured import assert_sums_are_right, assert_wins_as_written
from tests.support.user_semirings import (
    BENT,
    CHEBYSHEV,
    LOPSIDED,
    MANHATTAN,
    REAL,
    SOFT,
    whole_numbers,
)

CONVOLUTIONS = [
    convolutions.Case((2, 2, 5, 70), (2, 1, 2, 3), padding=3, has_bias=True),
    convolutions.Case((1, 3, 40), (9, 3, 6)),
]
ROWS = sparse_matrices.Case([3, 0, 150, 1], 9, 70, "shuffled")


def paths(device):
    """Each instruction set would compile its own kernels."""
    return every_path_of_structures(device) if device == "cuda" else [AUTOMATIC]


def transposed_product(written, device):
    """Dense times sparse, in the shape of the transposed product of ROWS with distinct columns."""
    case = ROWS._replace(order="distinct")
    offsets, rows = case.pattern(device)

    def multiply(dense, values, _c=None, return_indices=False):
        sparse = torch.sparse_csc_tensor(offsets, rows, values, (case.inner, len(case.lengths)))
        function = tt.matmul_with_indices if return_indices else tt.matmul
        result = function(dense.T, sparse, written.semiring)
        return [x.T for x in result] if return_indices else result.T

    values, dense, _ = case.operands("ties", "log", torch.float32, device)
    return multiply, case.table().mirrored(), dense, values, None


def products(written, device):
    for case in *CONVOLUTIONS, ROWS:
        operands = case.operands("ties", "log", torch.float32, device)
        yield case.function(written.semiring, device), case.table(), *operands
    yield transposed_product(written, device)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("written", [LOPSIDED, CHEBYSHEV], ids=lambda x: x.name)
def test_winners(device, written):
    for path in paths(device):
        with forcing(device, path):
            for product in products(written, device):
                assert_wins_as_written(*product, written)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("written", [BENT, SOFT], ids=lambda x: x.name)
def test_sums_and_their_gradients(device, written):
    for path in paths(device):
        with forcing(device, path):
            for product in products(written, device):
                assert_sums_are_right(*product, written.multiply, written.add)
    with convolutions.tap_by_tap():
        assert_sums_are_right(*next(products(written, device)), written.multiply, written.add)


@pytest.mark.parametrize("dtype", [torch.float16, torch.int32], ids=str)
def test_the_sum_of_products_is_pytorchs_convolution(device, dtype):
    shapes = (2, 4, 30, 200), (6, 2, 3, 3), (6,)
    operands = [whole_numbers(*shape, low=-3, high=4) for shape in shapes]
    ours = tt.conv2d(*(x.to(device, dtype) for x in operands), 1, 2, 1, 2, REAL.semiring)
    assert_identical(ours, torch.nn.functional.conv2d(*operands, 1, 2, 1, 2).to(dtype))


def test_a_long_sum_does_not_drift(device):
    count = 10**6
    offsets, columns = (
        torch.tensor([0, count], device=device),
        torch.zeros(count, device=device).int(),
    )
    tenths, zero = torch.full((count,), 0.1, device=device), torch.zeros(1, device=device)
    total = tt.csr_matmul(offsets, columns, tenths, zero, MANHATTAN.semiring)
    assert total.item() == pytest.approx(count / 10, rel=2e-5)
    with pytest.raises(NotImplementedError, match="adds by a function"):
        tt.csr_matmul(
            offsets, columns, tenths, zero.requires_grad_(), MANHATTAN.semiring
        ).backward()
