"""Seeded operands for every semiring and dtype."""

import itertools

import torch

from tests.support.data_kinds import BOOL_KINDS, FLOAT_KINDS, INTEGER_KINDS, NAN, sprinkle
from tests.support.definition import MINIMIZING, product, zero_of
from tests.support.layouts import LAYOUTS as LAYOUTS

SEMIRINGS = ["max_plus", "min_plus", "max_times", "max_min", "min_max"]
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES = [*FLOATS, *INTEGERS, torch.bool]
INDEX_DTYPES = [torch.int16, torch.int32, torch.int64]
ALGEBRAS = [*itertools.product(SEMIRINGS, FLOATS + INTEGERS), ("or_and", torch.bool)]


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


def semirings_for(dtype):
    return ["or_and"] if dtype == torch.bool else SEMIRINGS


def kinds_for(dtype):
    """Every dtype has normal, ties, half_zero and mostly_zero."""
    if dtype == torch.bool:
        return list(BOOL_KINDS)
    return list(FLOAT_KINDS if dtype.is_floating_point else INTEGER_KINDS)


def entries(shape, k_dim, kind, semiring, dtype):
    k_dim = k_dim if len(shape) > 1 else -1
    if dtype == torch.bool:
        return torch.rand(shape) < BOOL_KINDS[kind](max(shape[k_dim], 1))
    if dtype.is_floating_point:
        x = FLOAT_KINDS[kind](torch.randn(shape, dtype=dtype), k_dim)
        return -x if semiring in MINIMIZING else x
    x = INTEGER_KINDS[kind](shape, k_dim, torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)
    return ~x if semiring in MINIMIZING else x


def make_operands(a_shape, b_shape, kind, semiring, dtype, device, seed=0):
    torch.manual_seed(seed)
    a, b = entries(a_shape, -1, kind, semiring, dtype), entries(b_shape, -2, kind, semiring, dtype)
    if semiring == "max_times" and kind.startswith(("negative", "late")):
        a = 1 - a  # Makes most products negative.
    return a.to(device), b.to(device)


def make_addend(a, b, semiring, shape=None):
    """Entries that tie with the product, beat it and lose to it. By default in its shape."""
    values = product(a, b, semiring)[0]
    shape = values.shape if shape is None else shape
    if values.numel() == 0 or a.shape[-1] == 0:
        return entries((1, *shape), 0, "half_zero", semiring, a.dtype)[0].to(a.device)
    c = values.flatten()[torch.randint(values.numel(), shape)]
    if c.shape == values.shape:
        c = torch.where(torch.rand(shape) < 0.3, values, c)
    c = sprinkle(c, 0.1, zero_of(semiring, a.dtype))
    return (sprinkle(c, 0.02, NAN) if c.is_floating_point() else c).to(a.device)
