"""The public functions of the matrix product."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, strided
from torch.overrides import is_tensor_like

from torch_tropical._arguments import check_flag, check_tensor, wrong_type
from torch_tropical._matmul.autograd import link_product, narrowest_index_dtype
from torch_tropical._matmul.checks import check_index_dtype
from torch_tropical._matmul.out import copied_into, multiply_into
from torch_tropical._matmul.sparse import multiply_csr, multiply_sparse
from torch_tropical._semiring.semiring import Semiring, adds_by_function, as_text
from torch_tropical._semiring.temperature import (
    Temperature,
    at_temperature,
    check_takes_temperature,
)
from torch_tropical._torch.internals import register_namedtuple, unwrap_if_dead
from torch_tropical._torch.library import ADDMM, ADDMM_WITH_INDICES, MATMUL, MATMUL_WITH_INDICES
from torch_tropical._torch.modes import below_autograd, can_link_directly, is_eager, records_graph


class ValuesAndIndices(NamedTuple):
    """A product, and the k of each output's winning term."""

    values: Tensor
    indices: Tensor


# Exported programs store this name, so it must never change.
register_namedtuple(ValuesAndIndices, serialized_type_name="torch_tropical.ValuesAndIndices")


def _check_operands(inputs: tuple[Any, ...]) -> None:
    """None is left to the operators' own message. A tracer's proxies are tensor-like, and pass."""
    for x in inputs:
        if type(x) is not Tensor and x is not None and not is_tensor_like(x):
            names = "cab"[-len(inputs) :]
            name = next(name for name, y in zip(names, inputs, strict=True) if y is x)
            raise wrong_type(name, x, "a tensor")


def _has_sparse(a: Any, b: Any) -> bool:
    are_tensors = isinstance(a, Tensor) and isinstance(b, Tensor)
    return are_tensors and not (a.layout is strided and b.layout is strided)


def _sparse_values(
    c: Tensor | None, a: Tensor, b: Tensor, semiring: str, temperature: Any, out: Tensor | None
) -> Tensor:
    (values,) = multiply_sparse(c, a, b, semiring, temperature=temperature)
    return values if out is None else copied_into(out, values)


def _values(operator: Any, with_indices: Any, inputs: tuple[Tensor, ...], semiring: str) -> Any:
    """Where it is safe, does the Autograd kernel's work here, and saves the trip through C++."""
    _check_operands(inputs)
    if is_eager(inputs):
        if not records_graph(*inputs):
            return below_autograd(operator, *inputs, semiring)
        if semiring != "log" and not adds_by_function(semiring) and can_link_directly(inputs):
            dtype = narrowest_index_dtype(inputs[-2])
            values, indices = below_autograd(with_indices, *inputs, semiring, index_dtype=dtype)
            return link_product(values, indices, semiring, tuple(map(unwrap_if_dead, inputs)))
    return operator(*inputs, semiring)


def _tempered(
    product: Any, inputs: Sequence[Tensor], semiring: str, temperature: Any, out: Tensor | None
) -> Tensor:
    check_takes_temperature(semiring)
    for name, x in zip("cab"[-len(inputs) :], inputs, strict=True):
        check_tensor(name, x)
    values: Tensor = at_temperature(product, inputs, temperature)
    return values if out is None else copied_into(out, values)


def matmul(
    a: Tensor,
    b: Tensor,
    semiring: str | Semiring = "max_plus",
    *,
    temperature: Temperature = None,
    out: Tensor | None = None,
) -> Tensor:
    """The tropical product: in ``max_plus``, ``c[..., i, j] = max_k a[..., i, k] + b[..., k, j]``.

    Shapes and broadcasting follow :func:`torch.matmul`. Each output's gradient goes whole to its
    winning term. In ``log`` the maximum is soft, and the gradient is shared by softmax weights.

    Args:
        a: A float, signed integer or bool tensor of shape ``(..., M, K)`` or ``(K,)``, with any
            strides.
        b: A tensor of shape ``(..., K, N)`` or ``(K,)``, of the same dtype and device. One of
            the two may be sparse, and then has a term only for each entry that it stores.
        semiring: ``"max_plus"``, ``"min_plus"``, ``"max_times"``, ``"max_min"`` or ``"min_max"``;
            for floats also ``"log"``, and for bool ``"or_and"``. Or one from
            :func:`define_semiring`.
        temperature: In ``log``, a t from 0 up gives ``t * log(sum(exp(term / t)))``, and at 0 the
            results of ``max_plus``. It may be a tensor of one entry, and have a gradient.
        out: Where to write the result, without gradients. It must not overlap ``a`` or ``b``.
    """
    semiring = as_text(semiring)
    if _has_sparse(a, b):
        return _sparse_values(None, a, b, semiring, temperature, out)
    if temperature is not None:
        return _tempered(matmul, (a, b), semiring, temperature, out)
    if out is not None:
        return multiply_into(out, None, a, b, semiring)
    values: Tensor = _values(MATMUL, MATMUL_WITH_INDICES, (a, b), semiring)
    return values


def addmm(
    c: Tensor,
    a: Tensor,
    b: Tensor,
    semiring: str | Semiring = "max_plus",
    *,
    temperature: Temperature = None,
    out: Tensor | None = None,
) -> Tensor:
    """``c ⊕ (a ⊗ b)`` in one pass: in ``max_plus``, ``torch.maximum(c, matmul(a, b))``.

    ``c`` broadcasts to the product's shape, and takes the gradient where it ties with the product.
    ``out`` may be ``c``. The other arguments are those of :func:`matmul`.
    """
    semiring = as_text(semiring)
    if _has_sparse(a, b):
        check_tensor("c", c)
        return _sparse_values(c, a, b, semiring, temperature, out)
    if temperature is not None:
        return _tempered(addmm, (c, a, b), semiring, temperature, out)
    if out is not None:
        check_tensor("c", c)
        return multiply_into(out, c, a, b, semiring)
    values: Tensor = _values(ADDMM, ADDMM_WITH_INDICES, (c, a, b), semiring)
    return values


def matmul_with_indices(
    a: Tensor,
    b: Tensor,
    semiring: str | Semiring = "max_plus",
    *,
    index_dtype: torch.dtype = torch.int64,
) -> ValuesAndIndices:
    """Like :func:`matmul`, and also returns the lowest k whose term equals each output.

    The index is -1 where nothing won: K is 0, or the output is the semiring's infinite zero or
    False. ``index_dtype`` is int64, int32 or int16, and must hold K - 1. ``log`` has none,
    nor has a semiring that adds by a function.
    """
    semiring = as_text(semiring)
    _check_operands((a, b))
    if not isinstance(index_dtype, torch.dtype) and not is_tensor_like(index_dtype):
        raise wrong_type("index_dtype", index_dtype, "a torch.dtype")
    if _has_sparse(a, b):
        values, indices = multiply_sparse(None, a, b, semiring, with_indices=True)
        check_index_dtype(index_dtype, a.shape[-1])
        return ValuesAndIndices(values, indices.to(index_dtype))
    if is_eager((a, b)) and (not (records := records_graph(a, b)) or can_link_directly((a, b))):
        values, indices = below_autograd(
            MATMUL_WITH_INDICES, a, b, semiring, index_dtype=index_dtype
        )
        if records:
            values = link_product(values, indices, semiring, (unwrap_if_dead(a), unwrap_if_dead(b)))
        return ValuesAndIndices(values, indices)
    result = MATMUL_WITH_INDICES(a, b, semiring, index_dtype=index_dtype)
    return ValuesAndIndices(result[0], result[1])  # torch.fx cannot unpack with *.


def csr_matmul(
    row_offsets: Tensor,
    columns: Tensor,
    values: Tensor,
    dense: Tensor,
    semiring: str | Semiring = "max_plus",
    return_indices: bool = False,
    *,
    temperature: Temperature = None,
) -> Any:
    """:func:`matmul` of a matrix in compressed rows, given as plain tensors, and a dense one.

    Unlike a sparse tensor, these work under every transform and compiler.

    Args:
        row_offsets: Row i has the entries from ``row_offsets[i]`` up to ``row_offsets[i + 1]``.
        columns: Each entry's column, in any order. Duplicates are separate terms. Like
            ``row_offsets``, it is a vector of int32 or int64.
        values: Each entry's weight, of shape ``(..., entries)``.
        dense: Of shape ``(..., K, N)`` or ``(K,)``. Its batch and that of the values broadcast.
        semiring: Any that :func:`matmul` takes.
        return_indices: Whether to return :class:`ValuesAndIndices`, with each winner's column.
        temperature: As in :func:`matmul`.
    """
    check_flag("return_indices", return_indices)
    options = as_text(semiring), return_indices, temperature
    results = multiply_csr(row_offsets, columns, values, dense, *options)
    return ValuesAndIndices(*results) if return_indices else results[0]
