"""Sides and K just past a whole tile or slab, which float32's tiles take as a rim."""

import pytest
import torch

from tests.support.code_paths import CUDA_FLOAT32_PATHS
from tests.support.data_kinds import FLOAT_KINDS
from tests.support.layouts import LAYOUTS
from tests.support.operands import make_addend, make_operands, semirings_for
from tests.support.reference import assert_product_is_right

pytestmark = pytest.mark.cuda

# Rims of every width, beside sides that are short, whole, or just too long for one.
SIZES = [
    (65, 65, 65),
    (68, 68, 68),
    (33, 130, 35),
    (131, 36, 18),
    (129, 20, 100),
    (7, 67, 132),
    (66, 69, 37),
    (101, 132, 3),
    (64, 64, 97),
]


def check(m, n, k, kind, semiring, layouts=("contiguous", "contiguous"), with_addend=False):
    a, b = make_operands((2, m, k), (2, k, n), kind, semiring, torch.float32, "cuda")
    c = make_addend(a, b, semiring) if with_addend else None
    a, b = LAYOUTS[layouts[0]](a), LAYOUTS[layouts[1]](b)
    assert_product_is_right(a, b, semiring, c=c, paths=CUDA_FLOAT32_PATHS, note=kind)


@pytest.mark.parametrize("semiring", semirings_for(torch.float32))
@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_sizes(sizes, semiring):
    check(*sizes, "rising", semiring)  # The last term wins, which lies in the rim.
    check(*sizes, "ties", semiring, with_addend=True)


@pytest.mark.parametrize("semiring", ["max_plus", "min_plus", "max_times"])
@pytest.mark.parametrize("kind", FLOAT_KINDS)
def test_kinds_of_data(kind, semiring):
    check(67, 66, 68, kind, semiring)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    check(66, 65, 67, "normal", "max_plus", (layout, layout))
