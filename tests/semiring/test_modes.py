"""Users' semirings under autograd, torch.func, the compiler and export."""

import pytest
import torch
from torch.autograd import forward_ad

import torch_tropical as tt
from tests.support.code_paths import CUDA_BACKWARD_SHAPES
from tests.support.operands import name_of
from tests.support.processes import run_python
from tests.support.reference import assert_identical
from tests.support.user_semirings import (
    CHEBYSHEV,
    INF,
    LOPSIDED,
    MANHATTAN,
    MAX_PLUS,
    Written,
    whole_numbers,
)

KINKED = Written("kinked", "min", lambda x, y: torch.maximum(x * y, x) + y.clamp(min=1), INF)
SMOOTH = Written("smooth", "max", lambda x, y: x * y.exp() - x * x, -INF)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def gradients(function, inputs, **options):
    leaves = [x.detach().requires_grad_() for x in inputs]
    result = function(*leaves)
    grad = torch.randint(-4, 5, result.shape, generator=torch.Generator().manual_seed(0))
    return torch.autograd.grad(result, leaves, grad.to(result), **options)


def assert_gradients_are_as_written(written, a, b, **options):
    """The reference is autograd's, through the first best term."""
    c = whole_numbers(b.shape[-1], dtype=a.dtype, device=a.device, low=-20, high=20)
    actual = gradients(lambda *x: tt.addmm(*x, written.semiring), (c, a, b), **options)
    inputs = [x.cpu().double() for x in (c, a, b)]
    expected = gradients(lambda c, a, b: written.product(a, b, c), inputs)
    for gradient, wanted in zip(actual, expected, strict=True):
        assert_identical(gradient, wanted.to(a.dtype))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("written", [KINKED, LOPSIDED, MAX_PLUS], ids=lambda x: x.name)
def test_gradients(device, written, create_graph):
    a, b = whole_numbers(3, 50, 60, device=device), whole_numbers(60, 40, device=device)
    assert_gradients_are_as_written(written, a, b, create_graph=create_graph)


@pytest.mark.cuda
@pytest.mark.usefixtures("either_mode")
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64], ids=name_of)
@pytest.mark.parametrize("shapes", [*CUDA_BACKWARD_SHAPES, ((3, 70_000), (70_000, 4))])
def test_every_backward_kernel(dtype, shapes):
    a, b = (whole_numbers(*shape, dtype=dtype, device="cuda") for shape in shapes)
    assert_gradients_are_as_written(KINKED, a, b)


def test_every_mode_and_order(device):
    a, b = torch.randn(2, 3, 3, dtype=torch.float64, device=device)
    inputs = a.requires_grad_(), b.requires_grad_()

    def product(a, b):
        return tt.matmul(a, b, SMOOTH.semiring)

    assert torch.autograd.gradcheck(product, inputs, check_forward_ad=True, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(product, inputs, nondet_tol=1e-12)
    assert_identical(torch.func.vjp(product, a, b)[0], product(a, b))
    hessians = (
        torch.func.hessian(lambda x, f=f: f(x, b).sum())(a) for f in (product, SMOOTH.product)
    )
    torch.testing.assert_close(*hessians)


def test_a_sum_refuses_every_derivative(device):
    a = whole_numbers(4, 4, device=device)

    def distances(x):
        return tt.matmul(x, a, MANHATTAN.semiring)

    def in_forward_mode():
        with forward_ad.dual_level():
            distances(forward_ad.make_dual(a, a))

    result = distances(leaf := a.clone().requires_grad_())
    assert_identical(result, MANHATTAN.product(a, a))
    for attempt in (
        result.sum().backward,
        tt.addmm(leaf, a, a, MANHATTAN.semiring).sum().backward,
        in_forward_mode,
        lambda: torch.func.jacrev(distances)(a),
        lambda: torch.func.jacfwd(distances)(a),
        lambda: torch.func.grad(lambda x: torch.vmap(distances)(x).sum())(a),
    ):
        with pytest.raises(NotImplementedError, match="'manhattan' adds by a function"):
            attempt()
    assert_identical(torch.func.grad(lambda x: (x * distances(a)).sum())(a), result)


@pytest.mark.parametrize("written", [LOPSIDED, MANHATTAN], ids=lambda x: x.name)
def test_vmap_and_autocast(device, written):
    a, b = whole_numbers(5, 6, 7, device=device), whole_numbers(7, 8, device=device)
    mapped = torch.vmap(lambda x: tt.matmul(x, b, written.semiring))(a)
    with torch.autocast(device, torch.bfloat16):
        cast = tt.matmul(a.bfloat16(), b, written.semiring)
    assert_identical(mapped, written.product(a, b))
    assert_identical(cast, mapped)


def test_compile(device):
    chebyshev, manhattan = CHEBYSHEV.semiring, MANHATTAN.semiring

    def model(a, b):
        values, indices = tt.matmul_with_indices(a, b, chebyshev)
        sums = tt.addmm(values.detach(), a.detach(), b.detach(), manhattan)
        return tt.reduce(values + indices, 1, chebyshev) + tt.reduce(sums, (0, 1), manhattan)

    compiled = torch.compile(model, fullgraph=True)
    for rows in 5, 9:
        inputs = whole_numbers(rows, 6, device=device), whole_numbers(6, 7, device=device)
        assert_identical(compiled(*inputs), model(*inputs))
        for actual, expected in zip(
            *(gradients(f, inputs) for f in (compiled, model)), strict=True
        ):
            assert_identical(actual, expected)


def test_a_compiled_function_follows_its_semiring(device):
    compiled = torch.compile(tt.matmul, backend="aot_eager", fullgraph=True)
    a = whole_numbers(4, 4, device=device).requires_grad_()
    for written in CHEBYSHEV, LOPSIDED, MANHATTAN:
        assert_identical(result := compiled(a, a, written.semiring), written.product(a, a))
    with pytest.raises(NotImplementedError, match="has no gradient"):
        result.sum().backward()


def test_a_layer_is_exported_whole(tmp_path):
    layer, x = tt.nn.TropicalLinear(6, 3, semiring=LOPSIDED.semiring), whole_numbers(4, 6)
    assert "semiring=Semiring('lopsided')" in repr(layer)
    assert_identical(layer(x), LOPSIDED.product(x, layer.weight.T, layer.bias))
    torch.export.save(torch.export.export(layer, (x,)), tmp_path / "layer.pt2")
    torch.save((x, layer(x)), tmp_path / "example.pt")
    script = (
        "import sys, torch, torch_tropical; x, y = torch.load(sys.argv[2]);"
        "assert torch.equal(torch.export.load(sys.argv[1]).module()(x), y)"
    )
    run = run_python("-c", script, tmp_path / "layer.pt2", tmp_path / "example.pt")
    assert run.returncode == 0, run.stderr
