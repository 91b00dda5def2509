"""What is particular to CUDA: streams, graphs and memory."""

import pytest
import torch

import torch_tropical as tt
from tests.support.operands import DTYPES, make_operands, name_of, semirings_for
from tests.support.processes import run_python
from tests.support.reference import assert_identical, assert_product_is_right

pytestmark = pytest.mark.cuda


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


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_scratch_memory_stays_within_the_operands_and_outputs(dtype):
    for m, n, k in [(1024, 1024, 1024), (128, 128, 2**15), (1, 1, 2**22), (2048, 2048, 3)]:
        a, b = torch.ones(m, k, device="cuda").to(dtype), torch.ones(k, n, device="cuda").to(dtype)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        values = tt.matmul(a, b, semirings_for(dtype)[0])
        requested = torch.cuda.memory_stats()
        scratch = requested["requested_bytes.all.peak"] - requested["requested_bytes.all.current"]
        assert scratch <= a.nbytes + b.nbytes + values.nbytes
        del values


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_work_goes_to_the_operands_device(operands):
    a, b = (x[:70, :70].to("cuda:1") for x in operands)
    assert_product_is_right(a, b, "max_plus")
    assert torch.cuda.current_device() == 0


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


def test_a_log_product_on_a_side_stream(operands):
    expected = tt.matmul(*operands, "log")
    a, b = map(torch.zeros_like, operands)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        actual = tt.matmul(a.copy_(operands[0]), b.copy_(operands[1]), "log")
    torch.cuda.synchronize()
    assert torch.equal(actual, expected)
