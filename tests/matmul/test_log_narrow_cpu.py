"""The log product on the CPU kernels that it shares with the other semirings."""

import math

import pytest
import torch

import torch_tropical as tt
from benchmarks.memory import scratch_bytes
from tests.support.code_paths import AUTOMATIC, CPU_PATHS, forcing
from tests.support.eager import Eager
from tests.support.layouts import LAYOUTS
from tests.support.log_reference import (
    LOG_KINDS,
    TOLERANCES,
    assert_log_product_is_right,
    log_operands,
)
from tests.support.operands import name_of

INF, NAN = math.inf, math.nan
PATHS = [path for path in CPU_PATHS if path.get("kernel", "packed") != "packed"]
FULL_PRECISION = pytest.mark.parametrize("dtype", TOLERANCES, ids=name_of)
# Lanes along the batches, the rows and the columns, each with a ragged end.
RAGGED = [((37, 3, 5), (37, 5, 2)), ((53, 7), (7, 3)), ((2, 19), (19, 41))]
# The same with several slabs, and lines longer than one.
DEEP = [((19, 2, 150), (19, 150, 3)), ((35, 333), (333, 1)), ((1, 4501), (4501, 19))]


def on_every_path():
    for path in PATHS:
        with forcing("cpu", path):
            yield path


def addend_for(a, b):
    return torch.randn(*a.shape[:-1], b.shape[-1]).to(a)


@pytest.mark.parametrize("shapes", RAGGED + DEEP, ids=str)
def test_ragged_shapes(dtype, shapes):
    a, b = log_operands(*shapes, "normal", dtype, "cpu")
    assert_log_product_is_right(a, b, paths=PATHS)
    assert_log_product_is_right(a, b, addend_for(a, b) + 3, PATHS)


@FULL_PRECISION
def test_every_term_counts_once(dtype):
    sizes = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47]
    for path in on_every_path():
        for n in sizes:
            for k in [*sizes, 4096, 4097, 4111]:
                a, b, c = (torch.zeros(x, dtype=dtype) for x in [(1, k), (k, n), (1, n)])
                counts = torch.cat([tt.matmul(a, b, "log"), tt.addmm(c, a, b, "log", out=c)]).exp()
                assert counts.round().tolist() == [[k] * n, [k + 1] * n], path


@pytest.mark.parametrize("kind", LOG_KINDS)
def test_every_kind_of_data(dtype, kind):
    a, b = log_operands((21, 3, 35), (21, 35, 4), kind, dtype, "cpu")
    assert_log_product_is_right(a, b, b[:, :3], PATHS)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shapes", [*RAGGED, ((3, 1, 2, 70), (7, 70, 3))], ids=str)
def test_layouts(shapes, layout):
    a, b = log_operands(*shapes, "some_wide", torch.float32, "cpu")
    a, b, c = map(LAYOUTS[layout], (a, b, addend_for(a, b)))
    assert_log_product_is_right(a, b, c, PATHS)


@FULL_PRECISION
@pytest.mark.parametrize("size", [1e3, 1e6, 1e9, 1e17, 1e30])
def test_weights_come_from_unrounded_terms(dtype, size):
    a, b = log_operands((5, 37), (37, 19), "normal", dtype, "cpu")
    a[0], a[1], a[2, ::2], a[3] = size, -size, size, a[3] * size
    b[:, :6] *= size
    assert_log_product_is_right(a, b, paths=PATHS)
    assert_log_product_is_right(a, b, a[:, :1], PATHS)


@pytest.mark.parametrize("shapes", RAGGED, ids=str)
def test_special_values_spoil_only_their_own_outputs(dtype, shapes):
    a, b = log_operands(*shapes, "half_zero", dtype, "cpu")
    c = addend_for(a, b)
    a[..., 0, :] = -INF
    for x in a, b, c:
        x.view(-1)[[x.numel() // 2, -2, -1]] = x.new_tensor([NAN, -INF, INF])
    expected = Eager.addmm(c.double(), a.double(), b.double(), "log").to(dtype)
    for _ in on_every_path():
        torch.testing.assert_close(tt.addmm(c, a, b, "log"), expected, equal_nan=True)


@pytest.mark.parametrize("shapes", RAGGED + DEEP, ids=str)
def test_out_may_be_the_addend(dtype, shapes):
    a, b = log_operands(*shapes, "normal", dtype, "cpu")
    c = addend_for(a, b) + 3
    for _ in on_every_path():
        out = c.clone()
        assert torch.equal(tt.addmm(out, a, b, "log", out=out), tt.addmm(c, a, b, "log"))


@FULL_PRECISION
def test_the_logarithm_of_any_sum(dtype):
    terms = torch.linspace(-40, 2, 5000, dtype=dtype).unsqueeze(0)
    one = terms.new_zeros(1, 1)
    for _ in on_every_path():
        error = tt.addmm(one, one, terms, "log") - terms.double().exp().log1p()
        assert error.abs().max() < 4 * torch.finfo(dtype).eps


@pytest.mark.parametrize("rest", [-2.3, -16.7, "rising"])
def test_long_sums_do_not_drift(rest):
    k = 2**18
    b = torch.arange(k) * 1e-4 - 26 if rest == "rising" else torch.full((k,), rest)
    b[0] = 0
    for _ in on_every_path():
        values = tt.matmul(b.new_zeros(()).expand(2, k), b[:, None].expand(k, 3), "log")
        assert (values.double() - b.double().logsumexp(0)).abs().max() < 2e-5


@pytest.mark.parametrize(
    "shapes",
    [((1, 100_003), (100_003, 1)), ((5, 9001), (9001, 21)), ((1, 700), (700, 999)), DEEP[0]],
    ids=str,
)
@pytest.mark.parametrize("path", [AUTOMATIC, {"kernel": "along_k"}, {"kernel": "along_outputs"}])
def test_bits_do_not_depend_on_the_number_of_threads(set_threads, shapes, path):
    a, b = log_operands(*shapes, "normal", torch.float32, "cpu")
    results = []
    for threads in 1, 2, 7:
        set_threads(threads)
        with forcing("cpu", path):
            results.append(tt.matmul(a, b, "log"))
    assert all(torch.equal(result, results[0]) for result in results)
    torch.testing.assert_close(results[0], Eager.matmul(a, b, "log"))


def test_forcing_the_sums_overrides_the_kernel():
    a, b = log_operands((50, 300), (300, 40), "normal", torch.float64, "cpu")

    def values(**path):
        with forcing("cpu", path):
            return tt.matmul(a, b, "log")

    # Only the last bits tell which kernel ran.
    assert torch.equal(values(sums="strided", kernel="along_k"), values(sums="strided"))
    assert not torch.equal(values(kernel="along_k"), values(sums="strided"))
    assert not torch.equal(values(kernel="along_k"), values(kernel="along_outputs"))
    assert torch.equal(values(kernel="packed"), values())


@pytest.mark.parametrize(
    ("kind", "is_factored"), [("normal", True), ("half_zero", True), ("opposed", False)]
)
def test_a_product_that_needs_much_repair_is_not_factored(dtype, kind, is_factored):
    a, b = log_operands((300, 300), (300, 300), kind.replace("opposed", "normal"), dtype, "cpu")
    if kind == "opposed":  # Every term matters, far below the lines' maxima.
        offsets = torch.arange(300) % 2 * 1024
        a, b = a + offsets, b - offsets[:, None]
    # Only a real product copies its operands.
    scratch = scratch_bytes(lambda: tt.matmul(a, b, "log"), "cpu")
    assert (scratch > 8 * (a.numel() + b.numel())) == is_factored
    torch.testing.assert_close(
        tt.matmul(a, b, "log")[:9], Eager.matmul(a[:9].double(), b.double(), "log").to(dtype)
    )
