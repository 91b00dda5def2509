"""The log product and its derivatives by their definition, in extended precision."""

import math

import numpy as np
import torch
from torch.autograd import forward_ad

import torch_tropical as tt
from tests.support.code_paths import every_path_of_sums, forcing
from tests.support.data_kinds import sprinkle
from tests.support.definition import product

TOLERANCES = {torch.float32: 2e-5, torch.float64: 1e-12}
LOG_KINDS = {
    "normal": lambda x: x,
    "ties": lambda x: x.round(),
    "wide": lambda x: 3000 * x,
    # Around the ranges where a real product stops being exact, in float64 and in float32.
    "some_wide": lambda x: 300 * x,
    "some_wide_for_float32": lambda x: 25 * x,
    "half_zero": lambda x: sprinkle(x, 0.5, -math.inf),
    "mostly_zero": lambda x: sprinkle(30 * x, 0.93, -math.inf),
    "lowest": lambda x: sprinkle(x, 0.5, torch.finfo(x.dtype).min / 4),
}


def log_operands(a_shape, b_shape, kind, dtype, device, seed=0):
    torch.manual_seed(seed)
    return [LOG_KINDS[kind](torch.randn(x).to(dtype)).to(device) for x in (a_shape, b_shape)]


def _extended(x):
    return x.detach().cpu().double().numpy().astype(np.longdouble)


def _summed_to(x, like):
    x = x.sum(tuple(range(x.ndim - like.ndim)))
    return x.sum(tuple(dim for dim, size in enumerate(like.shape) if size == 1), keepdims=True)


def _soft_maximum(left, right):
    """Of left + right along the last axis, with the weights. No sum of the two is ever rounded."""
    left, right = np.broadcast_arrays(left, right)
    high = left + right
    part = high - left
    low = np.nan_to_num((left - (high - part)) + (right - part))
    most = high.max(-1, keepdims=True)
    most_low = np.where(high == most, low, -np.inf).max(-1, keepdims=True)
    ratios = np.where(high == -np.inf, 0, np.exp((high - most) + low - most_low))
    total = ratios.sum(-1, keepdims=True)
    return (most + most_low + np.log(total))[..., 0], ratios / np.where(total == 0, 1, total)


def definition(a, b, c, grad, tangents):
    """For matrices with no NaN or +inf: the values, the gradients, and the values' tangent."""
    x, y, z = _extended(a)[..., None, :], _extended(b.mT)[..., None, :, :], _extended(grad)
    addend = np.full((), -np.inf) if c is None else _extended(c)

    def with_addend(side, last):
        side = np.broadcast_to(side, (*z.shape, a.shape[-1]))
        return np.concatenate([side, np.broadcast_to(last, z.shape)[..., None]], -1)

    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        values, weights = _soft_maximum(with_addend(x, addend), with_addend(y, 0))
    sent = weights * z[..., None]
    gradients = [
        _summed_to(sent[..., :-1].sum(-2), a),
        _summed_to(sent[..., :-1].sum(-3).swapaxes(-1, -2), b),
        *([] if c is None else [_summed_to(sent[..., -1], c)]),
    ]
    dx, dy, *dc = map(_extended, tangents)
    changes = with_addend(dx[..., None, :] + dy.swapaxes(-1, -2)[..., None, :, :], sum(dc))
    results = values, *gradients, (weights * changes).sum(-1)
    return [torch.tensor(np.asarray(result, dtype=np.float64)) for result in results]


def values_and_gradients(a, b, c=None, grad=None):
    """Takes vectors too. NaN and +inf are right in the values, but not in the gradients."""
    best = product(a.double(), b.double(), "max_plus", c if c is None else c.double())[0]
    left, right = (x.nan_to_num(0, 0, -math.inf) for x in (a, b))
    left, right = torch.atleast_2d(left), right if b.dim() > 1 else right[:, None]
    shape = *np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), left.shape[-2], right.shape[-1]
    addend = c if c is None else c.nan_to_num(0, 0, -math.inf).expand(best.shape).reshape(shape)
    grad = torch.zeros(shape) if grad is None else grad.reshape(shape)
    still = torch.zeros_like(left), torch.zeros_like(right)
    values, to_a, to_b, *to_c, _ = definition(left, right, addend, grad, still)
    return (
        torch.where(best < math.inf, values.reshape(best.shape), best),
        to_a.reshape(a.shape),
        to_b.reshape(b.shape),
        *(x.reshape(best.shape).sum_to_size(c.shape) for x in to_c),
    )


def _product(a, b, c=None):
    return tt.matmul(a, b, "log") if c is None else tt.addmm(c, a, b, "log")


def _all_results(inputs, grad, tangents):
    leaves = [x.detach().requires_grad_() for x in inputs]
    values = _product(*leaves)
    assert torch.equal(values, _product(*inputs))
    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(x.clone(), t) for x, t in zip(inputs, tangents, strict=True)]
        tangent = forward_ad.unpack_dual(_product(*duals)).tangent
    return values.detach(), *torch.autograd.grad(values, leaves, grad), tangent


def assert_within_tolerance(actual, exact, context=""):
    """Half precision may be off by one rounding."""
    torch.testing.assert_close(
        actual.cpu().double(),
        exact,
        rtol=TOLERANCES.get(actual.dtype, 2e-5 + torch.finfo(actual.dtype).eps / 2),
        atol=TOLERANCES.get(actual.dtype, 2e-5),
        equal_nan=True,
        msg=lambda text: f"{context}: {text}",
    )


def assert_log_product_is_right(a, b, c=None, paths=None):
    """On every code path, unless some are given."""
    inputs = (a, b) if c is None else (a, b, c)
    shape = *torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]
    grad, *tangents = (torch.rand(x).to(a) for x in (shape, *(x.shape for x in inputs)))
    expected = definition(a, b, c, grad, tangents)
    for path in paths or every_path_of_sums(a.device.type):
        with forcing(a.device.type, path):
            results = _all_results(inputs, grad, tangents)
        for place, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
            assert (actual.dtype, actual.device) == (a.dtype, a.device)
            assert_within_tolerance(actual, wanted, (place, path))
