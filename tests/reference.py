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
    """Sends each output's gradient to its winning term, one output at a time."""
    left, right = as_matrices(a, b)
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*batch, left.shape[-2], right.shape[-1])
    indices = product(a, b, semiring)[1].reshape(shape).numpy()
    grad = grad.cpu().reshape(shape).numpy()
    left_gradient, right_gradient = np.zeros(left.shape), np.zeros(right.shape)

    def place(operand, where, *entry):
        own = where[len(batch) - (operand.ndim - 2) :]
        return (*(i % size for i, size in zip(own, operand.shape, strict=False)), *entry)

    for (*where, i, j), k in np.ndenumerate(indices):
        if k >= 0:
            in_left, in_right = place(left, where, i, k), place(right, where, k, j)
            amount = grad[(*where, i, j)]
            left_gradient[in_left] += amount * (right[in_right] if semiring == "max_times" else 1)
            right_gradient[in_right] += amount * (left[in_left] if semiring == "max_times" else 1)
    return (
        torch.from_numpy(left_gradient).reshape(a.shape).to(a.dtype),
        torch.from_numpy(right_gradient).reshape(b.shape).to(b.dtype),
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
