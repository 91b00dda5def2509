"""The operators under PyTorch's own checks, tracing and transforms."""

import pytest
import torch
from torch.autograd import forward_ad

import torch_tropical as tt
from tests.support.eager import Eager, needs_jit_trace
from tests.support.operands import make_operands
from tests.support.reference import assert_identical

OPS = torch.ops.torch_tropical


@pytest.mark.parametrize(
    ("semiring", "dtype", "shapes", "requires_grad"),
    [
        ("max_plus", torch.float32, ((2, 1, 3, 4), (3, 4, 5)), True),
        ("max_plus", torch.float32, ((4,), (4,)), False),
        ("min_plus", torch.float64, ((3, 0), (0,)), True),
        ("max_times", torch.float64, ((4,), (4, 3)), True),
        ("max_min", torch.bfloat16, ((2, 3, 4), (4, 5)), True),
        ("min_max", torch.int16, ((3, 4), (4,)), False),
        ("or_and", torch.bool, ((3, 4), (2, 4, 5)), False),
    ],
    ids=str,
)
def test_opcheck(device, semiring, dtype, shapes, requires_grad):
    a, b = make_operands(*shapes, "normal", semiring, dtype, device)
    values, indices = tt.matmul_with_indices(a, b, semiring)
    operands = (a.requires_grad_(requires_grad), b.requires_grad_(requires_grad), semiring)
    torch.library.opcheck(OPS.matmul, operands)
    torch.library.opcheck(OPS.matmul_with_indices, operands, {"index_dtype": torch.int32})
    c = values.new_ones(values.shape[-1:], requires_grad=requires_grad)
    torch.library.opcheck(OPS.addmm, (c, *operands))
    torch.library.opcheck(OPS._addmm_with_indices, (c, *operands), {"index_dtype": torch.int16})
    if not requires_grad:
        torch.library.opcheck(OPS._multiply_into, (values, c, *operands, True))
    if dtype.is_floating_point:
        grad = torch.randn_like(values, requires_grad=requires_grad)
        torch.library.opcheck(OPS._matmul_backward, (grad, indices, *operands, True, False, False))


@pytest.mark.parametrize(("semiring", "dtype"), [("min_plus", torch.int8), ("or_and", torch.bool)])
def test_operands_without_gradients_under_function_transforms(device, semiring, dtype):
    a, b = make_operands((2, 3, 4), (4, 5), "mostly_zero", semiring, dtype, device)

    def product(a):
        return tt.addmm(tt.matmul_with_indices(a, b, semiring).values, a.flip(-1), b, semiring)

    expected = product(a)
    x = torch.ones(expected.shape, device=device)
    assert_identical(torch.func.vmap(product)(a), expected)
    assert_identical(torch.func.grad(lambda x: (x * product(a)).sum())(x), expected.float())
    assert_identical(torch.func.jvp(lambda x: x * product(a), (x,), (x,))[1], expected.float())


def test_forward_mode_inside_a_compiled_graph(device, semiring):
    def tangent(a, b, product):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(a, a.cos())
            return forward_ad.unpack_dual(product(dual, b, semiring) + dual.sum()).tangent

    a, b = make_operands((3, 4), (4, 5), "normal", semiring, torch.float64, device)
    torch.compiler.reset()
    compiled = torch.compile(tangent, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(a, b, tt.matmul), tangent(a, b, Eager.matmul))


def test_forward_and_reverse_mode_inside_a_compiled_graph(device, semiring):
    def loss(a, b, product):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(a, a.cos())
            return torch.mul(*forward_ad.unpack_dual(product(dual, b, semiring))).sum()

    a, b = make_operands((3, 4), (4, 5), "normal", semiring, torch.float64, device)
    inputs = a.requires_grad_(), b.requires_grad_()
    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend="eager")
    torch.testing.assert_close(
        torch.autograd.grad(compiled(a, b, tt.matmul), inputs),
        torch.autograd.grad(loss(a, b, Eager.matmul), inputs),
    )


class Product(torch.nn.Module):
    def forward(self, a, b):
        return tt.matmul_with_indices(tt.addmm(a[0], a, b[:, :4]), b, "min_plus")


def test_an_exported_program_can_be_saved_and_loaded(device, tmp_path):
    operands = make_operands((3, 4), (4, 5), "normal", "min_plus", torch.float32, device)
    torch.export.save(torch.export.export(Product(), operands), tmp_path / "product.pt2")
    result = torch.export.load(tmp_path / "product.pt2").module()(*operands)
    assert_identical(result.indices, Product()(*operands).indices)


def test_symbolic_tracing():
    operands = torch.randn(3, 4), torch.randn(4, 5)
    traced = torch.fx.symbolic_trace(Product())
    torch.testing.assert_close(traced(*operands), Product()(*operands))


def test_meta_tensors():
    a, b = torch.empty(7, 1, 3, 4, device="meta"), torch.empty(2, 4, 5, device="meta")
    values, indices = tt.matmul_with_indices(a, b, index_dtype=torch.int16)
    assert (values.shape, values.dtype, values.device) == ((7, 2, 3, 5), a.dtype, a.device)
    assert (indices.shape, indices.dtype) == (values.shape, torch.int16)
    assert tt.addmm(values[0], a, b).shape == values.shape
    assert tt.addmm(values[0], a, b, out=a.new_empty(0)).shape == values.shape


def test_inference_mode(device, semiring):
    a, b = make_operands((3, 4), (4, 5), "normal", semiring, torch.float32, device)
    with torch.inference_mode():
        made_inside = a.clone()
        assert_identical(tt.matmul(made_inside, b, semiring), Eager.matmul(a, b, semiring))
        assert_identical(
            tt.addmm(b[0], made_inside, b, semiring), Eager.addmm(b[0], a, b, semiring)
        )
    assert_identical(OPS.matmul(made_inside, b, semiring), Eager.matmul(a, b, semiring))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@needs_jit_trace
def test_the_jit_traces_the_operator_while_a_graph_is_recorded():
    a, b = torch.randn(3, 4, requires_grad=True), torch.randn(4, 5)
    traced = torch.jit.trace(lambda a, b: tt.matmul(a, b), (a, b))
    assert "PythonOp" not in str(traced.graph)
    assert_identical(traced(-a, b), Eager.matmul(-a, b))


def test_a_tensor_that_outlived_a_transform_keeps_its_graph():
    a, b, escaped = torch.randn(3, 4, requires_grad=True), torch.randn(4, 5), []
    torch.func.grad(lambda x: escaped.append(x * 2) or x.sum())(a)
    actual, expected = (
        torch.autograd.grad(way.matmul(escaped[0], b).sum(), a, retain_graph=True)
        for way in (tt, Eager)
    )
    torch.testing.assert_close(actual, expected)
