"""Kinds of data that reach the kernels' different loops. In all of them, larger is better."""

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
FLOAT_KINDS = {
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


def between(shape, low, high):
    return (
        torch.randint(low, high, shape)
        if high == 2**63 - 1
        else torch.randint(low, high + 1, shape)
    )


def around(shape, k_dim, centres, spread=2):
    """Each line stays near one centre, so that the low ones decide some outputs too."""
    lines = list(shape)
    lines[k_dim] = 1
    chosen = torch.tensor(centres)[torch.randint(len(centres), lines)]
    return chosen + between(shape, -spread, spread)


def among(shape, values):
    return torch.tensor(values)[torch.randint(len(values), shape)]


def signed(*sizes):
    return [sign * size for size in sizes for sign in (1, -1)]


def near_a_power_of_two(shape, k_dim, low, high):
    """The same one in both operands, which the seed picks."""
    exponent = torch.initial_seed() % (high.bit_length() - 1) + 1
    return around(shape, k_dim, [0, *signed(2**exponent - 1)], 1)


def no_edge(share, past_half):
    """Half of the range stands for a missing edge. Two of them fit a sum, or just fail to."""
    return lambda shape, _, low, high: sprinkle(between(shape, -30, 3), share, low // 2 - past_half)


# Each gives int64 entries from the shape, the dimension of k, and the dtype's extremes.
WITHOUT_ZERO = {
    "normal": lambda shape, *_: between(shape, -30, 30),
    "negative": lambda shape, *_: between(shape, -30, -1),
    "ties": lambda shape, *_: between(shape, -2, 2),
    "sums_just_fit": lambda shape, k, low, high: around(shape, k, [low // 2 + 3, 0, high // 2 - 2]),
    "sums_just_overflow": lambda shape, k, low, high: around(shape, k, [low // 2, high // 2], 1),
    "low_sums": lambda shape, _, low, high: low // 2 - between(shape, 0, 30) + 2,
    "no_edge": no_edge(0.9, 1),
    "no_edge_that_fits": no_edge(0.7, 0),
    "biased_sums_just_fit": lambda shape, k, low, high: around(
        shape, k, [low // 4 * 3 + 3, low // 2, high // 4 - 2]
    ),
    "biased_sums_just_overflow": lambda shape, k, low, high: around(
        shape, k, [low // 4 * 3, low // 2, high // 4], 1
    ),
    # On CUDA this entry is swapped with the semiring's zero.
    "at_the_sentinel": lambda shape, k, low, _: around(shape, k, [low // 2 + 27, 0], 1),
    "high_sums": lambda shape, _, low, high: high // 2 + between(shape, 1, 30),
    "quarters": lambda shape, k, low, high: around(shape, k, signed(high // 4, high // 8)),
    "near_a_power_of_two": near_a_power_of_two,
    "products_just_overflow": lambda shape, k, low, high: around(
        shape, k, signed(math.isqrt(high))
    ),
    "saturating": lambda shape, k, low, high: around(shape, k, [low + 9, 0, high - 9], 8),
    "full_range": lambda shape, _, low, high: between(shape, low, high),
    "outliers": lambda shape, _, low, high: sprinkle(between(shape, -9, 9), 0.002, low + 1, high),
}


def with_zero(kind, share):
    return lambda shape, k_dim, low, high: sprinkle(kind(shape, k_dim, low, high), share, low)


INTEGER_KINDS = {
    **WITHOUT_ZERO,
    "half_zero": with_zero(WITHOUT_ZERO["normal"], 0.5),
    "extremes": lambda shape, _, low, high: among(shape, [low, low + 1, -1, 0, 1, high - 1, high]),
    "mostly_zero": with_zero(WITHOUT_ZERO["normal"], 0.9),
    **{
        f"{name}_with_zero": with_zero(WITHOUT_ZERO[name], 0.85)
        for name in [
            "sums_just_fit",
            "sums_just_overflow",
            "no_edge",
            "at_the_sentinel",
            "high_sums",
            "quarters",
            "near_a_power_of_two",
            "full_range",
        ]
    },
}

# The share of True, given K. At K ** -0.5 an output has one witness on average.
BOOL_KINDS = {
    "all_false": lambda k: 0,
    "mostly_zero": lambda k: 0.3 * k**-0.5,
    "normal": lambda k: 0.8 * k**-0.5,
    "half_zero": lambda k: 0.5,
    "ties": lambda k: 0.9,
    "all_true": lambda k: 1,
}
