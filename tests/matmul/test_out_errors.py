"""What out= refuses."""

import pytest
import torch
from torch.autograd import forward_ad

import torch_tropical as tt


@pytest.fixture
def ones(device):
    return lambda *shape, **options: torch.ones(shape, device=device, **options)


def test_overlap_with_an_operand(ones):
    x, other = ones(5, 5), ones(3, 3)
    with pytest.raises(RuntimeError, match="out overlaps a, but may share memory only with the c"):
        tt.matmul(x, ones(5, 5), out=x)
    with pytest.raises(RuntimeError, match="out overlaps b"):
        tt.addmm(other, other, x[:3, :3].T, out=x[2:, 2:])
    assert x.eq(1).all()


def test_an_operand_is_never_resized(ones):
    a = ones(2, 3)
    with pytest.raises(
        RuntimeError, match=r"shares its storage with a .* \[2, 4\], but has \[2, 3"
    ):
        tt.matmul(a, ones(3, 4), out=a)
    assert a.shape == (2, 3)


def test_an_expanded_out(ones):
    with pytest.raises(RuntimeError, match="out is expanded along dimension 1"):
        tt.matmul(ones(2, 2), ones(2, 2), out=ones(2, 1).expand(2, 2))


@pytest.mark.parametrize("shape", [(2,), (0,)])
def test_another_dtype(ones, shape):
    out = ones(*shape, dtype=torch.float64)
    with pytest.raises(RuntimeError, match="same dtype, but a is float32 and out is float64"):
        tt.matmul(ones(2, 2), ones(2), out=out)
    assert out.shape == shape


@pytest.mark.parametrize("other", ["meta", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_another_device(other):
    with pytest.raises(RuntimeError, match=f"same device, but a is on cpu and out is on {other}"):
        tt.matmul(torch.ones(2), torch.ones(2), out=torch.ones((), device=other))


def test_operands_that_do_not_fit(ones):
    with pytest.raises(RuntimeError, match="inner sizes must be equal"):
        tt.matmul(ones(2, 3), ones(2), out=ones(2))
    with pytest.raises(RuntimeError, match="do not broadcast"):
        tt.matmul(ones(2, 1, 1), ones(3, 1, 1), out=ones(0))


def test_something_other_than_a_tensor():
    a = torch.ones(2)
    with pytest.raises(TypeError, match="out is list, but must be a tensor"):
        tt.matmul(a, a, out=[])
    with pytest.raises(TypeError, match="c is None, but must be a tensor"):
        tt.addmm(None, a, a, out=torch.ones(()))


@pytest.mark.parametrize("name", ["c", "a", "b", "out"])
def test_differentiation(ones, name):
    def call(x):
        return tt.addmm(**{key: ones(2, 2) for key in ["c", "a", "b", "out"]} | {name: x})

    x = ones(2, 2)
    with pytest.raises(RuntimeError, match=f"automatic differentiation, but {name} requires grad"):
        call(ones(2, 2, requires_grad=True))
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match=f"{name} has a tangent"):
        call(forward_ad.make_dual(x, x.clone()))
    with pytest.raises(RuntimeError, match="out="):
        torch.func.grad(lambda x: call(x).sum())(x)
    with pytest.raises(RuntimeError, match="out="):
        torch.func.jvp(call, (x,), (x.clone(),))


def test_differentiation_by_an_outer_transform(ones):
    def inner(x):
        return torch.func.grad(lambda y: y * tt.matmul(x, x, out=ones()))(ones())

    with pytest.raises(RuntimeError, match="out="):
        torch.func.grad(inner)(ones(2))
    with pytest.raises(RuntimeError, match="out="):
        torch.func.jvp(inner, (ones(2),), (ones(2),))


def test_differentiation_inside_a_compiled_graph(ones):
    def tangent(x):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, x.clone())
            return forward_ad.unpack_dual(tt.matmul(dual, x, out=ones()) + dual).tangent

    def loss(x):
        return tt.matmul(x, x, out=ones()) + x

    for function, x in (tangent, ones(2)), (loss, ones(2, requires_grad=True)):
        torch.compiler.reset()
        with pytest.raises(RuntimeError, match="out="):
            torch.compile(function, backend="aot_eager")(x)


def test_an_inference_tensor_outside_inference_mode(ones):
    with torch.inference_mode():
        out = tt.matmul(ones(2), ones(2), out=ones())
    with pytest.raises(RuntimeError, match="out is an inference tensor"):
        tt.matmul(ones(2), ones(2), out=out)
