"""The product and its backward pass, rebuilt from known indices with PyTorch's own operators.

Slower than the kernels, but differentiable in every mode and to any order.
"""

from functools import cached_property

import torch
from torch import Tensor

from torch_tropical._dtypes import widened
from torch_tropical._semiring.semiring import Semiring
from torch_tropical._torch.indexing import picked, summed_into, with_derivatives_of
from torch_tropical._torch.library import ADDEND_WON


class WinningTerms:
    def __init__(self, a: Tensor, b: Tensor, indices: Tensor, semiring: Semiring) -> None:
        self._operands = a, b
        self._indices = indices
        self._semiring = semiring
        self._has_terms = a.shape[-1] != 0
        k = indices.long()  # Their own dtype holds K - 1, but K itself may wrap in it.
        self._won = (k >= 0) & (k < a.shape[-1])
        k = torch.where(self._won, k, 0)

        def coordinates(sizes: tuple[int, ...], later_dims: int) -> list[Tensor]:
            """For each size, a range along the dimension of the output that it belongs to."""
            return [
                torch.arange(size, device=k.device).view(size, *[1] * (later_dims + after))
                for after, size in enumerate(sizes[::-1])
            ][::-1]

        # Where each output's two entries lie. Indexing never expands a broadcast operand.
        has_rows, has_columns = int(a.dim() > 1), int(b.dim() > 1)
        b_batch = coordinates(b.shape[:-2], has_rows + has_columns)
        b_columns = coordinates(b.shape[-1:] if has_columns else (), 0)
        self._places = (*coordinates(a.shape[:-1], has_columns), k), (*b_batch, k, *b_columns)

    def values(self, detached_values: Tensor, c: Tensor | None = None) -> Tensor:
        if self._has_terms:
            terms = self._semiring.multiply(*self._entries)
            if self._semiring.is_defined:  # PyTorch's functions may differ in the last digit.
                terms = with_derivatives_of(terms, detached_values)
            values = torch.where(self._won, terms, detached_values)
        else:
            values = detached_values + torch.matmul(*self._operands)  # Zeros, linked to a and b.
        if c is not None:
            values = torch.where(self._indices == ADDEND_WON, widened(c), values)
        return values.to(detached_values.dtype)

    def gradient(self, side: int, grad: Tensor) -> Tensor:
        """The gradient of a (side 0) or b (side 1)."""
        shape = self._operands[side].shape
        if not self._has_terms:
            return grad.new_zeros(shape) + grad.sum()  # Empty, but linked to grad.
        sent = widened(grad)
        if self._semiring.gradient_to is not None:
            sent = self._semiring.gradient_to(sent, *self._entries, side)
        sent = torch.where(self._won, sent, 0)
        return summed_into(shape, self._places[side], sent).to(grad.dtype)

    @cached_property
    def _entries(self) -> tuple[Tensor, Tensor]:
        return self._gather(0), self._gather(1)

    def _gather(self, side: int) -> Tensor:
        entries = picked(self._operands[side], self._places[side])
        # An infinity in a term that lost would turn its zero derivative into NaN.
        return torch.where(self._won, entries, 0)
