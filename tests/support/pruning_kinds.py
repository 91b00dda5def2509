"""Pairs of operands that reach the corners of pruning. Each is made in float64 for max_plus."""

import itertools
import math

import torch

from tests.support.data_kinds import sprinkle
from tests.support.definition import MINIMIZING, zero_of

INF, NAN = math.inf, math.nan


def both(make):
    return lambda m, n, k: (make(m, k), make(n, k))


def normal(lines, k):
    return 100 * torch.randn(lines, k, dtype=torch.float64)


def levels(lines, k):
    """So few that skipped terms often tie with the best candidate."""
    return torch.empty(lines, k, dtype=torch.float64).geometric_(0.75)


def in_some_lines(x, share, other):
    return torch.where(torch.rand(len(x), 1) < share, other, x)


def opposed(size):
    def make(m, n, k):
        offsets = size * torch.randn(k, dtype=torch.float64)
        return normal(m, k) / 30 + offsets, normal(n, k) / 30 - offsets

    return make


def hidden_winners(m, n, k):
    """Each high entry meets a low one, so the best terms have no candidate."""
    roles = torch.randint(3, (k,))
    return (
        normal(m, k) + torch.tensor([500, -2000, 0])[roles],
        normal(n, k) + torch.tensor([-2000, 500, 0])[roles],
    )


def in_a_plane(m, n, k):
    a, b, stops = (1000 * torch.rand(count, 2, dtype=torch.float64) for count in (m, n, k))
    return -torch.cdist(a, stops), -torch.cdist(b, stops)


def sparse(lines, k):
    return sprinkle(levels(lines, k), 1 - min(3 / k, 0.5), -INF)


def banded(lines, k):
    distance = torch.arange(k) - torch.arange(lines)[:, None] * k // lines
    return normal(lines, k).masked_fill(distance.abs() > 9, -INF)


def periodic(lines, k):
    """The high entries share a few of the groups from which a threshold is taken."""
    return normal(lines, k) + 1000 * (torch.arange(k) % 512 < 90)


def half_unprunable(m, n, k):
    a, b = normal(m, k), normal(n, k)
    a[m // 2 :], b[n // 2 :] = 1, b[n // 2 :].sign()
    return a, b


def few_values(count):
    return lambda lines, k: torch.randint(count, (lines, k), dtype=torch.float64)


def maxima_that_round(m, n, k):
    """In a few columns the two values of a give the same term, in any float but float64."""
    b = 64 * few_values(2)(n, k)
    return few_values(2)(m, k), in_some_lines(b, 0.05, 2.0**24 * b)


def late_maxima(m, n, k):
    """A few outputs reach their bound only after the row's first maxima, or never."""
    b = few_values(3)(n, k)
    late = b.masked_fill(torch.arange(k) < k - 9, 1)
    return few_values(3)(m, k), in_some_lines(in_some_lines(b, 0.03, late), 0.03, normal(n, k))


# The second of a pair is transposed.
PRUNING_KINDS = {
    "normal": both(normal),
    "ties_at_the_threshold": both(levels),
    "ties_after_rounding": lambda m, n, k: (normal(m, k) + 2.0**30, normal(n, k) / 3),
    "ties_after_rounding_to_half": lambda m, n, k: (normal(m, k) / 300, normal(n, k) / 99 + 999),
    "constant_lines": both(lambda *size: in_some_lines(normal(*size), 0.1, 7)),
    "lines_of_the_zero": both(lambda *size: in_some_lines(normal(*size), 0.3, -INF)),
    "infinities": both(lambda lines, k: sprinkle(normal(lines, k), 0.03 / k, INF, -INF)),
    "opposite_infinities": lambda m, n, k: (sparse(m, k), sprinkle(normal(n, k), 0.1 / k, INF)),
    "nan": both(lambda lines, k: sprinkle(normal(lines, k), 0.02 / k, NAN)),
    "opposed_offsets": opposed(300),
    "offsets_that_round": opposed(2**22),
    "hidden_winners": hidden_winners,
    "in_a_plane": in_a_plane,
    "signs": both(lambda *size: normal(*size).sign()),
    "ten_values": both(few_values(10)),
    "maxima_that_round": maxima_that_round,
    "late_maxima": late_maxima,
    "no_edge": both(lambda *size: sprinkle(normal(*size), 0.6, -(2.0**30))),
    "half_unprunable": half_unprunable,
    "sparse": both(sparse),
    "sparse_times_dense": lambda m, n, k: (sparse(m, k), levels(n, k)),
    "dense_times_banded": lambda m, n, k: (levels(m, k), banded(n, k)),
    "rising": both(lambda *size: normal(*size).sort().values),
    "periodic": both(periodic),
}


def _converted(x, semiring, dtype):
    is_zero = x == -INF
    if semiring == "max_times":  # A negative entry takes its line out of the bound's reach.
        x = sprinkle(x - x.nan_to_num(0, 0, 0).min(), 0.02 / x.shape[1], -9000)
    x = -x if semiring in MINIMIZING else x
    if not dtype.is_floating_point:
        limit = min(torch.iinfo(dtype).max, 2**62)
        x = x.nan_to_num(limit).clamp(-limit, limit).round()
    return x.to(dtype).masked_fill(is_zero, zero_of(semiring, dtype))


def pruning_operands(m, n, k, kind, semiring, dtype, device, seed=0):
    torch.manual_seed(seed)
    a, b = (_converted(x, semiring, dtype).to(device) for x in PRUNING_KINDS[kind](m, n, k))
    return a, b.T.contiguous()


def operands_whose_ranks_round(m, n, k, dtype, device, seed):
    """Most lines call for offsets. The rest lie where adding an offset rounds to whole numbers."""
    torch.manual_seed(seed)
    far = 1.5 / torch.finfo(dtype).eps
    offsets = 300 * torch.randn(k, dtype=torch.float64)
    a, b = normal(m, k) / 200 + offsets, normal(n, k) / 200 - offsets
    a, b = in_some_lines(a, 0.02, a + 2 * far), in_some_lines(b, 0.02, b - far)
    return a.to(device, dtype), b.to(device, dtype).T


def _extreme_floats(m, n, k, dtype):
    info = torch.finfo(dtype)
    # Subnormal entries, sums that overflow, and offsets on either side of the largest allowed.
    for most in 40 * info.tiny * info.eps, 4 * info.tiny, info.max, 2.0**100, 2.0**102:
        for size in 0, 9:
            pair = opposed(size)(m, n, k)
            yield [x / x.abs().max() * min(most, info.max) for x in pair]


def _extreme_integers(m, n, k, dtype):
    """The bound covers entries below a quarter of the range, and ranks the lowest ones higher."""
    last_covered = torch.iinfo(dtype).max // 4

    def near(end, lines):
        steps = (torch.randn(lines, k).abs() * 100).long() - (torch.rand(lines, 1) < 0.1).long()
        return end - steps * (1 if end > 0 else -1)

    for ends in itertools.product([last_covered, -last_covered], repeat=2):
        yield near(ends[0], m), near(ends[1], n)
    signs = torch.randint(2, (k,)) * 2 - 1
    yield near(last_covered, m) * signs, near(-last_covered, n) * signs
    for low in 2, 3, 4:  # Their sums saturate, with small entries or with each other.
        a, b = (near(-low * last_covered, lines) for lines in (m, n))
        yield a, torch.where(torch.rand(n, k) < 0.5, b, near(0, n))
        yield a + 999 * signs.clamp(min=0), near(last_covered, n) - 999 * signs.clamp(min=0)


def extreme_operands(m, n, k, semiring, dtype, device):
    """Pairs near the ends of the dtype's range, with few entries of the zero and with many."""
    torch.manual_seed(0)
    make = _extreme_floats if dtype.is_floating_point else _extreme_integers
    for pair, share in itertools.product(make(m, n, k, dtype), [0.01, 0.97]):
        a, b = ((x.abs() if semiring == "max_times" else x).to(dtype) for x in pair)
        if semiring in MINIMIZING and not dtype.is_floating_point:
            a, b = ~a, ~b
        a, b = (sprinkle(x, share, zero_of(semiring, dtype)).to(device) for x in (a, b))
        yield a, b.T
