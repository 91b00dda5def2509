"""The product and its gradients by their definition, in NumPy. It shares no code with the package.

Every function takes tensors on any device, and returns tensors on the CPU.
"""

import math

import numpy as np
import torch

NO_WINNER, ADDEND_WON = -1, -2
MINIMIZING = "min_plus", "min_max"
MULTIPLY = {
    "max_plus": np.add,
    "min_plus": np.add,
    "max_times": np.multiply,
    "max_min": np.minimum,
    "min_max": np.maximum,
    "or_and": np.logical_and,
}
# Holds every whole number up to 2**64. Python's own integers take ten times as long.
BEYOND_INT64 = np.longdouble if np.finfo(np.longdouble).nmant >= 63 else object


def zero_of(semiring, dtype):
    if semiring in ("max_times", "or_and"):
        return 0
    if dtype.is_floating_point:
        return math.inf if semiring in MINIMIZING else -math.inf
    return torch.iinfo(dtype).max if semiring in MINIMIZING else torch.iinfo(dtype).min


def as_array(x):
    x = x.detach().cpu().resolve_neg()
    return (x.float() if x.dtype in (torch.float16, torch.bfloat16) else x).numpy()


def as_matrices(a, b):
    a, b = as_array(a), as_array(b)
    return a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b


def terms_of(left, right, semiring, dtype):
    if semiring not in ("max_plus", "min_plus", "max_times"):
        return MULTIPLY[semiring](left, right)
    if dtype.is_floating_point:
        left, right = (torch.from_numpy(x).to(dtype) for x in (left, right))
        return as_array(left * right if semiring == "max_times" else left + right)
    wide = BEYOND_INT64 if dtype == torch.int64 else np.int64
    exact = MULTIPLY[semiring](left.astype(wide), right.astype(wide))
    bounds = np.array([torch.iinfo(dtype).min, torch.iinfo(dtype).max]).astype(wide)
    terms = exact.clip(*bounds).astype(left.dtype)
    if semiring != "max_times":
        zero = zero_of(semiring, dtype)
        terms[(left == zero) | (right == zero)] = zero
    return terms


def best_of(candidates, semiring, dtype):
    """Along the last axis. argmax and argmin return the first NaN, or else the first extreme."""
    indices = (np.argmin if semiring in MINIMIZING else np.argmax)(candidates, -1, keepdims=True)
    values = np.take_along_axis(candidates, indices, -1)
    if semiring != "max_times":
        indices[values == zero_of(semiring, dtype)] = NO_WINNER
    return values[..., 0], indices[..., 0]


def product(a, b, semiring, c=None):
    """The values and indices of matmul, or with c, those of addmm."""
    left, right = as_matrices(a, b)
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *b.shape[-2:][1:])
    if left.shape[-1] == 0:
        values = np.full(shape, zero_of(semiring, a.dtype), left.dtype)
        indices = np.full(shape, NO_WINNER)
    else:
        rows, columns = np.ascontiguousarray(left), np.ascontiguousarray(right.swapaxes(-1, -2))
        terms = terms_of(rows[..., :, None, :], columns[..., None, :, :], semiring, a.dtype)
        values, indices = (x.reshape(shape) for x in best_of(terms, semiring, a.dtype))
    if c is not None:
        candidates = np.stack([np.broadcast_to(as_array(c), shape), values], -1)
        values, choice = best_of(candidates, semiring, a.dtype)
        indices = np.select([choice == 0, choice == 1], [ADDEND_WON, indices], NO_WINNER)
    return torch.tensor(values).to(a.dtype), torch.tensor(indices)


def shares_of(left, right, semiring, amounts):
    """What the left and the right entry of each term get of its gradient."""
    if semiring == "max_times":
        return amounts * right, amounts * left
    if semiring in ("max_min", "min_max"):
        to_left = (left == MULTIPLY[semiring](left, right)) | np.isnan(left)
        return np.where(to_left, amounts, 0), np.where(to_left, 0, amounts)
    return amounts, amounts


def gradients(a, b, semiring, grad, c=None):
    """Those of a, b and, if given, c. Each is summed in float64 and rounded once."""
    left, right = as_matrices(a, b)
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*batch, left.shape[-2], right.shape[-1])
    winners = product(a, b, semiring, c)[1]
    indices = winners.reshape(shape).numpy()
    won = indices >= 0
    (*where, i, j), k = won.nonzero(), indices[won]
    grad = grad.cpu().double()

    def place(operand, *entry):
        own = where[len(batch) - (operand.ndim - 2) :]
        return (*(at % size for at, size in zip(own, operand.shape, strict=False)), *entry)

    def summed(operand, places, amounts):
        sums = np.zeros(operand.shape)
        np.add.at(sums, places, amounts)
        return torch.from_numpy(sums).to(a.dtype)

    in_left, in_right = place(left, i, k), place(right, k, j)
    with np.errstate(all="ignore"):
        amounts = grad.reshape(shape).numpy()[won]
        to_left, to_right = shares_of(left[in_left], right[in_right], semiring, amounts)
        grad_a = summed(left, in_left, to_left).reshape(a.shape)
        grad_b = summed(right, in_right, to_right).reshape(b.shape)
    if c is None:
        return grad_a, grad_b
    return grad_a, grad_b, (grad * (winners == ADDEND_WON)).sum_to_size(c.shape).to(a.dtype)
