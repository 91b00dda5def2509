"""vmap's rules: the mapped dimension becomes the first batch dimension of a single call."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor

from torch_tropical._checks import check_addend, check_shapes
from torch_tropical._library import MATMUL_BACKWARD, PRODUCTS, REGISTRATIONS


def _stacked(x: Tensor, dim: int | None) -> Tensor:
    """With the mapped dimension first. It has size 1 where there is none."""
    return x.unsqueeze(0) if dim is None else x.movedim(dim, 0)


def _padded(x: Tensor, rank: int) -> Tensor:
    return x if x.dim() >= rank else _padded(x.unsqueeze(1), rank)


class _Matrices:
    """Views of two stacks as batches of matrices whose dimensions line up."""

    def __init__(self, a: Tensor, b: Tensor) -> None:
        self.sample_shape = check_shapes(a.shape[1:], b.shape[1:])
        self._has_rows, self._has_columns = a.dim() > 2, b.dim() > 2
        rank = max(a.dim(), b.dim(), 3)
        self.a = _padded(a, rank)
        self.b = _padded(b if self._has_columns else b.unsqueeze(-1), rank)

    def like_output(self, stack: Tensor) -> Tensor:
        stack = _padded(stack, 1 + len(self.sample_shape))
        stack = stack if self._has_columns else stack.unsqueeze(-1)
        return stack if self._has_rows else stack.unsqueeze(-2)

    def from_output(self, output: Tensor) -> Tensor:
        output = output if self._has_rows else output.squeeze(-2)
        return output if self._has_columns else output.squeeze(-1)


def _product(
    operator: Any, info: Any, dims: Sequence[int | None], *args: Any, **options: Any
) -> tuple[Any, Any]:
    tensors = [x for x in args if isinstance(x, Tensor)]
    *addend, a, b = map(_stacked, tensors, dims)
    matrices = _Matrices(a, b)
    a = matrices.a
    if addend:
        check_addend(addend[0].shape[1:], matrices.sample_shape)
        addend = [matrices.like_output(addend[0])]
        if dims[1] is None and dims[2] is None:  # c alone cannot make the product larger.
            a = a.expand(info.batch_size, *a.shape[1:])
    result = operator(*addend, a, matrices.b, *args[len(tensors) :], **options)
    if isinstance(result, Tensor):
        return matrices.from_output(result), 0
    return tuple(map(matrices.from_output, result)), (0, 0)


def _gradients(
    stacks: Sequence[Tensor], size: int, semiring: str, *flags: bool
) -> tuple[Tensor, Tensor]:
    # Each sample has gradients of its own, so no operand may count as broadcast.
    grad, indices, a, b = (x.expand(size, *x.shape[1:]) for x in stacks)
    matrices = _Matrices(a, b)
    outputs = matrices.like_output(grad), matrices.like_output(indices)
    grad_a, grad_b = MATMUL_BACKWARD(*outputs, matrices.a, matrices.b, semiring, *flags)
    want_a, want_b, _ = flags
    empty = size, 0
    return grad_a.view(a.shape if want_a else empty), grad_b.view(b.shape if want_b else empty)


def _backward(info: Any, dims: Sequence[int | None], *args: Any) -> tuple[Any, Any]:
    stacks = list(map(_stacked, args[:4], dims))
    return _gradients(stacks, info.batch_size, *args[4:]), (0, 0)


def _legacy_backward(*args: Any) -> tuple[Tensor, ...]:
    """is_grads_batched and vectorize=True use an older vmap, which tells neither level nor size."""
    level, peeled = 0, args[:4]
    while any(map(is_legacy_batchedtensor, peeled)):
        level += 1
        # A tensor without that level comes back expanded to the size given.
        peeled = tuple(torch._remove_batch_dim(x, level, 0, 0) for x in peeled)
    size = max(map(len, peeled))
    stacks = [torch._remove_batch_dim(x, level, size, 0) for x in args[:4]]
    return tuple(torch._add_batch_dim(x, 0, level) for x in _gradients(stacks, size, *args[4:]))


for _operator in PRODUCTS:
    torch.library.register_vmap(_operator, partial(_product, _operator), lib=REGISTRATIONS)
torch.library.register_vmap(MATMUL_BACKWARD, _backward, lib=REGISTRATIONS)
REGISTRATIONS.impl(MATMUL_BACKWARD, _legacy_backward, "Batched")
