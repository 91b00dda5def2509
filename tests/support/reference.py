"""Compares the package with tests/support/definition.py."""

import torch

import torch_tropical as tt
from tests.support.code_paths import AUTOMATIC, OPS, every_path, forcing
from tests.support.definition import gradients, product


def assert_identical(actual, expected, context=""):
    actual, expected = actual.detach().cpu(), expected.detach().cpu()
    alike = (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if alike and ((actual == expected) | (actual.isnan() & expected.isnan())).all():
        return
    # Exact for int64 too, which assert_close does not promise.
    where = (actual != expected) & ~(actual.isnan() & expected.isnan()) if alike else None
    difference = (
        f"{int(where.sum())} of {where.numel()} differ, first at {where.nonzero()[0].tolist()}: "
        f"got {actual[where][0].item()}, expected {expected[where][0].item()}"
        if alike
        else f"got {actual.dtype} {list(actual.shape)}, "
        f"expected {expected.dtype} {list(expected.shape)}"
    )
    raise AssertionError(f"{difference}. {context}")


def describe(semiring, a, b, c):
    tensors = {"a": a, "b": b} if c is None else {"a": a, "b": b, "c": c}
    layouts = (f"{name} {list(x.shape)} strides {x.stride()}" for name, x in tensors.items())
    return f"{semiring}, {a.dtype}, {a.device}, {', '.join(layouts)}"


def run(a, b, semiring, c, index_dtype):
    """The values alone, and the values with indices."""
    if c is None:
        with_indices = tt.matmul_with_indices(a, b, semiring, index_dtype=index_dtype)
        return tt.matmul(a, b, semiring), *with_indices
    with_indices = OPS._addmm_with_indices(c, a, b, semiring, index_dtype=index_dtype)
    return tt.addmm(c, a, b, semiring), *with_indices


def assert_product_is_right(
    a, b, semiring, index_dtype=torch.int64, *, c=None, paths=(AUTOMATIC,), note=""
):
    values, indices = product(a, b, semiring, c)
    expected = {
        "values": values,
        "values beside indices": values,
        "indices": indices.to(index_dtype),
    }
    results = []
    for path in paths:
        with forcing(a.device.type, path):
            results.append(run(a, b, semiring, c, index_dtype))
    assert all(x.device == a.device for result in results for x in result)
    context = f"{describe(semiring, a, b, c)} {note}"
    for (name, wanted), tensors in zip(expected.items(), zip(*results, strict=True), strict=True):
        # One copy for all paths: waiting for a GPU that processes share is slow.
        for path, actual in zip(paths, torch.stack(tensors).cpu(), strict=True):
            assert_identical(actual, wanted, f"The {name} on path {path} in {context}")


def assert_every_path_is_right(a, b, semiring, index_dtype=torch.int64, *, c=None, note=""):
    paths = every_path(a.device.type, a.dtype)
    assert_product_is_right(a, b, semiring, index_dtype, c=c, paths=paths, note=note)


def assert_gradients_are_right(a, b, semiring, *, c=None, create_graph=False):
    """The sums are exact in any order, if in max_times the operands are small whole numbers.

    create_graph takes the way of the higher derivatives, in place of the backward kernel.
    """
    inputs = [x.detach().requires_grad_() for x in (a, b, c) if x is not None]
    a, b, *addend = inputs
    values = tt.addmm(*addend, a, b, semiring) if addend else tt.matmul(a, b, semiring)
    grad = torch.randint(-4, 5, values.shape, generator=torch.Generator().manual_seed(0))
    sent = grad.to(values).requires_grad_(create_graph)
    actual = torch.autograd.grad(values, inputs, sent, create_graph=create_graph)
    expected = gradients(a, b, semiring, grad, c)
    for name, gradient, wanted in zip("abc", actual, expected, strict=False):
        assert_identical(
            gradient, wanted, f"The gradient of {name} in {describe(semiring, a, b, c)}"
        )
