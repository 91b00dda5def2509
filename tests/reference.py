"""The product by its definition, in NumPy. It shares no code with the package."""

import numpy as np
import torch

import torch_tropical as tt

ZERO = {"max_plus": -np.inf, "min_plus": np.inf, "max_times": 0.0}


def as_matrices(a, b):
    a, b = a.detach().cpu().numpy(), b.detach().cpu().numpy()
    return a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b


def product(a, b, semiring):
    """Values and indices, on the CPU."""
    left, right = as_matrices(a, b)
    with np.errstate(all="ignore"):
        multiply = np.multiply if semiring == "max_times" else np.add
        terms = multiply(left[..., :, None, :], right.swapaxes(-1, -2)[..., None, :, :])
    if terms.shape[-1] == 0:
        values = np.full(terms.shape[:-1], ZERO[semiring], terms.dtype)
        indices = np.full(terms.shape[:-1], -1)
    else:
        # Both return the first NaN, or else the first of equal extremes.
        indices = terms.argmin(-1) if semiring == "min_plus" else terms.argmax(-1)
        values = np.take_along_axis(terms, indices[..., None], -1)[..., 0]
        if semiring != "max_times":
            indices[values == ZERO[semiring]] = -1
    shape = torch.matmul(a.to("meta"), b.to("meta")).shape
    return torch.from_numpy(values).reshape(shape), torch.from_numpy(indices).reshape(shape)


def gradients(a, b, semiring, grad):
    """Sends each output's gradient to the two entries of its winning term."""
    left, right = as_matrices(a, b)
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*batch, left.shape[-2], right.shape[-1])
    indices = product(a, b, semiring)[1].reshape(shape).numpy()
    won = indices >= 0
    (*where, i, j), k = won.nonzero(), indices[won]
    amounts = grad.cpu().reshape(shape).numpy()[won]

    def place(operand, *entry):
        own = where[len(batch) - (operand.ndim - 2) :]
        return (*(at % size for at, size in zip(own, operand.shape, strict=False)), *entry)

    def gradient(operand, places, others):
        sums = np.zeros(operand.shape, operand.dtype)
        with np.errstate(all="ignore"):
            np.add.at(sums, places, amounts * (others if semiring == "max_times" else 1))
        return torch.from_numpy(sums)

    in_left, in_right = place(left, i, k), place(right, k, j)
    return (
        gradient(left, in_left, right[in_right]).reshape(a.shape),
        gradient(right, in_right, left[in_left]).reshape(b.shape),
    )


def assert_identical(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected.cpu(), rtol=0, atol=0, equal_nan=True)


def assert_product_is_right(a, b, semiring, index_dtype=torch.int64):
    values, indices = product(a, b, semiring)
    assert_identical(tt.matmul(a, b, semiring), values)
    result = tt.matmul_with_indices(a, b, semiring, index_dtype=index_dtype)
    assert_identical(result.values, values)
    assert_identical(result.indices, indices.to(index_dtype))
    assert result.values.device == result.indices.device == a.device


def assert_gradients_are_right(a, b, semiring):
    """The sums are exact in any order, if in max_times the operands are small whole numbers."""
    a, b = a.detach().requires_grad_(), b.detach().requires_grad_()
    values = tt.matmul(a, b, semiring)
    grad = torch.randint(-4, 5, values.shape, generator=torch.Generator().manual_seed(0)).to(values)
    actual = torch.autograd.grad(values, (a, b), grad)
    for gradient, expected in zip(actual, gradients(a, b, semiring, grad), strict=True):
        assert_identical(gradient, expected)
