"""Autocast runs the product in float32."""

from functools import partial

import pytest
import torch

import torch_tropical as tt
from tests.support.eager import Eager, every_product, random_inputs
from tests.support.observing import KernelCalls
from tests.support.operands import make_operands, name_of
from tests.support.reference import assert_identical

HALVES = pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=name_of)


@HALVES
@pytest.mark.parametrize("others", ["half", "float32"])
def test_half_operands_become_float32(device, semiring, way, half, others):
    c, a, b = random_inputs(device, dtype=half if others == "half" else torch.float32)
    inputs = c, a.to(half), b
    with torch.autocast(device, half):
        actual = every_product(way, semiring, *inputs)
    expected = every_product(Eager, semiring, *(x.float() for x in inputs))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@HALVES
def test_gradients_come_back_in_half_precision(device, semiring, way, half):
    inputs = [x.requires_grad_() for x in random_inputs(device, dtype=half)]
    with torch.autocast(device, half):
        values = way.addmm(*inputs, semiring)
    expected = Eager.addmm(*(x.float() for x in inputs), semiring)
    assert_identical(values, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), inputs) for x in (values, expected)))


@HALVES
def test_no_false_tie(device, way, half):
    a, b = (torch.tensor(x, dtype=half, device=device) for x in ([4096, 4096], [0, 1]))
    assert way.matmul_with_indices(a, b)[1] == 0
    with torch.autocast(device, half):
        assert [x.item() for x in way.matmul_with_indices(a, b)] == [4097, 1]


@pytest.mark.parametrize(
    ("semiring", "dtype"),
    [("max_plus", torch.float64), ("min_plus", torch.int16), ("or_and", torch.bool)],
)
def test_other_dtypes_are_untouched(device, way, semiring, dtype):
    a, b = make_operands((3, 4), (4, 5), "normal", semiring, dtype, device)
    expected = every_product(way, semiring, b[0], a, b)
    with torch.autocast(device):
        actual = every_product(way, semiring, b[0], a, b)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_out_is_untouched(device):
    _, a, b = random_inputs(device, dtype=torch.bfloat16)
    with torch.autocast(device):
        values = tt.matmul(a, b, out=a.new_empty(0))
    assert_identical(values, Eager.matmul(a, b))


def test_an_expanded_operand_is_not_copied_for_each_batch(device):
    _, a, b = random_inputs(device, dtype=torch.bfloat16)
    with torch.autocast(device), KernelCalls() as calls:
        values = tt.matmul(a, b.expand(2, -1, -1))
    assert calls.tensors[0][1].stride(0) == 0
    assert_identical(values, Eager.matmul(a.float(), b.float()))


@pytest.mark.parametrize(
    "transform",
    [
        partial(torch.compile, fullgraph=True, backend="aot_eager"),
        partial(torch.func.vmap, in_dims=(None, 0, None)),
        partial(torch.func.jacrev, argnums=(0, 1, 2)),
        partial(torch.func.jacfwd, argnums=(0, 1, 2)),
    ],
    ids=["compile", "vmap", "jacrev", "jacfwd"],
)
def test_under_transforms(device, way, transform):
    inputs = random_inputs(device, dtype=torch.bfloat16)
    torch.compiler.reset()
    expected = transform(lambda *x: Eager.addmm(*(y.float() for y in x), "max_times"))(*inputs)
    with torch.autocast(device):
        actual = transform(lambda *x: way.addmm(*x, "max_times"))(*inputs)
    torch.testing.assert_close(actual, expected)
