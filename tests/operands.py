"""Operands that reach the kernels' different loops, in the memory layouts that users have."""

import math

import torch

INF, NAN = math.inf, math.nan


def sprinkle(x, share, *values):
    for value in values:
        x = x.masked_fill(torch.rand(x.shape) < share, value)
    return x


def late(x, k_dim, *values):
    """Negative entries, with a few of the given values in the last two thirds of k."""
    x = -x.abs().round()
    k = x.shape[k_dim]
    tail = x.narrow(k_dim, k // 3, k - k // 3)
    tail.copy_(sprinkle(tail, 0.002, *values))
    return x


# Each turns normal entries into scores, given the dimension of k.
KINDS = {
    "normal": lambda x, _: x,
    "negative": lambda x, _: -x.abs(),
    "positive": lambda x, _: x.abs(),
    "results_of_both_signs": lambda x, _: x - 1.7,
    "ties": lambda x, _: x.round(),
    "ties_at_zero": lambda x, _: sprinkle(-x.abs().ceil(), 0.1, 0.0, -0.0, 1.0).clamp(max=0),
    "cancelling": lambda x, k_dim: sprinkle(-x.abs().ceil() - k_dim % 2, 0.03, -0.0, 1.0),
    "ties_after_rounding": lambda x, k_dim: x + k_dim % 2 / torch.finfo(x.dtype).eps,
    "rising": lambda x, k_dim: x.sort(k_dim).values,
    "half_zero": lambda x, _: sprinkle(x, 0.5, -INF),
    "mostly_zero": lambda x, _: sprinkle(-x.abs(), 0.9, -INF),
    "infinities": lambda x, _: sprinkle(x.round(), 0.02, INF, -INF),
    "nan": lambda x, _: sprinkle(x, 0.003, NAN, -NAN),
    "late_positive": lambda x, k_dim: late(x, k_dim, 3.0, 7.0),
    "late_nan": lambda x, k_dim: late(x, k_dim, NAN, INF, -INF),
    "underflow": lambda x, _: x.round() * torch.finfo(x.dtype).tiny / 8,
    "overflow": lambda x, _: x * (torch.finfo(x.dtype).max / 3),
}


def scores(shape, k_dim, kind, dtype):
    return KINDS[kind](torch.randn(shape, dtype=dtype), k_dim if len(shape) > 1 else -1)


def make_operands(a_shape, b_shape, kind, semiring, dtype, device, seed=0):
    torch.manual_seed(seed)
    a, b = scores(a_shape, -1, kind, dtype), scores(b_shape, -2, kind, dtype)
    if semiring == "min_plus":
        a, b = -a, -b
    if semiring == "max_times" and kind.startswith(("negative", "late")):
        a = 1 - a  # Makes most products negative.
    return a.to(device), b.to(device)


def inside(x, margins, steps):
    """x as a slice of a larger tensor of NaN, so that reading past it shows."""
    sizes = [n * step + 2 * margin for n, margin, step in zip(x.shape, margins, steps, strict=True)]
    window = tuple(
        slice(margin, margin + n * step, step)
        for n, margin, step in zip(x.shape, margins, steps, strict=True)
    )
    return x.new_full(sizes, NAN)[window].copy_(x)


def in_order(x, order):
    inverse = sorted(range(x.dim()), key=order.__getitem__)
    return x.permute(order).contiguous().permute(inverse)


def in_aligned_rows(x):
    n = x.shape[-1]
    return x.new_full((*x.shape[:-1], n + 4 - n % 4), NAN)[..., :n].copy_(x)


LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.mT.contiguous().mT if x.dim() > 1 else x,
    "reversed_dimensions": lambda x: in_order(x, list(range(x.dim()))[::-1]),
    "aligned_rows": in_aligned_rows,
    "unaligned_start": lambda x: inside(x.flatten(), [1], [1]).view(x.shape),
    "sliced": lambda x: inside(x, [1] * x.dim(), [1] * x.dim()),
    "stepped": lambda x: inside(x, [0] * x.dim(), [2] * x.dim()),
    "expanded_first": lambda x: x[:1].expand(x.shape),
    "expanded_last": lambda x: x[..., :1].expand(x.shape),
}
