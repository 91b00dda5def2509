"""The product and its backward pass, rebuilt from known indices with PyTorch's own operators.

Slower than the kernels, but differentiable in every mode and to any order.
"""

import torch
from torch import Tensor

from torch_tropical._semirings import Semiring


class WinningTerms:
    def __init__(self, a: Tensor, b: Tensor, indices: Tensor, semiring: Semiring) -> None:
        self._a, self._b, self._semiring = a, b, semiring
        left = a.unsqueeze(0) if a.dim() == 1 else a
        right = b.unsqueeze(1) if b.dim() == 1 else b
        batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        self._left = left.expand(*batch, -1, -1)
        self._right = right.expand(*batch, -1, -1)
        indices = indices.reshape(*batch, left.shape[-2], right.shape[-1])
        self._won = (indices >= 0) & (indices < a.shape[-1])
        self._k = torch.where(self._won, indices, 0).long()

    def values(self, detached_values: Tensor) -> Tensor:
        if self._a.shape[-1] == 0:
            return (
                detached_values + self._a @ self._b
            )  # Adds zeros, but links them to the operands.
        terms = self._semiring.multiply(
            self._entries(self._left, -1), self._entries(self._right, -2)
        )
        shape = detached_values.shape
        return torch.where(self._won.reshape(shape), terms.reshape(shape), detached_values)

    def a_gradient(self, grad: Tensor) -> Tensor:
        return self._scatter(grad, self._left, -1, self._right).sum_to_size(self._a.shape)

    def b_gradient(self, grad: Tensor) -> Tensor:
        gradient = self._scatter(grad, self._right, -2, self._left)
        return (gradient.squeeze(-1) if self._b.dim() == 1 else gradient).sum_to_size(self._b.shape)

    def _entries(self, operand: Tensor, k_dim: int) -> Tensor:
        return operand.gather(k_dim, self._k)

    def _scatter(self, grad: Tensor, operand: Tensor, k_dim: int, other: Tensor) -> Tensor:
        grad = grad.reshape(self._k.shape)
        if operand.shape[k_dim] == 0:
            return grad.sum(k_dim, keepdim=True).expand(operand.shape)
        if self._semiring.derivative is not None:
            grad = grad * self._semiring.derivative(self._entries(other, -3 - k_dim))
        amounts = torch.where(self._won, grad, 0)
        return grad.new_zeros(operand.shape).scatter_add(k_dim, self._k, amounts)
