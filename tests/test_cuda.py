"""What is particular to CUDA: streams, graphs, memory and sizes."""

import pytest
import torch

import torch_tropical as tt
from tests.operands import DTYPES, make_operands, name_of, semirings_for
from tests.paths import forcing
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


@pytest.mark.parametrize("kernel", ["", "tiled"])
def test_more_batches_than_a_grid_has_blocks(kernel):
    needs_gibibytes(10)
    a = torch.arange(2.0**16, device="cuda").view(-1, 1, 1, 1)
    b = torch.zeros(2**15 + 1, 1, 1, device="cuda")
    with forcing("cuda", {"kernel": kernel}):
        values = tt.matmul(a, b).flatten(1)
    for extreme in (values.amin(1), values.amax(1)):
        assert_identical(extreme, a.flatten())


def test_indices_past_32_bits():
    needs_gibibytes(6)
    a = torch.zeros(2**32 + 2**31, dtype=torch.int8, device="cuda")
    ones = a.new_ones(1).expand_as(a)
    for height, winner in enumerate([5, 2**30 + 5, 2**32 + 5], start=1):
        a[winner] = a[-1] = height
        assert [x.item() for x in tt.matmul_with_indices(a, ones)] == [height + 1, winner]


@pytest.mark.parametrize(("pruning", "size"), [("never", 2**26), ("always", "[0-9]+")])
def test_a_call_works_after_scratch_memory_ran_out(pruning, size):
    # In a new process, where the allocator has no spare memory cached.
    code = f"""
import pytest, torch, torch_tropical as tt
a = torch.ones(2048, 8192, dtype=torch.float16, device="cuda")
torch.cuda.set_per_process_memory_fraction(2 * a.nbytes / torch.cuda.mem_get_info()[1])
with pytest.raises(torch.OutOfMemoryError, match="could not allocate {size} bytes"):
    tt.matmul(a, a.T)
print(tt.matmul(a[:100], a[:100].T).min().item())
"""
    result = run_python("-c", code, TORCH_TROPICAL_PRUNING=pruning)
    assert result.stdout == "2.0\n", result.stderr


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


@pytest.mark.parametrize(("k", "method"), [(2, "strided"), (16, "tiled"), (16, "factored")])
def test_a_log_product_of_more_than_2_to_the_31_outputs(k, method):
    needs_gibibytes(20)
    a, b = make_operands((2**16 + 1, k), (k, 2**15), "normal", "max_plus", torch.float16, "cuda")
    with forcing("cuda", {"sums": method}):
        last_rows = tt.matmul(a, b, "log")[-2:]
    torch.testing.assert_close(last_rows, (a[-2:, :, None].float() + b).logsumexp(1).half())


def test_a_log_product_on_a_side_stream(operands):
    expected = tt.matmul(*operands, "log")
    a, b = map(torch.zeros_like, operands)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        actual = tt.matmul(a.copy_(operands[0]), b.copy_(operands[1]), "log")
    torch.cuda.synchronize()
    assert torch.equal(actual, expected)
