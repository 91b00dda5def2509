"""A product and its backward pass, rebuilt from known indices with PyTorch's own operators.

Slower than the kernels, but differentiable in every mode and to any order.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from torch_tropical._dtypes import widened
from torch_tropical._semiring.semiring import Semiring
from torch_tropical._torch.indexing import picked, summed_into, with_derivatives_of
from torch_tropical._torch.library import ADDEND_WON


class Winners(NamedTuple):
    """Which outputs have a winning term, and where its entries lie in a and in b.

    The places are in range for the other outputs too. Indexing never expands a broadcast operand.
    A place has an index for each dimension, or only one into the flattened operand.
    """

    won: Tensor
    places: tuple[Sequence[Tensor], Sequence[Tensor]]


def coordinates(sizes: Sequence[int], later_dims: int, device: torch.device) -> list[Tensor]:
    """For each size, a range along the dimension of the output that it belongs to."""
    return [
        torch.arange(size, device=device).view(size, *[1] * (later_dims + after))
        for after, size in enumerate(sizes[::-1])
    ][::-1]


def _dense_winners(indices: Tensor, a: Tensor, b: Tensor) -> Winners:
    k = indices.long()  # Their own dtype holds K - 1, but K itself may wrap in it.
    won = (k >= 0) & (k < a.shape[-1])
    k = torch.where(won, k, 0)
    has_rows, has_columns = int(a.dim() > 1), int(b.dim() > 1)
    a_lines = coordinates(a.shape[:-1], has_columns, k.device)
    b_batch = coordinates(b.shape[:-2], has_rows + has_columns, k.device)
    b_columns = coordinates(b.shape[-1:] if has_columns else (), 0, k.device)
    return Winners(won, ((*a_lines, k), (*b_batch, k, *b_columns)))


class WinningTerms:
    """Without `find_winners`, those of the dense product."""

    def __init__(
        self,
        a: Tensor,
        b: Tensor,
        indices: Tensor,
        semiring: Semiring,
        find_winners: Callable[[], Winners] | None = None,
    ) -> None:
        self._operands = a, b
        self._indices = indices
        self._semiring = semiring
        self._find_winners = find_winners or partial(_dense_winners, indices, a, b)
        self.has_terms = a.numel() != 0 and b.numel() != 0

    def values(self, detached_values: Tensor, c: Tensor | None = None) -> Tensor:
        if self.has_terms:
            terms = self._semiring.multiply(*self._entries)
            if self._semiring.is_defined:  # PyTorch's functions may differ in the last digit.
                terms = with_derivatives_of(terms, detached_values)
            values = torch.where(self._winners.won, terms, detached_values)
        else:
            values = detached_values + sum(map(_linked_zero, self._operands))
        if c is not None:
            values = torch.where(self._indices == ADDEND_WON, widened(c), values)
        return values.to(detached_values.dtype)

    def sent(self, side: int, wide_grad: Tensor) -> Tensor:
        """What each output that has a winner sends to its entry of a (side 0) or b (side 1)."""
        gradient_to = self._semiring.gradient_to
        return wide_grad if gradient_to is None else gradient_to(wide_grad, *self._entries, side)

    def gradient(self, side: int, grad: Tensor) -> Tensor:
        shape = self._operands[side].shape
        if not self.has_terms:
            return grad.new_zeros(shape) + _linked_zero(grad)
        won, places = self._winners
        sent = torch.where(won, self.sent(side, widened(grad)), 0)
        sizes = shape if len(places[side]) > 1 else [math.prod(shape)]
        return summed_into(sizes, places[side], sent).view(shape).to(grad.dtype)

    @cached_property
    def _winners(self) -> Winners:
        return self._find_winners()

    @cached_property
    def _entries(self) -> tuple[Tensor, Tensor]:
        return self._gather(0), self._gather(1)

    def _gather(self, side: int) -> Tensor:
        won, places = self._winners
        x = self._operands[side] if len(places[side]) > 1 else self._operands[side].flatten()
        # An infinity in a term that lost would turn its zero derivative into NaN.
        return torch.where(won, picked(x, places[side]), 0)


def _linked_zero(x: Tensor) -> Tensor:
    return x.unsqueeze(0)[:0].sum()
