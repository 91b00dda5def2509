"""What is particular to the CPU: instruction sets, threads, and the edges of blocks and tiles."""

import sys
import time

import pytest
import torch

import torch_tropical as tt
from tests.support.code_paths import OPS, forcing
from tests.support.operands import LAYOUTS, make_addend, make_operands
from tests.support.processes import run_python
from tests.support.reference import (
    assert_every_path_is_right,
    assert_gradients_are_right,
    assert_identical,
    assert_product_is_right,
)

PRINT_ISA = "import torch_tropical as tt; print(tt.build_info().cpu_isa)"


def test_the_fastest_instruction_set_is_the_default():
    result = run_python("-c", PRINT_ISA, TORCH_TROPICAL_CPU_ISA="")
    assert result.stdout.strip() == torch.ops.torch_tropical._cpu_isas()[-1]


def test_the_environment_forces_an_instruction_set():
    assert run_python("-c", PRINT_ISA, TORCH_TROPICAL_CPU_ISA="Baseline").stdout == "baseline\n"


def test_an_unknown_instruction_set_is_an_error():
    result = run_python("-c", PRINT_ISA, TORCH_TROPICAL_CPU_ISA="mmx")
    assert "ValueError: TORCH_TROPICAL_CPU_ISA is 'mmx', but the values accepted" in result.stderr


@pytest.mark.parametrize("setting", ["KERNEL", "SPLIT"])
def test_an_unknown_kernel_or_split_is_an_error(setting):
    variable = f"TORCH_TROPICAL_CPU_{setting}"
    multiply = "import torch, torch_tropical as tt; tt.matmul(torch.ones(1), torch.ones(1))"
    assert f"{variable} is 'odd', but" in run_python("-c", multiply, **{variable: "odd"}).stderr


def test_an_unknown_setting_is_an_error():
    with pytest.raises(ValueError, match="accepted settings are isa, kernel, split"):
        OPS._force_cpu("tile", "small")


@pytest.mark.parametrize("threads", [1, 3, 7])
def test_results_do_not_depend_on_the_number_of_threads(set_threads, threads):
    set_threads(threads)
    a, b = make_operands((2, 150, 60), (60, 170), "ties", "max_plus", torch.float32, "cpu")
    assert_product_is_right(a, b, "max_plus")
    assert_gradients_are_right(a, b, "max_plus")


@pytest.mark.parametrize("threads", [2, 7])
@pytest.mark.parametrize("kind", ["ties", "late_nan", "mostly_zero"])
def test_threads_share_a_long_k(set_threads, threads, kind):
    set_threads(threads)
    a, b = make_operands((3, 50_001), (50_001, 2), kind, "min_plus", torch.float32, "cpu")
    assert_product_is_right(a, b, "min_plus", c=make_addend(a, b, "min_plus"))


# In turn: parts of the senders for b and for a, tiles of columns, tiles of k, and many matrices.
GRADIENT_SHAPES = [
    ((40_003, 3), (3, 5)),
    ((5, 1, 2, 3), (9, 3, 7001)),
    ((30, 700), (700, 300)),
    ((2, 140_001), (140_001, 3)),
    ((3001, 3, 2), (3001, 2, 9)),
]


@pytest.mark.parametrize("shapes", GRADIENT_SHAPES, ids=str)
@pytest.mark.parametrize("semiring", ["max_times", "min_plus"])
def test_gradients_across_tiles(shapes, semiring, dtype):
    assert_gradients_are_right(*make_operands(*shapes, "ties", semiring, dtype, "cpu"), semiring)


@pytest.mark.parametrize("shapes", GRADIENT_SHAPES, ids=str)
def test_gradients_have_the_same_bits_on_any_number_of_threads(set_threads, shapes):
    a, b = make_operands(*shapes, "normal", "max_plus", torch.float32, "cpu")
    inputs = a.requires_grad_(), b.requires_grad_()
    values = tt.matmul(a, b)
    grad = torch.randn_like(values)
    results = []
    for threads in [1, 2, 7]:
        set_threads(threads)
        results.append(torch.autograd.grad(values, inputs, grad, retain_graph=True))
    for first, *others in zip(*results, strict=True):
        assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("dtype", [torch.int16, torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("semiring", ["max_plus", "min_plus"])
def test_quick_and_careful_integer_loops_take_turns(semiring, dtype):
    a, b = make_operands((13, 700), (700, 300), "mostly_zero", semiring, dtype, "cpu")
    limits = torch.iinfo(dtype)
    # One strip of one slab is careful. Row 0 has only a sum there, far below the later slab's.
    zero, poor = (
        (limits.min, limits.min + 99) if semiring == "max_plus" else (limits.max, limits.max - 99)
    )
    a[0], a[0, 300], b[300, 130:140] = zero, 1, poor
    assert_every_path_is_right(a, b, semiring)


@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
def test_witnesses_past_the_first_slab_of_bits(layout):
    a, b = make_operands((7, 17_000), (17_000, 37), "normal", "or_and", torch.bool, "cpu")
    assert_every_path_is_right(LAYOUTS[layout](a), LAYOUTS[layout](b), "or_and")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("isa", OPS._cpu_isas())
def test_every_half_is_read_and_rounded_as_in_eager(isa, dtype):
    a = torch.arange(-(2**15), 2**15).short().view(dtype)[:, None]
    b = torch.tensor([[1, 1.5, 0.5, 3, 0.3, 2**-10, 1000]], dtype=dtype)
    with forcing("cpu", {"isa": isa}):
        assert_identical(tt.matmul(a, b, "max_times"), a * b)
        assert_identical(tt.matmul_with_indices(a, b, "min_plus").values, a + b)


@pytest.mark.parametrize("layout", ["contiguous", "batch_innermost"])
def test_many_tiny_matrices_with_a_batch_that_has_no_single_stride(layout):
    a, b = make_operands(
        (1500, 2, 1, 5, 3), (1500, 1, 3, 3, 7), "ties", "max_plus", torch.float32, "cpu"
    )
    c = make_addend(a, b, "max_plus", (2, 1, 1, 7))
    assert_every_path_is_right(LAYOUTS[layout](a), LAYOUTS[layout](b), "max_plus", c=c)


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
