"""Each operation that a semiring may use gives what PyTorch's gives, and so does its derivative."""

import math
import operator

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import torch_tropical as tt
from tests.support.operands import FLOATS, INTEGERS, name_of
from tests.support.reference import assert_identical
from tests.support.user_semirings import INF
from torch_tropical._semiring.derivative import derivatives
from torch_tropical._semiring.program import Program
from torch_tropical._semiring.tracing import trace

FOR_ALL = [
    operator.add,
    lambda x, y: torch.sub(x, y, alpha=3) + (2 - x),
    lambda x, y: -x * +y,
    lambda x, y: abs(x) + y.abs() * x.sign(),
    torch.minimum,
    lambda x, y: torch.max(x, y),
    lambda x, y: x.clamp(-1, 2) + y.clip(max=1) + torch.clamp_min(x, y),
    lambda x, y: functional.relu(x) + x.square() + y**3,
    lambda x, y: torch.where((x < y) & ~(x == 1) | (y >= 3), x, y.where(x != y, 5)),
    lambda x, y: (x > y).to(x.dtype) + ((x <= 0) ^ (y > 0)) * y + ((x > 0) + (y > 0)) * x,
    lambda x, y: torch.logical_and(x, y).type_as(x) - torch.logical_not(x).type_as(x),
    lambda x, y: (
        torch.full_like(x, 2) * torch.ones_like(y) + torch.zeros_like(x, dtype=x.dtype) + x
    ),
    lambda x, y: torch.tensor(2) * x + np.int64(3) * y,
]
# PyTorch has a rule of its own for a tie in each.
CLAMPS = [
    lambda x, y: x.clamp(min=1) * y.clamp(max=2),
    lambda x, y: x.clamp_min(0) + y.clamp_max(0) * 2 + x.clamp(1, 1) + y.relu() * 4,
    lambda x, y: x.clamp_max(y) + 4 * y.clamp_min(x),
    lambda x, y: x.clamp(y, y),
    lambda x, y: x.clamp(y, 2 * y),
    lambda x, y: y.clamp(x, torch.ones_like(x)),
    lambda x, y: x.clamp_min(torch.tensor(1)) + y.clamp(torch.tensor(0), 2),
    lambda x, y: torch.zeros_like(x).clamp_min(x) + 2 * y.clamp_max(torch.zeros_like(y)),
]
FOR_FLOATS = [
    operator.truediv,
    lambda x, y: x * 0.25 + y.reciprocal(),
    lambda x, y: x**-2,
    lambda x, y: 0.7 / x + y.isinf(),
    lambda x, y: torch.where(x.isnan(), y, x.clamp(min=0.1)),
]
INEXACT = [
    lambda x, y: x.exp(),
    lambda x, y: torch.log(y),
    lambda x, y: x.log1p(),
    lambda x, y: x.sqrt() + y**0.5,
    lambda x, y: x.rsqrt(),
    operator.pow,
    lambda x, y: 2**x + y**1.5,
    operator.mod,
    lambda x, y: torch.div(x, y, rounding_mode="floor"),
    torch.logaddexp,
    lambda x, y: x.tanh(),
    lambda x, y: torch.sigmoid(y),
    lambda x, y: functional.softplus(x),
    lambda x, y: torch.nn.Softplus(2, 3)(x) * torch.special.expit(y),
]
FOR_INTEGERS = [
    lambda x, y: (x & y) + (x | 5) + (~x ^ y),
    operator.lshift,
    operator.rshift,
    lambda x, y: x // torch.where((y == 0) | (y == -1), 3, y),
    lambda x, y: x % torch.where((y == 0) | (y == -1), 3, y),
    lambda x, y: x ** (y & 63) + y**5,
]


def samples(dtype):
    if dtype.is_floating_point:
        numbers = [0, -0.0, 1, -1, 2, 3, 0.1, -2.5, 7.3, 1e-3, 250, INF, -INF, math.nan]
    else:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        numbers = [0, 1, -1, 2, 3, -7, 7, 8, 15, 31, 63, 64, 100, low, low + 1, high]
    return torch.tensor(numbers, dtype=dtype)


def pairs(dtype):
    return [x.contiguous() for x in torch.meshgrid(samples(dtype), samples(dtype), indexing="ij")]


def gradients(function, x, y):
    leaves = x.clone().requires_grad_(), y.clone().requires_grad_()
    return torch.autograd.grad((function(*leaves) + 0 * sum(leaves)).sum(), leaves)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        *((f, torch.float64) for f in FOR_ALL + CLAMPS + FOR_FLOATS + INEXACT),
        *((f, torch.int16) for f in FOR_ALL + FOR_INTEGERS),
    ],
)
def test_the_program_does_what_the_function_does(function, dtype):
    program, (x, y) = trace(function, "multiply"), pairs(dtype)
    assert Program.parse(str(program)) == program
    torch.testing.assert_close(program(x, y), function(x, y), rtol=1e-14, atol=0, equal_nan=True)


@pytest.mark.parametrize("function", FOR_ALL + CLAMPS + FOR_FLOATS + INEXACT)
def test_the_derivatives_are_those_of_autograd_at_ties_and_kinks(function):
    numbers = torch.tensor([0, 1, -1, 2, 3, 0.1, -2.5], dtype=torch.float64)
    x, y = torch.meshgrid(numbers, numbers, indexing="ij")
    is_smooth = function(x, y).isfinite()
    programs = derivatives(trace(function, "multiply"))
    for program, expected in zip(programs, gradients(function, x, y), strict=True):
        actual = program(torch.ones_like(x), x, y)
        torch.testing.assert_close(actual[is_smooth], expected[is_smooth], equal_nan=True)


@pytest.mark.parametrize("function", CLAMPS)
def test_autograd_sees_the_same_clamps_in_the_program(function):
    x, y = torch.meshgrid([torch.arange(-1.0, 4)] * 2, indexing="ij")
    actual = gradients(trace(function, "multiply"), x, y)
    torch.testing.assert_close(actual, gradients(function, x, y), rtol=0, atol=0)


def _weighted_clamps(x, y):
    return sum(function(x, y) * 3**place for place, function in enumerate(CLAMPS))


@pytest.mark.parametrize(
    ("function", "stored"),
    [
        (_weighted_clamps, None),
        (
            lambda x, y: x.clamp(1, 2) + x.clamp_min(y) * y.relu(),
            "semiring=1&name=stored&add=max&multiply=input_0~input_1~constant_1~atleast_0_2~"
            "constant_2~atmost_3_4~atleast_0_1~constant_0~atleast_7_1~mul_6_8~add_5_9&zero=-inf",
        ),
    ],
    ids=["defined", "stored"],
)
def test_a_product_has_this_pytorchs_gradient_at_a_bound(device, function, stored):
    semiring = tt.Semiring(stored) if stored else tt.define_semiring("", "max", function, -INF)
    x, y = torch.cartesian_prod(*[torch.arange(-1.0, 4, device=device)] * 2).unbind(1)

    def product(x, y):
        return tt.matmul(x[:, None, None], y[:, None, None], semiring).flatten()

    by_transform = torch.func.grad(lambda *both: product(*both).sum(), (0, 1))(x, y)
    expected = gradients(function, x.cpu(), y.cpu())
    assert_identical(product(x, y).cpu(), function(x.cpu(), y.cpu()))
    for actual in gradients(product, x, y), by_transform:
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)


def _combined(children):
    def combine(outer, left, right):
        return lambda x, y: outer(left(x, y), right(x, y))

    return st.builds(combine, st.sampled_from(FOR_ALL), children, children)


@given(st.recursive(st.sampled_from([lambda x, y: x, lambda x, y: y]), _combined, max_leaves=6))
def test_any_expression(function):
    x, y = torch.randint(-3, 4, (2, 50), generator=torch.Generator().manual_seed(0)).double()
    program = trace(function, "multiply")
    assert_identical(program(x, y), function(x, y))
    for side, expected in zip(derivatives(program), gradients(function, x, y), strict=True):
        torch.testing.assert_close(side(torch.ones_like(x), x, y), expected)


def all_at_once(functions, dtype):
    """One kernel for all. A wrong result of any of them shows in the total."""

    def tamed(value):
        is_float = dtype.is_floating_point
        return torch.where(value != value, 0.75, value.clamp(-9, 11)) if is_float else value

    def multiply(x, y):
        total = tamed(functions[0](x, y))
        for function in functions[1:]:
            total = tamed(function(x, y)) - total
        return total

    return multiply


def outer_product(multiply, dtype, device):
    """Integers wrap only in a sum, here of one term."""
    add, zero = ("max", -INF) if dtype.is_floating_point else (torch.add, 0)
    semiring = tt.define_semiring("operations", add, multiply, zero)
    x = samples(dtype).to(device)
    return tt.matmul(x[:, None], x[None], semiring).cpu()


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=name_of)
def test_the_kernels_round_and_wrap_as_pytorch_does(device, dtype):
    functions = FOR_ALL + (FOR_FLOATS if dtype.is_floating_point else FOR_INTEGERS)
    if dtype.itemsize == 2 and dtype.is_floating_point:
        # PyTorch's own rounding of these depends on the device.
        functions = [*FOR_ALL[2:7], *FOR_ALL[8:], *FOR_FLOATS[:2], lambda x, y: x * 0.1 - y]
    multiply = all_at_once(functions, dtype)
    assert_identical(outer_product(multiply, dtype, device), multiply(*pairs(dtype)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name_of)
def test_the_kernels_functions_are_close_to_pytorchs(device, dtype):
    multiply = all_at_once(INEXACT, dtype)
    tolerance = 100 * torch.finfo(dtype).eps
    actual, expected = outer_product(multiply, dtype, device), multiply(*pairs(dtype))
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name_of)
def test_the_activations_are_within_a_few_roundings(device, dtype):
    functions = torch.tanh, torch.sigmoid, lambda x: functional.softplus(x, threshold=50)

    def multiply(x, y):
        return torch.where(y == 0, functions[0](x), functions[1](x).where(y == 1, functions[2](x)))

    sizes = torch.cat([torch.logspace(-30, 1.9, 2000), torch.linspace(0, 3, 2000), samples(dtype)])
    x = torch.cat([sizes, -sizes]).to(dtype)
    semiring = tt.define_semiring("activations", "max", multiply, -INF)
    actual = tt.matmul(x[:, None].to(device), torch.arange(3).to(device, dtype)[None], semiring)
    expected = torch.stack([function(x.double()) for function in functions], 1).to(dtype)
    rtol = 4 * torch.finfo(dtype).eps
    torch.testing.assert_close(actual.cpu(), expected, rtol=rtol, atol=0, equal_nan=True)


def test_no_integer_division_crashes(device):
    semiring = tt.define_semiring("division", torch.add, lambda x, y: x // y + x % y, 0)
    low = torch.iinfo(torch.int64).min
    a, b = torch.tensor([[low + 1], [7]]), torch.tensor([[0, -1]])
    assert tt.matmul(a.to(device), b.to(device), semiring).tolist() == [[0, -low - 1], [0, -7]]
    assert tt.matmul(a.to(device) - 1, b.to(device), semiring)[0].tolist() == [0, low]
