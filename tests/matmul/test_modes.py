"""Every mode of differentiation, in every semiring and by both ways in, against the eager one."""

from functools import partial

import pytest
import torch
from torch import func
from torch.autograd import forward_ad, functional
from torch.utils import checkpoint
from torch.utils._pytree import tree_leaves

from tests.support.eager import Eager, every_product, random_inputs

ALL = (0, 1, 2)


def total(f):
    return lambda *inputs: f(*inputs).sum()


def leaves(inputs):
    return [x.clone().requires_grad_() for x in inputs]


def directions(inputs):
    return tuple(x.cos() for x in inputs)


def stacked(inputs):
    return [torch.stack([x, 0.9 * x.flip(-1)]) for x in inputs]


def backward(f, inputs):
    inputs = leaves(inputs)
    return torch.autograd.grad(f(*inputs).sum(), inputs)


def double_backward(f, inputs):
    inputs = leaves(inputs)
    gradients = torch.autograd.grad(f(*inputs).sum(), inputs, create_graph=True)
    return torch.autograd.grad(sum(x.square().sum() for x in gradients), inputs)


def backward_of_grad(f, inputs):
    return backward(lambda *x: sum(map(torch.sum, func.grad(total(f), ALL)(*x))), inputs)


def forward_mode(f, inputs):
    with forward_ad.dual_level():
        duals = map(forward_ad.make_dual, inputs, directions(inputs))
        return tuple(forward_ad.unpack_dual(f(*duals)))


def forward_over_backward(f, inputs):
    def gradients(*duals):
        return torch.cat([x.flatten() for x in torch.autograd.grad(f(*duals).sum(), duals)])

    return forward_mode(gradients, leaves(inputs))


def checkpointed(f, inputs, **options):
    inputs = leaves(inputs)
    checkpoint.checkpoint(f, *inputs, **options).sum().backward()
    return [x.grad for x in inputs]


def saving_the_products():
    ops = torch.ops.torch_tropical
    saved = [ops.matmul_with_indices.default, ops._addmm_with_indices.default]
    return checkpoint.create_selective_checkpoint_contexts(saved)


def under(context):
    def mode(f, inputs):
        with context():
            return f(*leaves(inputs))

    return mode


def by_rows(hessian):
    """Some of its blocks are rightly zero, but no row of them."""
    return [torch.cat([block.flatten() for block in row]) for row in hessian]


MODES = {
    "no_grad": under(torch.no_grad),
    "inference_mode": under(torch.inference_mode),
    "backward": backward,
    "double_backward": double_backward,
    "forward_mode": forward_mode,
    "forward_over_backward": forward_over_backward,
    "checkpoint": partial(checkpointed, use_reentrant=False),
    "reentrant_checkpoint": partial(checkpointed, use_reentrant=True),
    "selective_checkpoint": partial(
        checkpointed, use_reentrant=False, context_fn=saving_the_products
    ),
    "vmap": lambda f, x: func.vmap(f)(*stacked(x)),
    "backward_of_vmap": lambda f, x: backward(func.vmap(f), stacked(x)),
    "forward_mode_of_vmap": lambda f, x: forward_mode(func.vmap(f), stacked(x)),
    "grad": lambda f, x: func.grad(total(f), ALL)(*x),
    "grad_of_vmap": lambda f, x: func.grad(total(func.vmap(f)), ALL)(*stacked(x)),
    "backward_of_grad": backward_of_grad,
    "per_sample_gradients": lambda f, x: func.vmap(func.grad(total(f), ALL), (None, 0, None))(*x),
    "vjp": lambda f, x: func.vjp(f, *x)[1](f(*x)),
    "jvp": lambda f, x: func.jvp(f, x, directions(x)),
    "jacrev": lambda f, x: func.jacrev(f, ALL)(*x),
    "jacfwd": lambda f, x: func.jacfwd(f, ALL)(*x),
    "hessian": lambda f, x: by_rows(func.hessian(total(f), ALL)(*x)),
    "functionalize": lambda f, x: backward(func.functionalize(f), x),
    "vectorized_jacobian": lambda f, x: functional.jacobian(f, x, vectorize=True),
    "vectorized_hessian": lambda f, x: by_rows(functional.hessian(total(f), x, vectorize=True)),
    "vectorized_forward_jacobian": lambda f, x: functional.jacobian(
        f, x, vectorize=True, strategy="forward-mode"
    ),
    "vectorized_forward_hessian": lambda f, x: by_rows(
        functional.hessian(total(f), x, vectorize=True, outer_jacobian_strategy="forward-mode")
    ),
}


@pytest.mark.parametrize("mode", MODES)
def test_mode_matches_eager(device, mode, semiring, way):
    def through(way):
        def model(c, a, b):
            plain, with_addend, values, indices = every_product(way, semiring, c, a, b)
            return (plain + 2 * with_addend + values * (indices + 1)).sin()

        return MODES[mode](model, random_inputs(device))

    actual = through(way)
    torch.testing.assert_close(actual, through(Eager))
    assert all(x.any() for x in tree_leaves(actual))


def test_meta_device_forward_and_backward(semiring, way):
    def results(way, device):
        inputs = leaves(random_inputs(device))
        outputs = every_product(way, semiring, *inputs)
        return *outputs, *torch.autograd.grad(sum(outputs).sum(), inputs)

    for actual, expected in zip(results(way, "meta"), results(Eager, "cpu"), strict=True):
        assert (actual.is_meta, actual.shape, actual.dtype) == (
            True,
            expected.shape,
            expected.dtype,
        )
