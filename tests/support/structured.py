"""Convolutions and sparse products by their definition, from a table of each output's terms.

Absent and padded terms are left out, not filled in. It shares no code with the package.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch

from tests.support.definition import (
    ADDEND_WON,
    NO_WINNER,
    as_array,
    best_of,
    shares_of,
    terms_of,
    zero_of,
)
from tests.support.reference import assert_identical


class Table(NamedTuple):
    """Each array has the outputs' shape and then a slot for each term, in the order of ties."""

    in_a: np.ndarray  # Flat positions, or -1 in a slot without a term.
    in_b: np.ndarray
    k: np.ndarray

    def mirrored(self):
        return Table(np.where(self.in_a < 0, -1, self.in_b), self.in_a, self.k)

    def map(self, function):
        return Table(*map(function, self))


def window_table(x_shape, weight_shape, stride, padding, dilation, groups):
    """`padding` has a pair for each dimension."""
    (images, _, *_), (filters, channels, *taps) = x_shape, weight_shape
    dims = len(taps)
    numbers = np.arange(math.prod(x_shape)).reshape(x_shape)
    padded = np.pad(numbers, [(0, 0), (0, 0), *padding], constant_values=-1)
    spans = [(size - 1) * step + 1 for size, step in zip(taps, dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, range(2, 2 + dims))
    windows = windows[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]
    positions, terms = windows.shape[2 : 2 + dims], channels * math.prod(taps)
    windows = np.moveaxis(
        windows.reshape(images, groups, channels, *windows.shape[2:]), 2, 2 + dims
    )
    in_x = windows.reshape(images, groups, *positions, terms).repeat(filters // groups, 1)
    in_weight = np.arange(filters * terms).reshape(filters, *[1] * dims, terms)
    return Table(*np.broadcast_arrays(in_x, in_weight, np.arange(terms)))


def row_table(row_offsets, columns, values_shape, dense_shape):
    """For batches of values (..., entries) and of dense matrices (..., K, N)."""
    offsets, columns = row_offsets.tolist(), columns.tolist()
    rows = [
        sorted(range(begin, end), key=columns.__getitem__)
        for begin, end in itertools.pairwise(offsets)
    ]
    entries = np.full((len(rows), max(map(len, rows), default=0)), -1)
    for row, own in zip(entries, rows, strict=True):
        row[: len(own)] = own
    k = np.array([*columns, 0])[entries][:, None, :]

    def firsts(shape, dims):
        batch = shape[:-dims]
        return np.arange(math.prod(batch)).reshape(*batch, 1, 1, 1) * math.prod(shape[-dims:])

    entries = entries[:, None, :]
    in_values = np.where(entries < 0, -1, firsts(values_shape, 1) + entries)
    in_dense = firsts(dense_shape, 2) + k * dense_shape[-1] + np.arange(dense_shape[-1])[:, None]
    return Table(*np.broadcast_arrays(in_values, in_dense, k))


def _winners(table, a, b, c, semiring):
    """The values, and the row of the table that has each winner, whose k tells if there is one."""
    table = table.map(lambda x: np.concatenate([x, np.full((*x.shape[:-1], 1), -1)], -1))
    present = table.in_a >= 0
    # A slot without a term repeats the first term, and so never wins.
    slots = np.where(present, np.arange(present.shape[-1]), present.argmax(-1, keepdims=True))
    table = table.map(lambda x: np.take_along_axis(x, slots, -1))
    has_terms = present.any(-1)
    left, right = (
        np.append(flat := as_array(x).ravel(), np.zeros(1, flat.dtype))[
            np.where(has_terms[..., None], at, -1)
        ]
        for x, at in ((a, table.in_a), (b, table.in_b))
    )
    values, slot = best_of(terms_of(left, right, semiring, a.dtype), semiring, a.dtype)
    values = np.where(has_terms, values, np.array(zero_of(semiring, a.dtype)).astype(values.dtype))
    in_a, in_b, k = table.map(lambda x: np.take_along_axis(x, slot[..., None], -1)[..., 0])
    k = np.where(has_terms & (slot >= 0), k, NO_WINNER)
    if c is not None:
        candidates = np.stack([np.broadcast_to(as_array(c), k.shape), values], -1)
        values, choice = best_of(candidates, semiring, a.dtype)
        k = np.select([choice == 0, choice == 1], [ADDEND_WON, k], NO_WINNER)
    return values, Table(in_a, in_b, k)


def best_terms(table, a, b, c, semiring):
    """The values and the public indices."""
    values, winners = _winners(table, a, b, c, semiring)
    return torch.tensor(values).to(a.dtype), torch.tensor(winners.k).clamp(min=NO_WINNER)


def winning_gradients(table, a, b, c, semiring, grad):
    """Those of a, b and, if given, c. Each is summed in float64 and rounded once."""
    winners, grad = _winners(table, a, b, c, semiring)[1], grad.cpu().double()
    won = winners.k >= 0
    places = winners.in_a[won], winners.in_b[won]
    left, right = (as_array(x).ravel()[at] for x, at in zip((a, b), places, strict=True))
    results = []
    with np.errstate(all="ignore"):
        shares = shares_of(left, right, semiring, grad.numpy()[won])
        for x, at, amounts in zip((a, b), places, shares, strict=True):
            np.add.at(sums := np.zeros(x.numel()), at, amounts)
            results.append(torch.from_numpy(sums).view(x.shape).to(x.dtype))
    if c is not None:
        results.append(
            (grad * torch.tensor(winners.k == ADDEND_WON)).sum_to_size(c.shape).to(c.dtype)
        )
    return results


def _terms(table, a, b, multiply):
    """In float64 on the CPU, and differentiable. Slots without a term hold any number."""
    present = torch.tensor(table.in_a >= 0)
    left, right = (
        torch.cat([x.cpu().double().flatten(), torch.ones(1)])[torch.tensor(at).where(present, -1)]
        for x, at in ((a, table.in_a), (b, table.in_b))
    )
    return multiply(left, right)


def sum_of_terms(table, a, b, c, multiply=torch.add, add="logsumexp"):
    zero = 0 if add == "sum" else -math.inf
    terms = _terms(table, a, b, multiply).where(torch.tensor(table.in_a >= 0), zero)
    if c is not None:
        terms = torch.cat([terms, c.cpu().double().expand(terms.shape[:-1])[..., None]], -1)
    if add == "sum":
        return terms.sum(-1)
    # PyTorch gives a sum of nothing but -inf a gradient of NaN.
    is_zero = (terms == -math.inf).all(-1)
    return terms.masked_fill(is_zero[..., None], 0).logsumexp(-1).masked_fill(is_zero, -math.inf)


def whole_numbers_like(values):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(-4, 5, values.shape, generator=generator).to(values)


def assert_winners_are_right(function, table, a, b, c, semiring, with_gradients=True):
    """`function(a, b, c, return_indices)` is the product. Gradients are exact in any order."""
    values, indices = best_terms(table, a, b, c, semiring)
    assert_identical(function(a, b, c, False), values, "The values")
    actual = function(a, b, c, True)
    assert_identical(actual[0], values, "The values beside indices")
    if actual[1] is not None:
        assert_identical(actual[1], indices, "The indices")
    if not (a.is_floating_point() and with_gradients):
        return
    inputs = [x if x is None else x.detach().requires_grad_() for x in (a, b, c)]
    result = function(*inputs, False)
    grad = whole_numbers_like(result)
    expected = winning_gradients(table, a, b, c, semiring, grad)
    for create_graph in False, True:  # The backward kernel, and the way of higher derivatives.
        sources = [x for x in inputs if x is not None]
        gradients = torch.autograd.grad(result, sources, grad, True, create_graph)
        for name, gradient, wanted in zip("abc", gradients, expected, strict=False):
            assert_identical(gradient, wanted, f"The gradient of {name}, {create_graph=}")


def assert_sums_are_right(function, table, a, b, c, *definition):
    """`function(a, b, c)` is the product, and `definition` the last arguments of sum_of_terms."""
    tolerance = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 4e-3}.get(a.dtype, 3e-2)
    inputs = [x if x is None else x.detach().requires_grad_() for x in (a, b, c)]
    sources = [x for x in inputs if x is not None]
    actual, expected = function(*inputs), sum_of_terms(table, *inputs, *definition)
    grad = whole_numbers_like(actual)
    pairs = zip(
        (function(a, b, c), actual, *torch.autograd.grad(actual, sources, grad)),
        (expected, expected, *torch.autograd.grad(expected, sources, grad.cpu().double())),
        strict=True,
    )
    for result, wanted in pairs:
        assert result.dtype == a.dtype
        scale = float(wanted.detach().nan_to_num(0, 0, 0).abs().max()) if wanted.numel() else 0
        torch.testing.assert_close(
            result.cpu().double(), wanted.cpu().double(), rtol=0, atol=tolerance * max(scale, 1)
        )


def assert_wins_as_written(function, table, a, b, c, written):
    """For a user's semiring with a winner, on finite entries."""
    inputs = [x if x is None else x.detach().requires_grad_() for x in (a, b, c)]
    sources = [x for x in inputs if x is not None]
    present, sign = torch.tensor(table.in_a >= 0), 1 if written.add == "max" else -1
    scores = (sign * _terms(table, *inputs[:2], written.multiply)).where(present, -math.inf)
    best, slot = scores.max(-1)
    best = best.where(present.any(-1), sign * written.zero)
    k = torch.tensor(table.k).gather(-1, slot[..., None])[..., 0].where(present.any(-1), NO_WINNER)
    if c is not None:
        addend = sign * inputs[2].cpu()
        best, k = best.where(best > addend, addend), k.where(best > addend, NO_WINNER)
    values, indices = function(*inputs, True)
    assert_identical(indices, k)
    for result in values, function(a, b, c, False):
        assert_identical(result, (sign * best).to(a.dtype))
    grad = whole_numbers_like(values)
    expected = torch.autograd.grad(sign * best, sources, grad.cpu().double())
    for gradient, wanted in zip(torch.autograd.grad(values, sources, grad), expected, strict=True):
        assert_identical(gradient, wanted)
