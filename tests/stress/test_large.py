"""Sizes, offsets and indices past 2**31 and 2**32.

Most products here repeat a small one many times along one side, so the reference gives every
output. The period is a prime, so an offset that wraps lands on other entries.

At full length one test may take 9 GiB, or 50 GiB on CUDA, so run this file in one process.
"""

import itertools
import math
import os
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import torch_tropical as tt
from tests.support.code_paths import AUTOMATIC, OPS, forcing
from tests.support.definition import gradients, product
from tests.support.log_reference import (
    assert_log_product_is_right,
    assert_within_tolerance,
    log_operands,
    values_and_gradients,
)
from tests.support.networks import assert_solves
from tests.support.operands import make_addend, make_operands, name_of, semirings_for
from tests.support.reference import (
    assert_every_path_is_right,
    assert_gradients_are_right,
    assert_identical,
)
from tests.support.stems import Stem
from tests.support.user_semirings import whole_numbers

LIMIT = 2**31
PERIOD = 251
PRUNED = {"pruning": "always"}


@dataclass(frozen=True)
class Repetition:
    """The small product's shapes, and the dimension along which its outputs repeat."""

    a: tuple
    b: tuple
    dim: int

    @property
    def output(self):
        return *np.broadcast_shapes(self.a[:-2], self.b[:-2]), self.a[-2], self.b[-1]

    def repeats(self, shape):
        return len(shape) >= -self.dim and shape[self.dim] == PERIOD

    @property
    def count(self):
        """Takes the largest tensor a little past the limit."""
        return (LIMIT + LIMIT // 256) // max(map(math.prod, (self.a, self.b, self.output))) + 1

    def entries(self, *shapes):
        return sum(math.prod(x) * (self.count if self.repeats(x) else 1) for x in shapes)

    def large_shape(self, shape):
        sizes = list(shape)
        if self.repeats(shape):
            sizes[self.dim] *= self.count
        return sizes

    def enlarged(self, x, device):
        x = x.to(device)
        if not self.repeats(x.shape):
            return x
        dim = x.dim() + self.dim
        copies = x.unsqueeze(dim).expand(*x.shape[:dim], self.count, *x.shape[dim:])
        return copies.reshape(self.large_shape(x.shape))

    def assert_repeats(self, large, small, compare=assert_identical):
        """The extremes over all periods check every entry, and need no large temporary."""
        assert list(large.shape) == self.large_shape(small.shape)
        periods = large.view(math.prod(small.shape[: self.dim]), self.count, -1)
        for extreme in periods.amin(1), periods.amax(1):
            compare(extreme.view(small.shape), small)


# Each is named for what passes the limit.
REPETITIONS = {
    "a": Repetition((PERIOD, 509), (509, 5), -2),
    "b": Repetition((5, 509), (509, PERIOD), -1),
    "output": Repetition((PERIOD, 3), (3, 1031), -2),
    "output_of_longer_k": Repetition((PERIOD, 37), (37, 1031), -2),
    "stack_of_a": Repetition((PERIOD, 2, 16), (PERIOD, 16, 1), -3),
    "stack_of_outputs": Repetition((PERIOD, 67, 5), (PERIOD, 5, 70), -3),
    "rows": Repetition((PERIOD, 1), (1, 1), -2),
    "columns": Repetition((1, 1), (1, PERIOD), -1),
    "batches": Repetition((PERIOD, 1, 1, 2), (1031, 2, 1), -4),
}


def kernels(*names):
    return [{"kernel": name} for name in names]


def cases(device, dtype, **paths_of):
    marks = [pytest.mark.full, *[pytest.mark.cuda] * (device == "cuda")]
    return [
        pytest.param(
            device,
            dtype,
            name,
            path,
            id="-".join([device, name_of(dtype), name, *map("=".join, path.items())]),
            marks=marks,
        )
        for name, paths in paths_of.items()
        for path in paths
    ]


def each_case(*groups):
    rows = [row for group in groups for row in group]
    return pytest.mark.parametrize(("device", "dtype", "name", "path"), rows)


@pytest.fixture(autouse=True)
def memory_goes_back():
    yield
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


@pytest.fixture
def seed(request):
    """Its own for each test, so that an unwritten result never holds an earlier right answer."""
    return zlib.crc32(request.node.name.encode())


def needs_bytes(count, device):
    if device == "cuda":
        torch.cuda.empty_cache()
        free = torch.cuda.mem_get_info()[0]
    elif (report := Path("/proc/meminfo")).exists():
        free = int(re.search(r"MemAvailable: +(\d+) kB", report.read_text())[1]) * 1024
    else:
        free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    if free < count + 2**30:
        pytest.skip(f"needs {count / 2**30 + 1:.0f} GiB on {device}, but {free >> 30} are free")


def needs_tensors_of(count, device):
    """On CUDA scratch memory may take as much again."""
    needs_bytes(count * (2 if device == "cuda" else 1), device)


def lazy_zeros(count, dtype, device):
    """On the CPU only the pages that are written take memory."""
    if device == "cuda":
        needs_bytes(count * dtype.itemsize, device)
        return torch.zeros(count, dtype=dtype, device=device)
    try:
        return torch.from_numpy(np.zeros(count * dtype.itemsize, np.uint8)).view(dtype)
    except MemoryError:
        pytest.skip(f"needs {count * dtype.itemsize >> 30} GiB of address space")


def spread_out(x, dim, reach, memory):
    """A copy of x whose last slice along dim starts past `reach`. Its slices stay aligned."""
    strides = list(x.select(dim, 0).contiguous().stride())
    strides.insert(dim, (reach // (x.shape[dim] - 1) // 16 + 1) * 16)
    return memory.as_strided(x.shape, strides).copy_(x)


@pytest.mark.parametrize(
    ("dtype", "reach"),
    [
        (torch.float32, 2**31),
        (torch.int8, 2**32),
        (torch.bool, 2**32),
        pytest.param(torch.float16, 2**32, marks=pytest.mark.full),
        pytest.param(torch.float32, 2**32, marks=pytest.mark.full),
    ],
    ids=name_of,
)
def test_strides_that_reach_past_32_bits(device, dtype, reach):
    memory = lazy_zeros(reach + 2**16, dtype, device)
    semiring = semirings_for(dtype)[0]
    for side in 2, 72:
        for dim in range(3):
            shape = 2, side, side
            x = make_operands(shape, shape, "normal", semiring, dtype, "cpu", seed=dim)[0]
            x = spread_out(x.round() if x.is_floating_point() else x, dim, reach, memory)
            assert_every_path_is_right(x, x.mT, semiring)
            assert_every_path_is_right(x, x, semiring, c=x)
            if dtype.is_floating_point:
                assert_gradients_are_right(x, x.mT, "max_times", c=x)
                corners = x if side == 2 else x[:, 1::7, 1::7]  # The reference is slow.
                assert_log_product_is_right(corners, corners.mT, corners)
            a, b = x.contiguous(), x.mT.contiguous()
            expected = product(a, b, semiring, x)[0]
            assert_identical(tt.addmm(x, a, b, semiring, out=x), expected)


def test_an_index_past_31_bits(device):
    a = lazy_zeros(LIMIT + 9, torch.bool, device)
    a[-2] = True
    assert tt.matmul_with_indices(a, a, "or_and").indices == LIMIT + 7


@each_case(
    cases(
        "cpu",
        torch.int8,
        a=kernels("packed", "along_k", "along_outputs"),
        b=kernels("packed", "along_outputs"),
        output=kernels("packed", "along_outputs"),
        **{name: [AUTOMATIC] for name in ["stack_of_a", "rows", "columns", "batches"]},
    ),
    cases("cpu", torch.int16, a=[PRUNED]),
    cases(
        "cuda",
        torch.float32,
        a=[*kernels("tiled", "strip", "square", "staged"), {"packing": "always"}, PRUNED],
        b=[*kernels("tiled", "strip", "square"), {"packing": "always"}, PRUNED],
        output=kernels("tiled", "strip", "square", "staged"),
        output_of_longer_k=[PRUNED],
        stack_of_a=kernels("strip", "stack", "staged"),
        stack_of_outputs=[*kernels("tiled", "square", "staged"), PRUNED],
        rows=kernels("strip", "staged", "tiled"),
        columns=kernels("strip", "tiled"),
        batches=kernels("strip", "stack"),
    ),
    cases(
        "cuda",
        torch.float16,
        a=[*kernels("tiled", "staged"), PRUNED],
        b=[*kernels("tiled"), PRUNED],
        output=kernels("tiled"),
    ),
    cases("cuda", torch.int8, **{name: [AUTOMATIC] for name in REPETITIONS}),
)
def test_values_indices_and_addmm(device, dtype, name, path, seed):
    repetition, semiring = REPETITIONS[name], ["max_plus", "min_plus"][seed % 2]
    index_dtype = torch.int64 if (device, dtype) == ("cuda", torch.int8) else torch.int16
    entries = repetition.entries(repetition.a, repetition.b, repetition.output)
    index_bytes = repetition.entries(repetition.output) * index_dtype.itemsize
    # Forced pruning keeps lists and copies beyond the usual bound.
    copies = 2 if path == PRUNED else 1
    needs_tensors_of(copies * entries * dtype.itemsize + index_bytes, device)
    small = make_operands(repetition.a, repetition.b, "normal", semiring, dtype, "cpu", seed)
    addend = make_addend(*small, semiring)
    expected_values, expected_indices = product(*small, semiring)

    a, b = (repetition.enlarged(x, device) for x in small)
    with forcing(device, path):
        values, indices = tt.matmul_with_indices(a, b, semiring, index_dtype=index_dtype)
        repetition.assert_repeats(values, expected_values)
        repetition.assert_repeats(indices, expected_indices.to(index_dtype))
        del values, indices
        c = repetition.enlarged(addend, device)
        tt.addmm(c, a, b, semiring, out=c)
        repetition.assert_repeats(c, product(*small, semiring, addend)[0])


@pytest.mark.full
@pytest.mark.cuda
def test_more_tiles_than_a_grid_has_blocks(seed):
    repetition = REPETITIONS["batches"]
    needs_bytes(repetition.entries(repetition.output) * 4, "cuda")
    a, b = make_operands(
        repetition.a, repetition.b, "normal", "max_plus", torch.float32, "cpu", seed
    )
    with forcing("cuda", {"kernel": "tiled"}):
        values = tt.matmul(repetition.enlarged(a, "cuda"), b.cuda())
    repetition.assert_repeats(values, product(a, b, "max_plus")[0])


WINNERS = {
    "early": 5,
    "past_30_bits": 2**30 + 5,
    "past_31_bits": 2**31 + 5,
    "past_32_bits": 2**32 + 5,
}


@each_case(
    cases("cpu", torch.int8, **{name: [AUTOMATIC] for name in WINNERS}),
    cases(
        "cpu", torch.int8, past_31_bits=[{"split": "never"}, *kernels("along_outputs", "packed")]
    ),
    cases("cuda", torch.int8, **{name: [AUTOMATIC] for name in WINNERS}),
    cases("cuda", torch.float32, past_31_bits=kernels("strip", "square", "tiled")),
    cases("cuda", torch.int8, past_31_bits=kernels("tiled")),
)
def test_the_first_winner_of_a_long_k(device, dtype, name, path):
    winner = WINNERS[name]
    a = lazy_zeros(max(winner, LIMIT) + 1000, dtype, device)
    a[2], a[winner], a[-1] = 1, 2, 2
    b = a if path else a.new_full((1,), 2).expand_as(a)  # Neither takes more memory.
    with forcing(device, path):
        assert [x.item() for x in tt.matmul_with_indices(a, b)] == [4, winner]


DETERMINISTIC = {"mode": "deterministic"}


@each_case(
    cases("cpu", torch.bfloat16, **{x: [AUTOMATIC] for x in ["a", "b", "output", "stack_of_a"]}),
    cases(
        "cuda",
        torch.bfloat16,
        **{x: [AUTOMATIC, DETERMINISTIC] for x in ["a", "b"]},
        **{x: [AUTOMATIC] for x in ["output", "stack_of_a", "stack_of_outputs", "batches"]},
    ),
    cases("cuda", torch.float32, a=[AUTOMATIC], b=[AUTOMATIC], output=[AUTOMATIC]),
)
def test_the_backward_operator(device, dtype, name, path, seed):
    repetition = REPETITIONS[name]
    # The gradients of max_plus need only the operands' shapes, which saves the CPU their memory.
    semiring = "max_times" if device == "cuda" else "max_plus"
    operand_bytes = repetition.entries(repetition.a, repetition.b) * dtype.itemsize
    output_bytes = repetition.entries(repetition.output) * (dtype.itemsize + 2)
    needs_tensors_of(operand_bytes * (2 if device == "cuda" else 1) + output_bytes, device)
    small = make_operands(repetition.a, repetition.b, "ties", semiring, torch.float32, "cpu", seed)
    # Sums of both signs stay so small that float32 holds them exactly.
    grad = whole_numbers(*repetition.output, low=-1, high=2)
    indices = product(*small, semiring)[1].short()

    if semiring == "max_times":
        operands = [repetition.enlarged(x.to(dtype), device) for x in small]
    else:
        operands = [
            torch.zeros((), dtype=dtype).expand(repetition.large_shape(x.shape)) for x in small
        ]
    outputs = [repetition.enlarged(x, device) for x in (grad.to(dtype), indices)]
    actual = OPS._matmul_backward(*outputs, *operands, semiring, True, True, path == DETERMINISTIC)
    for gradient, wanted in zip(actual, gradients(*small, semiring, grad), strict=True):
        if repetition.repeats(wanted.shape):
            repetition.assert_repeats(gradient, wanted.to(dtype))
        else:
            assert_identical(gradient, (wanted.double() * repetition.count).to(dtype))


@pytest.mark.full
@pytest.mark.usefixtures("either_mode")
def test_the_gradient_of_a_winner_past_31_bits(device):
    winner = LIMIT + 5
    needs_bytes(LIMIT * (10 if device == "cuda" else 2), device)
    a = lazy_zeros(winner + 1000, torch.bfloat16, device)
    a[winner] = 2
    b = a.new_full((1,), 3).expand_as(a)
    (gradient,) = torch.autograd.grad(tt.matmul(a.requires_grad_(), b, "max_times"), a)
    assert gradient[winner] == 3
    gradient[winner] = 0
    assert gradient.amin() == gradient.amax() == 0


SUMS = [{"sums": method} for method in ["strided", "tiled", "factored"]]


@each_case(
    cases("cpu", torch.float16, **{x: [AUTOMATIC] for x in ["a", "b", "output"]}),
    cases(
        "cuda",
        torch.float16,
        a=[AUTOMATIC, *SUMS],
        b=[AUTOMATIC, *SUMS],
        output=[AUTOMATIC, SUMS[0]],
        output_of_longer_k=SUMS[1:],
        stack_of_a=[AUTOMATIC],
        batches=[AUTOMATIC, SUMS[0]],
    ),
)
def test_log_values(device, dtype, name, path, seed):
    repetition = REPETITIONS[name]
    entries = repetition.entries(repetition.a, repetition.b, repetition.output)
    # On CUDA there may be a widened copy, and its exponentials.
    needs_bytes(entries * (14 if device == "cuda" else 2), device)
    a, b = log_operands(repetition.a, repetition.b, "normal", dtype, "cpu", seed)
    with forcing(device, path):
        values = tt.matmul(*(repetition.enlarged(x, device) for x in (a, b)), "log")
    # The extended reference would take longer than the product. Half precision does not need it.
    exact = (a.double().exp() @ b.double().exp()).log()
    repetition.assert_repeats(values, exact, assert_within_tolerance)


@each_case(cases("cuda", torch.float32, a=SUMS[::2], b=SUMS[::2]))
def test_log_gradients(device, dtype, name, path, seed):
    repetition, side = REPETITIONS[name], "ab".index(name)
    needs_bytes(LIMIT * 18, device)
    small = log_operands(repetition.a, repetition.b, "normal", dtype, "cpu", seed)
    grad = torch.rand(repetition.output)
    operands = [repetition.enlarged(x, device) for x in small]
    leaf = operands[side].requires_grad_()
    with forcing(device, path):
        values = tt.matmul(*operands, "log")
        (gradient,) = torch.autograd.grad(values, leaf, repetition.enlarged(grad, device))
    exact = values_and_gradients(*small, grad=grad)[1 + side]
    repetition.assert_repeats(gradient, exact, assert_within_tolerance)


@pytest.mark.full
def test_log_of_a_long_k(device):
    k = LIMIT + 1000
    a = lazy_zeros(k, torch.float32, device)
    a[-2] = 21  # It weighs about as much as all the others.
    exact = torch.tensor(math.log(k - 1 + math.exp(21)), dtype=torch.float64)
    assert_within_tolerance(tt.matmul(a, a.new_zeros(1).expand(k), "log"), exact)


@pytest.mark.full
@pytest.mark.parametrize(
    ("device", "semiring", "width"),
    [
        ("cpu", "max_plus", 29),
        pytest.param("cuda", "max_plus", 33, marks=pytest.mark.cuda),
        pytest.param("cuda", "log", 32, marks=pytest.mark.cuda),
    ],
)
def test_fused_steps_on_a_huge_tensor(device, semiring, width):
    """Chains that have nothing in common go side by side through one tensor of all their states."""
    needs_bytes(limit := 12 * 2 ** min(width, 32), device)
    torch.manual_seed(0)
    starts, steps, ends = (whole_numbers(width, *[2] * rank, device=device) for rank in (1, 2, 1))
    inputs = [[(chain, x) for x in times] for times in ("a", "ab", "b") for chain in range(width)]
    stem = Stem(inputs, [], dict.fromkeys(itertools.chain(*inputs), 2))
    operands = [*starts, *steps, *ends]
    plan = stem.plan(operands, memory_limit=limit)
    terms = (starts[..., None] + steps + ends[:, None]).flatten(1)
    if semiring == "log":
        expected = terms.double().logsumexp(1).sum().float()
        torch.testing.assert_close(plan.contract(operands, semiring="log"), expected)
    else:
        assert_solves(stem, plan, operands, expected=terms.amax(1).sum().cpu().double())
