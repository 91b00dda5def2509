"""Integers in users' semirings saturate or are refused, against Python's unbounded integers."""

import functools
import operator

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.code_paths import every_path, forcing
from tests.support.operands import INTEGERS, name_of
from tests.support.reference import assert_identical
from tests.support.user_semirings import INF, MAX_PLUS, REAL, Written
from torch_tropical._semiring.definition import Definition
from torch_tropical._semiring.jit.compilers import Nvrtc
from torch_tropical._semiring.jit.source import OperandOrder, source_of

MIN_PLUS = Written("own min_plus", "min", operator.add, INF, 0)
HUGE = 2**200


def _power(x, y):
    if y < 0:
        return x ** (y % 2) if abs(x) == 1 else 0
    return x ** min(y, 100 + y % 2)


# Each as a user writes it, and on Python's integers.
STEPS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (lambda x, y: -x, lambda x, y: -x),
    (lambda x, y: y.abs(), lambda x, y: abs(y)),
    (lambda x, y: x.square(), lambda x, y: x * x),
    (lambda x, y: y**3, lambda x, y: y**3),
    (operator.pow, _power),
    (operator.lshift, lambda x, y: 0 if y < 0 else x << min(y, 100)),
    (operator.floordiv, lambda x, y: x // y if y else x * HUGE),
]


def exactly(step, x, y):
    limits = torch.iinfo(x.dtype)
    pairs = zip(x.flatten().tolist(), y.flatten().tolist(), strict=True)
    results = [max(limits.min, min(step(*pair), limits.max)) for pair in pairs]
    return torch.tensor(results, dtype=x.dtype).view(x.shape)


def edges(dtype):
    bits, high = torch.iinfo(dtype).bits, torch.iinfo(dtype).max
    root = int(high**0.5)
    sizes = [1, 2, 3, 5, bits - 2, bits - 1, bits, root, root + 1, high // 2, high // 2 + 1, high]
    return torch.tensor([0, -high - 1, *sizes, *(-x for x in sizes)], dtype=dtype)


def every_step(x, y):
    """One kernel for all. A wrong result of any of them shows in the whole."""
    return functools.reduce(lambda total, step: ~total ^ step[0](x, y), STEPS, x)


@functools.cache
def term_of(function):
    definition = Definition.parse(tt.define_semiring("", "min", function, INF).definition)
    return Definition("", "min", definition.multiply, INF).term


@given(dtype=st.sampled_from(INTEGERS), data=st.data())
def test_each_step_of_a_program_saturates(dtype, data):
    limits = torch.iinfo(dtype)
    numbers = st.integers(limits.min, limits.max) | st.sampled_from(edges(dtype).tolist())
    drawn = torch.tensor(data.draw(st.lists(numbers, min_size=8, max_size=8)), dtype=dtype)
    x, y = torch.cartesian_prod(drawn, drawn).unbind(1)
    for function, step in STEPS:
        assert_identical(term_of(function)(dtype)(x, y), exactly(step, x, y))


@pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)
def test_each_step_of_a_kernel_saturates(device, dtype):
    semiring = tt.define_semiring("every step", "min", every_step, INF)
    numbers = edges(dtype)
    x, y = torch.meshgrid(numbers, numbers, indexing="ij")
    expected = functools.reduce(lambda total, step: ~total ^ exactly(step[1], x, y), STEPS, x)
    numbers = numbers.to(device)
    # On the CPU, the packed kernel holds narrow integers in lanes of another width.
    packs = device == "cpu" and dtype.itemsize <= 2
    for kernel in ["along_outputs", "packed"] if packs else [None]:
        with forcing(device, {"kernel": kernel} if kernel else {}):
            assert_identical(tt.matmul(numbers[:, None], numbers[None], semiring), expected)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64], ids=name_of)
def test_each_step_compiles_for_cuda(dtype):
    pytest.importorskip("cuda.bindings.nvrtc")
    compiler, semiring = Nvrtc("sm_80"), tt.define_semiring("every step", "min", every_step, INF)
    source = source_of(
        Definition.parse(semiring.definition), dtype, OperandOrder(0), compiler.header
    )
    assert compiler.compile(source, "narrow_step<UserScoring, 2, 0>")


def test_min_plus_equals_the_built_in_one_at_the_ends_of_the_range(device):
    x = torch.tensor([2_000_000_000, 1], dtype=torch.int32, device=device)
    assert tt.matmul(x, x, MIN_PLUS.semiring) == 2
    numbers, dice = edges(torch.int32), torch.Generator().manual_seed(0)
    a, b = numbers[torch.randint(len(numbers), (2, 40, 2), generator=dice)].to(device)
    expected = tt.matmul_with_indices(a, b.mT, "min_plus")
    for path in every_path(device, torch.int32):
        if device == "cuda" or path.get("isa", "baseline") == "baseline":
            with forcing(device, path):
                actual = tt.matmul_with_indices(a, b.mT, MIN_PLUS.semiring)
            assert_identical(actual.values, expected.values, str(path))
            assert_identical(actual.indices, expected.indices, str(path))


def test_the_laws_are_tried_with_saturation():
    # With wrapping, large samples of this term would fall below the zero.
    assert tt.define_semiring("wide", "max", lambda x, y: (x ^ y).abs() << 50, 0).name == "wide"


def chain(*weights, no_edge):
    return torch.full((len(weights) + 1,) * 2, no_edge).diagonal_scatter(torch.tensor(weights), 1)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_closure_is_exact_or_refused(device, sign):
    semiring, no_edge = MIN_PLUS.semiring, 2**63 - 1
    w = chain(sign * 2**62, sign * (2**62 - 5), -sign * 2**62, no_edge=no_edge).to(device)
    assert tt.closure(w, semiring)[0, 2:].tolist() == [sign * (2**63 - 5), sign * (2**62 - 5)]
    w[1, 2] += sign * 9
    with pytest.raises(OverflowError, match="does not fit in int64"):
        tt.closure(w, semiring)


def test_a_cycle_is_named_although_it_overflows(device):
    with pytest.raises(ValueError, match="cycle that beats the empty path"):
        tt.closure(torch.full((9, 9), -(2**62), device=device), MIN_PLUS.semiring)


def test_a_closure_counts_up_to_the_end_of_int64(device):
    w = torch.ones(65, 65, dtype=torch.int64, device=device).triu(1)
    assert tt.closure(w[1:, 1:], REAL.semiring)[0, -1] == 2**62
    with pytest.raises(OverflowError, match="does not fit in int64"):
        tt.closure(w, REAL.semiring)


def test_a_branch_that_is_not_taken_may_overflow():
    def guarded(x, y):
        return torch.where(x > 100, x, x * y)

    definition = Definition.parse(tt.define_semiring("", "max", guarded, -INF).definition)
    term = definition.marking_overflow.term(torch.int64)
    assert term(torch.tensor([2**40, 9, -9]), torch.tensor(2**62)).tolist() == [
        2**40,
        *[2**63 - 1] * 2,
    ]


def test_a_network_that_saturates_is_refused(device):
    x = torch.full((2, 2), 2**62, device=device)
    with pytest.raises(OverflowError, match="does not fit in int64"):
        tt.einsum("ab,bc,ca->", x, x, x, semiring=MAX_PLUS.semiring)


@pytest.mark.parametrize(("written", "sign"), [(MAX_PLUS, 1), (MIN_PLUS, -1)], ids=["max", "min"])
def test_a_later_step_does_not_hide_that_one_saturated(device, written, sign):
    large = torch.full((2, 2), sign * 3 * 2**61, device=device)
    network = functools.partial(
        tt.einsum, "ab,bc,cd->", large, large, -large, semiring=written.semiring
    )
    assert network(optimize=[(1, 2), (0, 1)]) == large[0, 0]
    with pytest.raises(OverflowError, match="does not fit in int64"):
        network(optimize=[(0, 1), (0, 1)])


@pytest.mark.parametrize("memory_limit", [None, 2**15], ids=["whole", "sliced"])
def test_a_network_of_sums_does_not_wrap(device, memory_limit):
    def total(entry):
        ones = torch.ones(16, 16, dtype=torch.int64, device=device)
        tables = [entry * ones, *[ones] * 5]
        equation = "ab,ac,ad,bc,bd,cd->"
        return tt.einsum(equation, *tables, semiring=REAL.semiring, memory_limit=memory_limit)

    assert total(2**46) == 2**62
    for entry in 2**47, 2**48, -(2**60):
        with pytest.raises(OverflowError, match="does not fit in int64"):
            total(entry)


def test_a_bound_that_is_written_as_a_float_keeps_integers_whole(device):
    cap = 2**40
    capped = Written("capped", "min", lambda x, y: (x + y).clamp(max=float(cap)), INF, 0).semiring
    x = torch.tensor([[2**30 + 1, cap - 1], [cap - 1, cap - 3]], device=device)
    product = tt.einsum("ab,bc,cd->ad", x, x, x, semiring=capped)
    assert product.tolist() == [[3 * 2**30 + 3, cap], [cap, cap]]


def test_identities_that_are_written_as_floats_keep_integers_whole(device):
    cap = 2**40
    capped = Written("capped", "min", lambda x, y: (x + y).clamp(max=cap), float(cap), 0.0).semiring
    w = torch.tensor([[cap, cap - 1], [cap, cap]], device=device)
    assert tt.closure(w, capped).tolist() == [[0, cap - 1], [cap, 0]]
    with pytest.raises(ValueError, match="worse than its zero"):
        tt.closure(w + 1, capped)
