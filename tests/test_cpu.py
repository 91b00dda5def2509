"""What is particular to the CPU: instruction sets and threads."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torch_tropical as tt
from tests.operands import make_operands
from tests.processes import run_python
from tests.reference import assert_gradients_are_right, assert_identical, assert_product_is_right

PRINT_ISA = "import torch_tropical as tt; print(tt.build_info().cpu_isa)"


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_the_fastest_instruction_set_is_the_default():
    result = run_python("-c", PRINT_ISA, TORCH_TROPICAL_CPU_ISA="")
    assert result.stdout.strip() == torch.ops.torch_tropical._cpu_isas()[-1]


def test_the_environment_forces_an_instruction_set():
    assert run_python("-c", PRINT_ISA, TORCH_TROPICAL_CPU_ISA="Baseline").stdout == "baseline\n"


def test_an_unknown_instruction_set_is_an_error():
    result = run_python("-c", PRINT_ISA, TORCH_TROPICAL_CPU_ISA="mmx")
    assert "ValueError: TORCH_TROPICAL_CPU_ISA is 'mmx', but the values accepted" in result.stderr


@pytest.mark.parametrize("threads", [1, 3, 7])
def test_results_do_not_depend_on_the_number_of_threads(set_threads, threads):
    set_threads(threads)
    a, b = make_operands((2, 150, 60), (60, 170), "ties", "max_plus", torch.float32, "cpu")
    assert_product_is_right(a, b, "max_plus")
    assert_gradients_are_right(a, b, "max_plus")


@pytest.mark.skipif(sys.platform != "linux", reason="needs clocks for threads")
@pytest.mark.parametrize("threads", [1, 2])
def test_other_threads_work_only_when_allowed(set_threads, threads):
    a = torch.randn(1500, 1500)
    set_threads(threads)
    tt.matmul(a, a)  # Lets idle threads of earlier calls stop spinning.
    own, everyone = time.thread_time(), time.process_time()
    tt.matmul(a, a)
    share = (time.thread_time() - own) / (time.process_time() - everyone)
    assert (share > 0.95) == (threads == 1)


def test_calls_from_several_threads_at_once():
    operands = [torch.randn(90 + i, 200) for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda a: tt.matmul(a, a.T), operands)
    for a, result in zip(operands, results, strict=True):
        assert_identical(result, (a[:, None] + a).amax(-1))


def test_offsets_past_32_bits():
    # Only the pages that are touched take memory.
    a = torch.empty(2**31 + 8).as_strided((2, 3), (2**31, 1)).normal_()
    assert_product_is_right(a, a.T, "max_plus")
    assert_product_is_right(a.T, a, "max_plus")
