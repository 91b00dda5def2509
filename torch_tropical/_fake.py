"""Shapes and dtypes of the results, for tracing and the meta device."""

import torch
from torch import Tensor

from torch_tropical import _library
from torch_tropical._checks import check_alike, check_has_indices, check_index_dtype, check_product


def _with_indices(
    values: Tensor, k: int, semiring: str, index_dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    check_has_indices(semiring)
    check_index_dtype(index_dtype, k)
    return values, values.new_empty(values.shape, dtype=index_dtype)


@torch.library.register_fake(_library.MATMUL)
def _matmul(a: Tensor, b: Tensor, semiring: str = "max_plus") -> Tensor:
    return a.new_empty(check_product(None, a, b, semiring))


@torch.library.register_fake(_library.MATMUL_WITH_INDICES)
def _matmul_with_indices(
    a: Tensor, b: Tensor, semiring: str = "max_plus", *, index_dtype: torch.dtype = torch.int64
) -> tuple[Tensor, Tensor]:
    return _with_indices(_matmul(a, b, semiring), a.shape[-1], semiring, index_dtype)


@torch.library.register_fake(_library.ADDMM)
def _addmm(c: Tensor, a: Tensor, b: Tensor, semiring: str = "max_plus") -> Tensor:
    return a.new_empty(check_product(c, a, b, semiring))


@torch.library.register_fake(_library.ADDMM_WITH_INDICES)
def _addmm_with_indices(
    c: Tensor, a: Tensor, b: Tensor, semiring: str, *, index_dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    return _with_indices(_addmm(c, a, b, semiring), a.shape[-1], semiring, index_dtype)


@torch.library.register_fake(_library.MULTIPLY_INTO)
def _multiply_into(
    out: Tensor, c: Tensor | None, a: Tensor, b: Tensor, semiring: str, refuse_overlap: bool
) -> None:
    shape = check_product(c, a, b, semiring)
    check_alike(a, out, "out")
    torch._check(
        out.shape == shape,
        lambda: f"out must have the product's shape {list(shape)}, but has {list(out.shape)}",
    )


@torch.library.register_fake(_library.MATMUL_BACKWARD)
def _matmul_backward(
    grad: Tensor,
    indices: Tensor,
    a: Tensor,
    b: Tensor,
    semiring: str,
    want_a: bool,
    want_b: bool,
    deterministic: bool,
) -> tuple[Tensor, Tensor]:
    return a.new_empty(a.shape if want_a else 0), b.new_empty(b.shape if want_b else 0)


@torch.library.register_fake(_library.LOG_PRODUCT)
def _log_product(c: Tensor | None, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    shape = check_product(c, a, b, "log")
    wide = torch.promote_types(a.dtype, torch.float32)
    return a.new_empty(shape), a.new_empty((*shape, _library.NORMALIZER_SIZE), dtype=wide)


@torch.library.register_fake(_library.LOG_WEIGHTS)
def _log_weights(
    normalizers: Tensor,
    a: Tensor,
    b: Tensor,
    x: Tensor | None,
    y: Tensor | None,
    z: Tensor | None,
    onto: int,
) -> Tensor:
    return normalizers.new_empty((a.shape, b.shape, normalizers.shape[:-1])[onto])
