"""Users' semirings on every kernel."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.code_paths import OPS, every_path, forcing
from tests.support.data_kinds import sprinkle
from tests.support.layouts import LAYOUTS
from tests.support.operands import name_of
from tests.support.reference import assert_identical
from tests.support.user_semirings import (
    BITS,
    CAPPED,
    CHEBYSHEV,
    INF,
    LOPSIDED,
    LOPSIDED_SUM,
    MANHATTAN,
    MAX_PLUS,
    Written,
    assert_is_as_written,
    whole_numbers,
)

# Ragged on every side, past a slab, and with batches that fold into rows or into a mirrored row.
SHAPES = [
    ((67, 333), (333, 70)),
    ((2, 130, 33), (2, 33, 3)),
    ((3, 21), (21, 133)),
    ((37, 3, 5), (37, 5, 2)),
    ((5, 70), (9, 70, 1)),
    ((1, 9001), (9001, 1)),
    ((2, 1), (1, 3)),
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def paths_for(device, dtype):
    """On the CPU only float32 takes the slower instruction sets, whose kernels are the same."""
    isas = OPS._cpu_isas() if dtype == torch.float32 else [OPS._cpu_isa()]
    paths = [path for path in every_path(device, dtype) if "pruning" not in path]
    return [path for path in paths if path.get("isa", isas[0]) in isas]


def assert_on_every_path(written, dtype, device, shapes=SHAPES, spoil=lambda x: x):
    for a_shape, b_shape in shapes:
        a, b = (spoil(whole_numbers(*x, dtype=dtype)).to(device) for x in (a_shape, b_shape))
        c = whole_numbers(a_shape[-2], b_shape[-1], dtype=dtype, device=device, low=-30, high=0)
        for path in paths_for(device, dtype):
            with forcing(device, path):
                assert_is_as_written(written, a, b, c, f"on {path}")


@pytest.mark.parametrize(
    ("written", "dtype"),
    [
        *((LOPSIDED, x) for x in (torch.float32, torch.bfloat16, torch.int8)),
        *((LOPSIDED_SUM, x) for x in (torch.float32, torch.float16, torch.int8)),
    ],
    ids=lambda x: getattr(x, "name", None) or name_of(x),
)
def test_every_path(device, written, dtype):
    assert_on_every_path(written, dtype, device)


@pytest.mark.cuda
@pytest.mark.parametrize("written", [LOPSIDED, LOPSIDED_SUM, CHEBYSHEV], ids=lambda x: x.name)
@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.int16, torch.int32, torch.int64], ids=name_of
)
def test_every_cuda_path_in_the_other_dtypes(written, dtype):
    assert_on_every_path(written, dtype, "cuda")


NEGATING = [
    Written("negated sum", "max", lambda x, y: -(x + y), -INF),
    Written("negated maximum", "max", lambda x, y: x.maximum(-y.maximum(x - 3)), -INF),
    Written("negated minimum", "min", lambda x, y: x.minimum(y).minimum(-x.minimum(y + 2)), INF),
    Written("negated in a sum", lambda s, t: s + t, lambda x, y: x.maximum(y).maximum(-(x + y)), 0),
]


@pytest.mark.parametrize("written", NEGATING, ids=lambda x: x.name)
@pytest.mark.parametrize("dtype", [torch.int16, torch.int32], ids=name_of)
def test_a_negation_before_an_integer_maximum_is_kept(device, written, dtype):
    for m, k, n in (67, 333, 70), (2, 900, 1):
        a, b = (whole_numbers(*x, dtype=dtype, device=device) for x in ((m, k), (k, n)))
        assert_is_as_written(written, a, b)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int16, torch.int64], ids=name_of)
@pytest.mark.parametrize("written", [CHEBYSHEV, MANHATTAN], ids=lambda x: x.name)
def test_the_other_dtypes(device, written, dtype):
    a, b = whole_numbers(2, 150, 150, dtype=dtype, device=device)
    assert_is_as_written(written, a, b, b)


@pytest.mark.parametrize("written", [LOPSIDED, LOPSIDED_SUM], ids=lambda x: x.name)
@pytest.mark.parametrize("special", [math.nan, -math.nan, INF, -INF])
def test_special_values(device, written, special):
    assert_on_every_path(
        written, torch.float32, device, SHAPES[:4], lambda x: sprinkle(x, 0.002, special)
    )


@pytest.mark.parametrize("written", [LOPSIDED, CAPPED, CHEBYSHEV], ids=lambda x: x.name)
@pytest.mark.parametrize("shift", [-40, 0, 40])
def test_terms_of_one_sign_with_a_late_nan(device, written, shift):
    a, b = whole_numbers(2, 130, 700, device=device)
    a = a + shift
    a[3, 650], b[70, 300] = math.nan, -math.nan
    with forcing(device, {"kernel": "tiled" if device == "cuda" else "packed"}):
        assert_is_as_written(written, a, b.mT)


def test_an_output_of_the_worst_value_has_no_index(device):
    a = torch.tensor([[INF, INF], [1, INF]], device=device)
    values, indices = tt.matmul_with_indices(a, torch.ones_like(a), LOPSIDED.semiring)
    assert (values.tolist(), indices.tolist()) == ([[INF, INF], [1, 1]], [[-1, -1], [0, 0]])


@pytest.mark.parametrize(("written", "p"), [(CHEBYSHEV, INF), (MANHATTAN, 1)], ids=["inf", "1"])
def test_distances_are_those_of_cdist(device, written, p):
    a, b = torch.randn(2, 300, 257, device=device), torch.randn(2, 257, 200, device=device)
    expected = torch.cdist(a.double(), b.mT.double(), p=p).float()
    torch.testing.assert_close(tt.matmul(a, b, written.semiring), expected, rtol=2e-6, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=name_of)
def test_max_plus_equals_the_built_in_one(device, dtype):
    zero = -INF if dtype.is_floating_point else torch.iinfo(dtype).min
    a, b = sprinkle(whole_numbers(2, 140, 140, dtype=dtype), 0.85, zero).to(device)
    own, built_in = (tt.matmul_with_indices(a, b, x) for x in (MAX_PLUS.semiring, "max_plus"))
    assert (built_in.indices == -1).any()
    assert_identical(own.values, built_in.values)
    assert_identical(own.indices, built_in.indices)


@pytest.mark.parametrize(
    ("written", "expected"),
    [(CAPPED, [[2], [12]]), (Written("min-times", "min", torch.mul, INF, 1), [[1], [2**31 - 1]])],
    ids=["capped", "min-times"],
)
def test_an_integer_zero_acts_as_infinity_does(device, written, expected):
    a = torch.tensor([[2**31 - 1, 1], [2**31 - 1] * 2], dtype=torch.int32, device=device)
    assert tt.matmul(a, a.new_tensor([[4], [1]]), written.semiring).tolist() == expected


def test_it_is_never_pruned(device):
    a, b = torch.randn(2, 200, 200, device=device)
    with forcing(device, {"pruning": "always"}):
        assert_is_as_written(CHEBYSHEV, a, b)


@given(
    sizes=st.lists(st.sampled_from([1, 2, 3, 7, 16, 17, 33, 65, 130]), min_size=3, max_size=3),
    batches=st.sampled_from([((), ()), ((3,), ()), ((), (3,)), ((20,), (20,)), ((2, 1), (3,))]),
    layouts=st.lists(st.sampled_from(list(LAYOUTS.values())), min_size=2, max_size=2),
    written=st.sampled_from([LOPSIDED, LOPSIDED_SUM]),
)
def test_any_shape_and_layout(device, sizes, batches, layouts, written):
    m, k, n = sizes
    a = layouts[0](whole_numbers(*batches[0], m, k, device=device))
    b = layouts[1](whole_numbers(*batches[1], k, n, device=device))
    assert_is_as_written(written, a, b, whole_numbers(n, device=device))


@pytest.mark.parametrize("written", [LOPSIDED, LOPSIDED_SUM], ids=lambda x: x.name)
def test_vectors_and_out(device, written):
    a, v = whole_numbers(40, 50, device=device), whole_numbers(50, device=device)
    assert_identical(tt.matmul(a, v, written.semiring), written.product(a, v[:, None])[:, 0])
    assert_identical(tt.matmul(v, a.mT, written.semiring), written.product(v[None], a.mT)[0])
    c = whole_numbers(40, 40, device=device)
    expected = written.product(a, a.mT, c)
    assert_identical(tt.addmm(c, a, a.mT, written.semiring, out=c), expected)


@pytest.mark.parametrize(
    ("written", "dtype", "zero"),
    [
        (CHEBYSHEV, torch.float16, 0),
        (MANHATTAN, torch.float32, 0),
        (LOPSIDED, torch.float64, INF),
        (LOPSIDED, torch.int8, 127),
        (LOPSIDED, torch.int64, 2**63 - 1),
        (MAX_PLUS, torch.int64, -(2**63)),
        (Written("product", lambda s, t: s * t, torch.add, 1), torch.int64, 1),
    ],
)
def test_no_terms_give_the_zero(device, written, dtype, zero):
    a = torch.empty(2, 0, dtype=dtype, device=device)
    assert tt.matmul(a, a.mT, written.semiring).tolist() == [[zero] * 2] * 2
    c = torch.tensor([-3, 3], dtype=dtype, device=device)
    expected = [max(-3, zero), 3] if written.add == "max" else [-3, 3]
    assert tt.addmm(c, a, a.mT, written.semiring).tolist() == [expected] * 2
    if written.has_winner:
        assert tt.matmul_with_indices(a, a.mT, written.semiring).indices.tolist() == [[-1] * 2] * 2


def test_half_precision_sums_are_rounded_once(device):
    a = torch.tensor([[1000.0], [-1000.0]]).expand(2, 4096).reshape(1, -1).to(device, torch.half)
    b = torch.full((8192, 1), 0.5, dtype=torch.half, device=device)
    with forcing(device, {"split": "always"}):
        assert tt.matmul(a, b * 2, LOPSIDED_SUM.semiring).item() == 0


def test_long_sums_stay_accurate(device):
    a, b = torch.zeros(1, 2**21, device=device), torch.full((2**21, 32), 0.1, device=device)
    torch.testing.assert_close(
        tt.matmul(a, b, MANHATTAN.semiring),
        b[:1] * 2**21,
        rtol=1e-6 if device == "cpu" else 1e-4,
        atol=0,
    )


@given(
    k=st.integers(250, 20_000),
    n=st.sampled_from([1, 5, 17, 70, 1030]),
    kernel=st.sampled_from(["along_k", "along_outputs"]),
    transposed=st.booleans(),
)
def test_a_cascaded_sum_counts_each_term_once(k, n, kernel, transposed):
    k = min(k, 2**20 // n)
    a, c = whole_numbers(2, k), whole_numbers(n)
    b = whole_numbers(n, k).mT if transposed else whole_numbers(k, n)
    with forcing("cpu", {"kernel": kernel}):
        actual = tt.addmm(c, a, b, LOPSIDED_SUM.semiring)
    assert_identical(actual, c + 2 * a.sum(1, keepdim=True) - b.sum(0) + k)


def test_sums_do_not_depend_on_the_threads(set_threads):
    for shape in (1, 300_000, 1), (70, 20_000, 70), (1, 9000, 600):
        a, b = torch.randn(shape[:2]), torch.randn(shape[1:])
        results = []
        for threads in 1, 3:
            set_threads(threads)
            results.append(tt.matmul(a, b, LOPSIDED_SUM.semiring))
        assert_identical(*results)


def test_a_sum_whose_zero_plus_zero_is_nan(device):
    def add(s, t):
        return torch.maximum(s, t) + (-(s - t).abs()).exp().log1p()

    soft = tt.define_semiring("soft", add, torch.add, -INF)
    a, b = torch.randn(3, 301, device=device), torch.randn(301, device=device)
    torch.testing.assert_close(tt.matmul(a, b, soft), (a + b).logsumexp(1))


def test_bit_operations(device):
    a, b = sprinkle(torch.randint(-(2**63), 2**63 - 1, (2, 40, 40)), 0.8, 0).to(device)
    assert_is_as_written(BITS, a, b, a)


@pytest.mark.cuda
def test_cuda_graphs():
    a = whole_numbers(200, 200, device="cuda")
    tt.matmul(a, a, MANHATTAN.semiring)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = tt.matmul(a, a, MANHATTAN.semiring)
    a.mul_(2)
    graph.replay()
    assert_identical(result, MANHATTAN.product(a, a))
