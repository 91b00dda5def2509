"""Products large enough to fill a card, where threads take several patches in turn.

The definition in NumPy would take too long on these, so the reference is eager PyTorch on the GPU.
"""

import pytest
import torch

import torch_tropical as tt
from tests.support.code_paths import CUDA_PATHS, OPS, forcing
from tests.support.layouts import LAYOUTS

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "batch_innermost"])
@pytest.mark.parametrize(
    ("a_shape", "b_shape", "c_shape"),
    [
        ((300_001, 5, 3), (300_001, 3, 7), (300_001, 1, 7)),
        ((100_003, 3, 5, 2), (100_003, 1, 2, 6), (3, 5, 6)),
        ((2, 1_500_001, 3), (2, 3, 5), (1_500_001, 1)),
        ((2, 5, 3), (2, 3, 1_500_001), (2, 1, 1_500_001)),
        ((1, 4001, 2), (1, 2, 3999), (4001, 3999)),
        ((1, 600_001, 33), (1, 33, 1), (600_001, 1)),
        ((200_001, 2, 40), (200_001, 40, 3), (3,)),
        ((1, 6, 50), (1, 50, 200_001), (6, 1)),
    ],
    ids=str,
)
def test_every_kernel_equals_eager(a_shape, b_shape, c_shape, layout):
    torch.manual_seed(0)
    a, b, c = (torch.randn(x, device="cuda").mul(4).round() for x in (a_shape, b_shape, c_shape))
    a, b = LAYOUTS[layout](a), LAYOUTS[layout](b)
    values, indices = (a.unsqueeze(-1) + b.unsqueeze(-3)).min(-2)
    with_addend = torch.minimum(c, values), indices.masked_fill(c <= values, -2)
    for path in CUDA_PATHS:
        with forcing("cuda", path):
            assert torch.equal(tt.matmul(a, b, "min_plus"), values), path
            assert torch.equal(tt.matmul_with_indices(a, b, "min_plus").indices, indices), path
            actual = OPS._addmm_with_indices(c, a, b, "min_plus", index_dtype=torch.int64)
            assert all(map(torch.equal, actual, with_addend)), path
