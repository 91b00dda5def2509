"""The least work that takes every branch of the CUDA kernels, for `make sanitize`.

racecheck runs kernels thousands of times slower, so it cannot take the other tests.
"""

import pytest
import torch

from tests.operands import LAYOUTS, make_operands
from tests.reference import assert_gradients_are_right, assert_product_is_right

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(
    ("m", "n", "k", "kind", "a_layout", "b_layout"),
    [
        (64, 65, 100, "normal", "contiguous", "contiguous"),
        (65, 64, 99, "late_nan", "transposed", "transposed"),
        (64, 3, 70, "negative", "sliced", "stepped"),
        (5, 1, 3, "normal", "stepped", "contiguous"),
    ],
)
def test_forward(forced_cuda, dtype, m, n, k, kind, a_layout, b_layout):
    a, b = make_operands((m, k), (k, n), kind, "max_plus", dtype, forced_cuda)
    assert_product_is_right(LAYOUTS[a_layout](a), LAYOUTS[b_layout](b), "max_plus", torch.int16)


@pytest.mark.usefixtures("either_mode")
@pytest.mark.parametrize(
    "shapes",
    [((2, 3, 5), (5, 3)), ((3, 70, 6), (6, 45)), ((3000, 3), (3, 3)), ((140, 1100), (1100, 9))],
)
def test_backward(dtype, shapes):
    a, b = make_operands(*shapes, "ties", "max_times", dtype, "cuda")
    assert_gradients_are_right(a, b, "max_times")
