"""The public functions."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import _register_namedtuple

from torch_tropical._dispatch import below_autograd, can_skip_autograd
from torch_tropical._library import MATMUL, MATMUL_WITH_INDICES


class ValuesAndIndices(NamedTuple):
    """A product, and the k of each output's winning term."""

    values: Tensor
    indices: Tensor


# Exported programs store this name, so it must never change.
_register_namedtuple(ValuesAndIndices, serialized_type_name="torch_tropical.ValuesAndIndices")


def _call(operator: Any, a: Tensor, b: Tensor, semiring: str, **options: Any) -> Any:
    if can_skip_autograd(a, b):
        return below_autograd(operator, a, b, semiring, **options)
    return operator(a, b, semiring, **options)


def matmul(a: Tensor, b: Tensor, semiring: str = "max_plus") -> Tensor:
    """The tropical product: in ``max_plus``, ``c[..., i, j] = max_k a[..., i, k] + b[..., k, j]``.

    Shapes and broadcasting follow :func:`torch.matmul`. Each output's gradient goes whole to its
    winning term.

    Args:
        a: A float32 or float64 tensor of shape ``(..., M, K)`` or ``(K,)``, with any strides.
        b: A tensor of shape ``(..., K, N)`` or ``(K,)``, of the same dtype and device.
        semiring: ``"max_plus"``, ``"min_plus"`` or ``"max_times"``.
    """
    values: Tensor = _call(MATMUL, a, b, semiring)
    return values


def matmul_with_indices(
    a: Tensor, b: Tensor, semiring: str = "max_plus", *, index_dtype: torch.dtype = torch.int64
) -> ValuesAndIndices:
    """Like :func:`matmul`, and also returns the lowest k whose term equals each output.

    The index is -1 where nothing won: K is 0, or the output is the semiring's infinite zero.
    ``index_dtype`` is int64, int32 or int16, and must hold K - 1.
    """
    result = _call(MATMUL_WITH_INDICES, a, b, semiring, index_dtype=index_dtype)
    return ValuesAndIndices(result[0], result[1])  # torch.fx cannot unpack with *.
