"""Offsets, columns and indices that would lead outside the tensors. The sanitizers run these."""

import math

import pytest
import torch

import torch_tropical as tt
from tests.support.code_paths import OPS, every_path_of_structures, forcing

MALFORMED = {
    "column too large": ([0, 2, 3], [0, 4, 1], "has the index 4, but the inner size is 4", [0]),
    "negative column": ([0, 2, 3], [0, 1, -1], "has the index -1", [1]),
    "huge column": ([0, 2, 3], [2**62, 1, 1], "has the index", [0]),
    "falling offsets": ([0, 2, 1, 3], [0, 1, 2], "offsets 1 and 2 are 2 and 1", [1]),
    "offset past the end": ([0, 2**40, 3], [0, 1, 2], "must rise from 0 to its 3 entries", [0, 1]),
    "negative offset": ([0, -(2**63), 3], [0, 1, 2], "must rise", [0, 1]),
    "late start": ([1, 2, 3], [0, 1, 2], "must rise", [0]),
    "early end": ([0, 1, 2], [0, 1, 2], "must rise", [1]),
}


@pytest.mark.parametrize("name", MALFORMED)
@pytest.mark.parametrize("semiring", ["max_plus", "max_times", "log"])
def test_a_malformed_matrix_is_an_error_on_the_cpu_and_gives_nan_on_cuda(device, name, semiring):
    offsets, columns, message, spoiled = MALFORMED[name]
    pattern = torch.tensor(offsets, device=device), torch.tensor(columns, device=device)
    inputs = [torch.ones(shape, device=device, requires_grad=True) for shape in (3, (4, 40))]
    if device == "cpu":
        with pytest.raises(RuntimeError, match=message):
            tt.csr_matmul(*pattern, *inputs, semiring)
        return
    result = tt.csr_matmul(*pattern, *inputs, semiring)
    assert result.isnan().all(1).nonzero().flatten().tolist() == spoiled
    for create_graph in False, True:
        gradients = torch.autograd.grad(result.sum(), inputs, None, True, create_graph)
        assert [x.cpu().shape for x in gradients] == [(3,), (4, 40)]


@pytest.mark.cuda
@pytest.mark.parametrize("semiring", ["max_plus", "max_min", "log"])
def test_random_garbage_stays_inside_the_tensors(semiring):
    torch.manual_seed(0)
    pattern = torch.randint(-50, 3000, (40,)).cuda(), torch.randint(-5, 30, (2500,)).cuda()
    for path in every_path_of_structures("cuda"):
        inputs = [
            torch.randn(shape, device="cuda", requires_grad=True) for shape in (2500, (20, 33))
        ]
        with forcing("cuda", path):
            result = tt.csr_matmul(*pattern, *inputs, semiring)
            result.sum().backward()
        assert math.isnan(result.sum().item())


def test_any_indices_stay_inside_the_gradients(device):
    torch.manual_seed(0)
    x, weight = torch.ones(2, 4, 5, 6, device=device), torch.ones(6, 4, 3, 3, device=device)
    indices = torch.randint(-50, 90, (2, 6, 9, 10), device=device)
    grad, pattern = torch.ones(indices.shape, device=device), ([1, 1], [3] * 4, [1, 1], False)
    of_x, of_weight = OPS._conv_backward(grad, grad, indices, x, weight, *pattern)
    assert 0 < of_x.sum() <= of_weight.sum() == ((indices >= 0) & (indices < 36)).sum()
