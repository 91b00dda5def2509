"""The memory layouts that users have. Each takes a tensor of one or more dimensions."""

import math

import torch


def poison(x, shape):
    """Entries that spoil a result if they are read."""
    if x.is_floating_point() or x.dtype == torch.bool:
        return x.new_full(shape, math.nan if x.is_floating_point() else True)
    filler = x.new_full(shape, torch.iinfo(x.dtype).max - 1)
    filler.view(-1)[::3] = torch.iinfo(x.dtype).min + 1
    return filler


def inside(x, margins, steps):
    """x as a slice of a larger tensor, so that reading past it shows."""
    sizes = [n * step + 2 * margin for n, margin, step in zip(x.shape, margins, steps, strict=True)]
    window = tuple(
        slice(margin, margin + n * step, step)
        for n, margin, step in zip(x.shape, margins, steps, strict=True)
    )
    return poison(x, sizes)[window].copy_(x)


def in_order(x, order):
    inverse = sorted(range(x.dim()), key=order.__getitem__)
    return x.permute(order).contiguous().permute(inverse)


def batch_innermost(x):
    dims = list(range(x.dim()))
    return in_order(x, dims[-2:] + dims[:-2])


def in_aligned_rows(x):
    n, step = x.shape[-1], max(4, 16 // x.element_size())
    return poison(x, (*x.shape[:-1], n + step - n % step))[..., :n].copy_(x)


LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.mT.contiguous().mT if x.dim() > 1 else x,
    "reversed_dimensions": lambda x: in_order(x, list(range(x.dim()))[::-1]),
    "batch_innermost": batch_innermost,
    "aligned_rows": in_aligned_rows,
    "unaligned_start": lambda x: inside(x.flatten(), [1], [1]).view(x.shape),
    "sliced": lambda x: inside(x, [1] * x.dim(), [1] * x.dim()),
    "stepped": lambda x: inside(x, [0] * x.dim(), [2] * x.dim()),
    "expanded_first": lambda x: x[:1].expand(x.shape),
    "expanded_last": lambda x: x[..., :1].expand(x.shape),
}
