"""The operators of csrc/torch/conv.h under tracing, vmap and autograd."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_tropical._conv.weights import sum_weights
from torch_tropical._matmul.checks import check_has_indices
from torch_tropical._matmul.structured import Derivatives, Operators, empty_gradients
from torch_tropical._matmul.vmap import expanded, stacked
from torch_tropical._matmul.winning_terms import Winners, coordinates
from torch_tropical._semiring.shared_gradient import (
    ONTO_A,
    ONTO_B,
    ONTO_OUTPUTS,
    empty_normalizers,
    empty_weighed,
)
from torch_tropical._torch import library

library.REGISTRATIONS.define(
    "_conv_weights(Tensor normalizers, Tensor a, Tensor b, Tensor? x, Tensor? y, Tensor? z, "
    "int onto, str semiring, int[] stride, int[] padding, int[] dilation, bool channels_last) "
    "-> Tensor"
)
library.REGISTRATIONS.impl("_conv_weights", sum_weights, "CompositeExplicitAutograd")
CONV = Operators.named("_conv")
Numbers = Sequence[int]


def _empty(like: Tensor, dims: int, channels_last: bool) -> Tensor:
    """The normalizers have one more dimension, which stays innermost."""
    if not channels_last:
        return like
    order = 0, *range(2, 2 + dims), 1, *range(2 + dims, like.dim())
    return torch.empty_permuted(like.shape, order, dtype=like.dtype, device=like.device)


@torch.library.register_fake(CONV.values)
def _fake_values(_c: Tensor | None, x: Tensor, weight: Tensor, *arguments: Any) -> Tensor:
    stride, padding, dilation, channels_last, _ = arguments
    dims = len(stride)
    sizes = [
        (x.shape[2 + i] + padding[i] + padding[dims + i] - dilation[i] * (taps - 1) - 1)
        // stride[i]
        + 1
        for i, taps in enumerate(weight.shape[2:])
    ]
    return _empty(x.new_empty(x.shape[0], weight.shape[0], *sizes), dims, channels_last)


@torch.library.register_fake(CONV.with_indices)
def _fake_with_indices(*arguments: Any) -> tuple[Tensor, Tensor]:
    values, weight = _fake_values(*arguments), arguments[2]
    check_has_indices(arguments[-1])
    is_short = math.prod(weight.shape[1:]) <= 2**15
    indices = values.new_empty(values.shape, dtype=torch.int16 if is_short else torch.int32)
    return values, _empty(indices, weight.dim() - 2, arguments[-2])


@torch.library.register_fake(CONV.with_normalizers)
def _fake_with_normalizers(*arguments: Any) -> tuple[Tensor, Tensor]:
    values, (channels_last, semiring) = _fake_values(*arguments), arguments[-2:]
    return values, _empty(empty_normalizers(values, semiring), values.dim() - 2, channels_last)


@torch.library.register_fake(CONV.backward)
def _fake_backward(*arguments: Any) -> tuple[Tensor, Tensor]:
    of_x, of_weight = empty_gradients(*arguments)
    return _empty(of_x, of_x.dim() - 2, arguments[0] is not None and arguments[-1]), of_weight


torch.library.register_fake(CONV.weights, empty_weighed, lib=library.REGISTRATIONS)


def _mapped(
    operator: Any, channel_dims: Numbers, info: Any, dims: Sequence[int | None], *arguments: Any
) -> Any:
    """vmap's rule: one call with more images, or where the filters differ with more groups.

    Each tensor has its channels in that dimension, which is 0 for those that have no images.
    """
    tensors, rest = arguments[: len(channel_dims)], arguments[len(channel_dims) :]
    onto = rest[0] if operator is CONV.weights else ONTO_OUTPUTS
    pairs = zip(dims, channel_dims, strict=False)
    as_groups = onto == ONTO_B or any(dim is not None and not own for dim, own in pairs)

    def joined(x: Tensor | None, dim: int | None, channels: int) -> Tensor | None:
        if x is None or not (as_groups or channels):
            return x
        place = channels if as_groups else 0
        samples = expanded(stacked(x, dim), info.batch_size)
        return samples.movedim(0, place).flatten(place, place + 1)

    results = operator(*map(joined, tensors, dims, channel_dims), *rest)
    x, weight = (stacked(tensors[i], dims[i]).shape[1:] for i in (1, 2))
    if as_groups:
        dim, size = int(onto != ONTO_B), x[1] if onto == ONTO_A else weight[0]
    else:
        dim, size = 0, x[0]
    if isinstance(results, Tensor):
        return results.unflatten(dim, (info.batch_size, size)), dim
    return tuple(y.unflatten(dim, (info.batch_size, size)) for y in results), (dim, dim)


for _operator in CONV.values, CONV.with_indices, CONV.with_normalizers:
    torch.library.register_vmap(_operator, partial(_mapped, _operator, (0, 1, 0)))
torch.library.register_vmap(CONV.weights, partial(_mapped, CONV.weights, (1, 1, 0, 1, 0, 1)))


def _find_winners(
    indices: Tensor,
    x: Tensor,
    weight: Tensor,
    stride: Numbers,
    padding: Numbers,
    dilation: Numbers,
    _channels_last: bool,
) -> Winners:
    images, filters, *outputs = coordinates(indices.shape, 0, indices.device)
    within, *taps = coordinates(weight.shape[1:], 0, indices.device)
    groups = x.shape[1] // weight.shape[1]
    # The flat place in x of each output's first term, and that of each term from there.
    windows = images * x.shape[1] + filters // (weight.shape[0] // groups) * weight.shape[1]
    for i, size in enumerate(x.shape[2:]):
        windows = windows * size + (outputs[i] * stride[i] - padding[i])
        within = within * size + taps[i] * dilation[i]
    won, k = indices >= 0, indices.clamp(min=0).long()
    in_x = torch.where(won, windows + within.flatten().gather(0, k.flatten()).view(k.shape), 0)
    return Winners(won, ([in_x], [filters * within.numel() + k]))


Derivatives(CONV, _find_winners)
