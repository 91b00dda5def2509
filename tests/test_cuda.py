"""What is particular to CUDA: streams, graphs, memory and sizes."""

import pytest
import torch

import torch_tropical as tt
from tests.operands import make_operands
from tests.processes import run_python
from tests.reference import assert_identical, assert_product_is_right

pytestmark = pytest.mark.cuda


def needs_gibibytes(count):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < count * 2**30:
        pytest.skip(f"needs {count} GiB of free GPU memory")


def training_step(a, b):
    a, b = a.detach().requires_grad_(), b.detach().requires_grad_()
    values, indices = tt.matmul_with_indices(a, b)
    return values.detach(), indices, *torch.autograd.grad(values.sum(), (a, b))


@pytest.fixture
def operands():
    """Large enough that both are packed."""
    return make_operands((1000, 301), (301, 1000), "normal", "max_plus", torch.float32, "cuda")


def test_a_side_stream_sees_what_it_has_just_written(operands):
    expected = training_step(*operands)
    a, b = map(torch.zeros_like, operands)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        actual = training_step(a.copy_(operands[0]), b.copy_(operands[1]))
    torch.cuda.synchronize()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_forward_and_backward_replay_in_a_graph(operands):
    expected = training_step(*operands)
    a, b = map(torch.zeros_like, operands)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = training_step(a, b)
    a.copy_(operands[0])
    b.copy_(operands[1])
    graph.replay()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_broadcast_operand_is_not_copied_for_each_batch():
    a = torch.randn(200, 64, 1000, device="cuda")
    b = torch.randn(1000, 256, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    result = tt.matmul_with_indices(a, b.expand(200, -1, -1))
    scratch = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    assert scratch <= 2 * b.nbytes
    assert_identical(result.values[-1], (a[-1, :, :, None] + b).amax(1))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_work_goes_to_the_operands_device(operands):
    a, b = (x[:70, :70].to("cuda:1") for x in operands)
    assert_product_is_right(a, b, "max_plus")
    assert torch.cuda.current_device() == 0


def test_operand_offsets_past_32_bits():
    needs_gibibytes(10)
    a = torch.empty(2**31 + 2**26, device="cuda").as_strided((66, 72), (2**25, 1)).normal_()
    assert_product_is_right(a, a.T, "max_plus")
    assert_product_is_right(a.T, a, "max_plus")


def test_outputs_past_32_bits():
    needs_gibibytes(16)
    a = torch.arange(2.0**16, device="cuda")[:, None] * torch.tensor([-1, 1], device="cuda")
    b = torch.zeros(2, 2**15 + 64, device="cuda")
    values, indices = tt.matmul_with_indices(a, b, index_dtype=torch.int16)
    for extreme in (values.amin(1), values.amax(1)):
        assert_identical(extreme, a[:, 1])
    assert indices[0].amax() == 0
    assert indices[1:].amin() == indices[1:].amax() == 1


def test_more_tiles_than_a_grid_has_blocks():
    needs_gibibytes(10)
    a = torch.arange(2.0**16, device="cuda").view(-1, 1, 1, 1)
    b = torch.zeros(2**15 + 1, 1, 1, device="cuda")
    values = tt.matmul(a, b).flatten(1)
    for extreme in (values.amin(1), values.amax(1)):
        assert_identical(extreme, a.flatten())


def test_the_environment_is_checked():
    code = "import torch, torch_tropical as tt; a = torch.ones(1).cuda(); tt.matmul(a, a)"
    result = run_python("-c", code, TORCH_TROPICAL_CUDA_LOOP="volta")
    assert "TORCH_TROPICAL_CUDA_LOOP is 'volta', but the values accepted" in result.stderr


def test_a_build_without_cuda_says_how_to_rebuild():
    code = (
        "import sys, torch; sys.modules['torch_tropical._cuda'] = None; "
        "import torch_tropical as tt; a = torch.ones(1).cuda(); tt.matmul(a, a)"
    )
    assert "built without CUDA. Put nvcc on PATH" in run_python("-c", code).stderr
