"""The log product of entries so wide that a real product loses terms, which are then sifted."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.code_paths import AUTOMATIC, SIFTED, every_path_of_sums, forcing
from tests.support.data_kinds import sprinkle
from tests.support.layouts import LAYOUTS
from tests.support.log_reference import (
    TOLERANCES,
    assert_log_product_is_right,
    assert_within_tolerance,
    values_and_gradients,
)
from tests.support.operands import name_of

INF, NAN = math.inf, math.nan
FULL_PRECISION = pytest.mark.parametrize("dtype", TOLERANCES, ids=name_of)
UNSIFTED = {"sums": "factored", "pruning": "never"}


def normal(m, n, k):
    return torch.randn(m, k, dtype=torch.float64), torch.randn(k, n, dtype=torch.float64)


def on_a_line(m, n, k):
    """The terms rise to one peak, with many near it."""
    x, y, stops = (torch.linspace(0, 3, count, dtype=torch.float64) for count in (m, n, k))
    return -((x[:, None] - stops) ** 2), -((stops[:, None] - y) ** 2)


def opposed(m, n, k):
    """Every term matters, and none has a line's maximum on both sides."""
    (a, b), offsets = normal(m, n, k), torch.randn(k, dtype=torch.float64)
    return a / 1e4 + offsets, b / 1e4 - offsets[:, None]


def half_opposed(m, n, k):
    (a, b), (x, y) = normal(m, n, k), opposed(m, n, k)
    a[: m // 2], b[:, : n // 2] = x[: m // 2], y[:, : n // 2]
    return a, b


def padded(m, n, k):
    a, b = normal(m, n, k)
    a[:, : k // 2], b[: k // 3] = -1e6, -1e6
    return a, b


WIDE_KINDS = {
    "normal": normal,
    "ties": lambda *sizes: [x.round() for x in normal(*sizes)],
    "far_from_zero": lambda *sizes: [x + 1000 for x in normal(*sizes)],
    "mostly_zero": lambda *sizes: [sprinkle(x, 0.8, -INF) for x in normal(*sizes)],
    "on_a_line": on_a_line,
    "opposed": opposed,
    "half_opposed": half_opposed,
    "padded": padded,
}


def wide_operands(sizes, kind, scale, dtype, device, seed=0):
    torch.manual_seed(seed)
    return [(scale * x).to(device, dtype) for x in WIDE_KINDS[kind](*sizes)]


def sifting_paths(device):
    return [path for path in every_path_of_sums(device) if path.get("pruning") == "always"]


def results(a, b, grad, path):
    leaves = [x.detach().requires_grad_() for x in (a, b)]
    with forcing(a.device.type, path):
        values = tt.matmul(*leaves, "log")
        return values.detach(), *torch.autograd.grad(values, leaves, grad)


@FULL_PRECISION
@pytest.mark.parametrize("kind", WIDE_KINDS)
def test_every_kind(device, dtype, kind):
    a, b = wide_operands((67, 70, 150), kind, 700, dtype, device)
    assert_log_product_is_right(a, b, paths=sifting_paths(device))


@given(
    sizes=st.tuples(st.integers(1, 70), st.integers(1, 70), st.integers(17, 200)),
    kind=st.sampled_from(list(WIDE_KINDS)),
    exponent=st.floats(1, 4) | st.floats(4, 30),
    dtype=st.sampled_from(list(TOLERANCES)),
    layouts=st.tuples(*[st.sampled_from(list(LAYOUTS))] * 2),
    batched=st.booleans(),
    data=st.data(),
)
def test_any_scale(device, sizes, kind, exponent, dtype, layouts, batched, data):
    a, b = wide_operands(sizes, kind, 10**exponent, dtype, device)
    a = torch.stack([a, a.flip(0)]) if batched else a
    a, b = (LAYOUTS[layout](x) for layout, x in zip(layouts, (a, b), strict=True))
    path = data.draw(st.sampled_from(sifting_paths(device)))
    assert_log_product_is_right(a, b, b[0] if batched else None, [path])


@FULL_PRECISION
@pytest.mark.parametrize("scale", [30, 300, 3000])
def test_a_tiny_gradient_has_all_its_digits(device, dtype, scale):
    """Its logarithm may be a loss."""
    a, b = wide_operands((40, 70, 90), "normal", scale, dtype, device)
    grad = 10 ** -(6 * torch.rand(40, 70)).to(a)
    expected = values_and_gradients(a, b, grad=grad)[1:]
    for path in sifting_paths(device):
        for actual, exact in zip(results(a, b, grad, path)[1:], expected, strict=True):
            # The real product drops weights below these, in float32 and in float64.
            rtol, atol = 5 * TOLERANCES[dtype], 2**-34 if dtype == torch.float32 else 2**-78
            torch.testing.assert_close(actual.cpu().double(), exact, rtol=rtol, atol=atol)


@FULL_PRECISION
@pytest.mark.parametrize("special", ["nan", "inf", "overflow", "lowest"])
def test_special_entries_give_what_all_the_terms_give(device, dtype, special):
    a, b = wide_operands((40, 70, 90), "normal", 3000, dtype, device)
    most = torch.finfo(dtype).max
    if special == "overflow":
        a[3, :2], b[:2, 5] = a.new_tensor([0.6 * most, 0.5 * most]), 0.6 * most
    elif special == "lowest":
        a[3, ::2], b[1::2, 5] = -most / 2, -most / 2
    else:
        a[3, 7] = float(special)
    grad = torch.rand(40, 70).to(a)
    expected = results(a, b, grad, {"sums": "strided"})
    for path in sifting_paths(device):
        torch.testing.assert_close(results(a, b, grad, path), expected, equal_nan=True)


@pytest.mark.parametrize(
    ("dtype", "gap", "weight"),
    [(torch.float32, 55, 1e30), (torch.float32, 640, 1e30), (torch.float64, 640, 1e100)],
    ids=str,
)
def test_a_large_tangent_does_not_overflow_beside_a_wide_gap(device, dtype, gap, weight):
    a = torch.tensor([[0.0, -gap]], dtype=dtype, device=device)
    b = a.flip(1).T.contiguous()
    direction = b.new_tensor([[0], [weight]])
    gradient = torch.func.grad(lambda x, y: tt.matmul(x, y, "log").sum())
    for path in every_path_of_sums(device):
        with forcing(device, path):
            change = torch.func.jvp(lambda y: gradient(a, y), (b,), (direction,))[1]
        torch.testing.assert_close(
            change / weight, a.new_tensor([[-0.25, 0.25]]), rtol=1e-4, atol=0
        )


@pytest.mark.parametrize("scale", [33, 250, 5000])
def test_the_automatic_choice_in_a_large_product(device, scale):
    side = {"cpu": 300, "cuda": 1400}[device]
    a, b = wide_operands((side + 1, side + 3, side), "normal", scale, torch.float32, device)
    grad = torch.rand(side + 1, side + 3).to(a)
    exact = results(a.double(), b.double(), grad.double(), {"sums": "tiled"})
    actual = results(a, b, grad, AUTOMATIC)
    for ours, expected in zip(actual, exact, strict=True):
        assert_within_tolerance(ours, expected.cpu())
    torch.testing.assert_close(results(a, b, grad, AUTOMATIC), actual, rtol=0, atol=0)


def test_sifting_is_the_same_on_any_number_of_threads(set_threads):
    a, b = wide_operands((130, 140, 90), "half_opposed", 900, torch.float32, "cpu")
    grad = torch.rand(130, 140)
    set_threads(1)
    expected = results(a, b, grad, SIFTED)
    set_threads(3)
    torch.testing.assert_close(results(a, b, grad, SIFTED), expected, rtol=0, atol=0)
    torch.testing.assert_close(results(a, b, grad, UNSIFTED), expected)
