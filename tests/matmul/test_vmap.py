"""vmap makes one call, whatever is mapped."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.func import vmap

import torch_tropical as tt
from tests.support.eager import WAYS_IN, Eager, every_product, random_inputs
from tests.support.observing import KernelCalls
from tests.support.operands import SEMIRINGS
from tests.support.reference import assert_identical

SHAPES = [  # Of c, a and b.
    ((), (4,), (4,)),
    ((2,), (2, 4), (4,)),
    ((1,), (4,), (4, 5)),
    ((2, 5), (4,), (2, 4, 5)),
    ((2, 1), (2, 3, 4), (4,)),
    ((2, 1), (2, 4), (4, 5)),
    ((5,), (2, 1, 3, 4), (6, 4, 5)),
    ((2, 1, 1), (3, 4), (2, 4, 5)),
]


@st.composite
def mapped_inputs(draw, size=3):
    shapes = draw(st.sampled_from(SHAPES))
    choices = st.tuples(*(st.none() | st.integers(0, len(shape)) for shape in shapes))
    dims = draw(choices.filter(lambda dims: dims != (None,) * 3))
    torch.manual_seed(0)
    inputs = [
        torch.randn(shape if dim is None else (*shape[:dim], size, *shape[dim:])).double()
        for shape, dim in zip(shapes, dims, strict=True)
    ]
    return inputs, dims


@given(mapped=mapped_inputs(), semiring=st.sampled_from(SEMIRINGS))
def test_any_dimensions_make_one_call_and_copy_no_operand(device, way, mapped, semiring):
    inputs, dims = [x.to(device) for x in mapped[0]], mapped[1]
    with KernelCalls() as calls:
        actual = vmap(lambda *x: every_product(way, semiring, *x), dims)(*inputs)
    expected = vmap(lambda *x: every_product(Eager, semiring, *x), dims)(*inputs)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert sorted(calls.names) == ["addmm", "matmul", "matmul_with_indices"]
    addresses = {x.data_ptr() for tensors in calls.tensors for x in tensors}
    assert addresses == {x.data_ptr() for x in inputs}


@given(mapped=mapped_inputs(), semiring=st.sampled_from(SEMIRINGS))
def test_backward_through_any_dimensions(device, mapped, semiring):
    inputs = [x.to(device).detach().requires_grad_() for x in mapped[0]]

    def gradients(way):
        values = vmap(lambda *x: way.addmm(*x, semiring), mapped[1])(*inputs)
        return torch.autograd.grad(values.sin().sum(), inputs)

    torch.testing.assert_close(gradients(tt), gradients(Eager))


def test_nested_maps_make_one_call(device, semiring, way):
    def table(way, a, b):
        def entry(row, column):
            return way.matmul_with_indices(row, column, semiring)

        return tuple(vmap(vmap(vmap(entry, (None, 1)), (0, None)), (0, None))(a, b))

    _, a, b = random_inputs(device)
    with KernelCalls() as calls:
        actual = table(way, a, b)
    torch.testing.assert_close(actual, Eager.matmul_with_indices(a, b, semiring), rtol=0, atol=0)
    assert calls.names == ["matmul_with_indices"]


def by_vmap(values, inputs, grads):
    return vmap(lambda grad: torch.autograd.grad(values, inputs, grad, retain_graph=True))(grads)


def by_flag(values, inputs, grads):
    return torch.autograd.grad(values, inputs, grads, is_grads_batched=True, retain_graph=True)


def by_nested_flag(values, inputs, grads):
    nested = torch._vmap_internals._vmap(lambda grads: by_flag(values, inputs, grads))
    return tuple(x.flatten(0, 1) for x in nested(grads.unflatten(0, (2, 3))))


@pytest.mark.parametrize("batched", [by_vmap, by_flag, by_nested_flag])
@pytest.mark.parametrize("wanted", ["a", "b", "cab"])
def test_batched_gradients_make_one_call(device, semiring, batched, wanted):
    torch.manual_seed(0)
    for shapes in SHAPES:
        named = {
            name: torch.randn(shape).to(device, torch.float64).requires_grad_(name in wanted)
            for name, shape in zip("cab", shapes, strict=True)
        }
        inputs = [named[name] for name in wanted]
        values, expected = (way.addmm(*named.values(), semiring) for way in (tt, Eager))
        grads = torch.randn(6, *values.shape).to(values)
        with KernelCalls() as calls:
            actual = batched(values, inputs, grads)
        torch.testing.assert_close(actual, by_vmap(expected, inputs, grads))
        assert calls.names == ["_matmul_backward"]


def test_options_and_empty_dimensions(device):
    a, b = torch.zeros(2, 3, 0, device=device), torch.zeros(0, 5, device=device)
    values, indices = vmap(lambda a: tt.matmul_with_indices(a, b, index_dtype=torch.int16))(a)
    assert_identical(values, torch.full((2, 3, 5), -torch.inf))
    assert_identical(indices, torch.full((2, 3, 5), -1, dtype=torch.int16))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (((), (), (3,)), r"a of shape \[\] and b of shape \[3\] need at least one dimension"),
        (((), (2, 4), (3,)), r"a of shape \[2, 4\] and b of shape \[3\] cannot be multiplied"),
        (
            ((3, 2), (2, 4), (4,)),
            r"c must broadcast to the product's shape \[2\], but has \[3, 2\]",
        ),
    ],
)
def test_errors_give_the_shapes_of_one_sample(shapes, message):
    for way in WAYS_IN.values():
        with pytest.raises(RuntimeError, match=message):
            vmap(way.addmm)(*(torch.zeros(3, *shape) for shape in shapes))


def test_out_is_refused():
    a, out = torch.zeros(3, 2, 2), torch.zeros(3, 2, 2)
    with pytest.raises(RuntimeError, match="Batching rule not implemented"):
        vmap(lambda a, out: tt.matmul(a, a, out=out))(a, out)


def test_the_gradients_of_no_samples():
    gradient = torch.func.grad(lambda a: tt.matmul(a, torch.ones(3, 4)).sum())
    assert torch.func.vmap(gradient)(torch.ones(0, 2, 3)).shape == (0, 2, 3)
