"""vmap's rules: the mapped dimension becomes the first batch dimension of a single call."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_tropical._matmul.checks import check_addend, check_shapes
from torch_tropical._semiring.shared_gradient import ONTO_A, ONTO_B, ONTO_OUTPUTS
from torch_tropical._torch import library
from torch_tropical._torch.internals import add_batch_dim, is_legacy_batched, remove_batch_dim


def stacked(x: Tensor, dim: int | None) -> Tensor:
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

    def like_output(self, stack: Tensor, after: int = 0) -> Tensor:
        """`after` counts the dimensions that follow those of the output."""
        stack = _padded(stack, 1 + len(self.sample_shape) + after)
        stack = stack if self._has_columns else stack.unsqueeze(-1 - after)
        return stack if self._has_rows else stack.unsqueeze(-2 - after)

    def from_output(self, output: Tensor, after: int = 0) -> Tensor:
        output = output if self._has_rows else output.squeeze(-2 - after)
        return output if self._has_columns else output.squeeze(-1 - after)


def expanded(stack: Tensor, size: int) -> Tensor:
    return stack.expand(size, *stack.shape[1:])


def _lined_up(
    size: int, dims: Sequence[int | None], tensors: Sequence[Tensor]
) -> tuple[_Matrices, list[Tensor]]:
    """Takes (a, b) or (c, a, b), and returns them as the arguments of one call."""
    *addend, a, b = map(stacked, tensors, dims)
    matrices = _Matrices(a, b)
    a = matrices.a
    if addend:
        check_addend(addend[0].shape[1:], matrices.sample_shape)
        addend = [matrices.like_output(addend[0])]
        if dims[1] is None and dims[2] is None:  # c alone cannot make the product larger.
            a = expanded(a, size)
    return matrices, [*addend, a, matrices.b]


def _product(
    operator: Any, info: Any, dims: Sequence[int | None], *args: Any, **options: Any
) -> tuple[Any, Any]:
    matrices, tensors = _lined_up(info.batch_size, dims, [x for x in args if isinstance(x, Tensor)])
    result = operator(*tensors, *args[len(tensors) :], **options)
    if isinstance(result, Tensor):
        return matrices.from_output(result), 0
    return tuple(map(matrices.from_output, result)), (0, 0)


def _sum_terms(info: Any, dims: Sequence[int | None], *args: Any) -> tuple[Any, Any]:
    first = 1 if args[0] is None else 0  # c is optional.
    matrices, tensors = _lined_up(info.batch_size, dims[first:3], args[first:3])
    values, normalizers = library.SUM_TERMS(*args[:first], *tensors, args[3])
    return (matrices.from_output(values), matrices.from_output(normalizers, 1)), (0, 0)


def _weigh_terms(info: Any, dims: Sequence[int | None], *args: Any) -> tuple[Any, Any]:
    normalizers, a, b = map(stacked, args[:3], dims)
    x, y, z = (w if w is None else stacked(w, dims[3 + i]) for i, w in enumerate(args[3:6]))
    onto, semiring = args[6:]
    # An operand that stays broadcast is not copied, and neither is its weight.
    size = info.batch_size
    maps_b = onto == ONTO_B or dims[2] is not None or dims[4] is not None
    if onto == ONTO_A or dims[1] is not None or dims[3] is not None or not maps_b:
        a = expanded(a, size)
    if maps_b:
        b = expanded(b, size)
    matrices = _Matrices(a, b)
    result = library.WEIGH_TERMS(
        matrices.like_output(expanded(normalizers, size), 1),
        matrices.a,
        matrices.b,
        x if x is None else x.expand(a.shape).view(matrices.a.shape),
        y if y is None else y.expand(b.shape).view(matrices.b.shape),
        z if z is None else matrices.like_output(expanded(z, size)),
        onto,
        semiring,
    )
    if onto == ONTO_OUTPUTS:
        return matrices.from_output(result), 0
    return result.view((a, b)[onto].shape), 0


def _gradients(
    stacks: Sequence[Tensor], size: int, semiring: str, *flags: bool
) -> tuple[Tensor, Tensor]:
    # Each sample has gradients of its own, so no operand may count as broadcast.
    grad, indices, a, b = (expanded(x, size) for x in stacks)
    matrices = _Matrices(a, b)
    outputs = matrices.like_output(grad), matrices.like_output(indices)
    grad_a, grad_b = library.MATMUL_BACKWARD(*outputs, matrices.a, matrices.b, semiring, *flags)
    want_a, want_b, _ = flags
    empty = size, 0
    return grad_a.view(a.shape if want_a else empty), grad_b.view(b.shape if want_b else empty)


def _backward(info: Any, dims: Sequence[int | None], *args: Any) -> tuple[Any, Any]:
    stacks = list(map(stacked, args[:4], dims))
    return _gradients(stacks, info.batch_size, *args[4:]), (0, 0)


def _legacy_backward(*args: Any) -> tuple[Tensor, ...]:
    """is_grads_batched and vectorize=True use an older vmap, which tells neither level nor size."""
    level, peeled = 0, args[:4]
    while any(map(is_legacy_batched, peeled)):
        level += 1
        # A tensor without that level comes back expanded to the size given.
        peeled = tuple(remove_batch_dim(x, level, 0, 0) for x in peeled)
    size = max(map(len, peeled))
    stacks = [remove_batch_dim(x, level, size, 0) for x in args[:4]]
    return tuple(add_batch_dim(x, 0, level) for x in _gradients(stacks, size, *args[4:]))


for _operator in library.PRODUCTS:
    torch.library.register_vmap(_operator, partial(_product, _operator), lib=library.REGISTRATIONS)
torch.library.register_vmap(library.MATMUL_BACKWARD, _backward, lib=library.REGISTRATIONS)
torch.library.register_vmap(library.SUM_TERMS, _sum_terms, lib=library.REGISTRATIONS)
torch.library.register_vmap(library.WEIGH_TERMS, _weigh_terms, lib=library.REGISTRATIONS)
library.REGISTRATIONS.impl(library.MATMUL_BACKWARD, _legacy_backward, "Batched")
