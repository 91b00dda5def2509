"""The operators' fake kernels, which give the shapes of the results for tracing.

They repeat the checks of csrc/torch/checks.cpp, so that a trace fails as clearly as a call.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_tropical._arguments import check_alike, check_dtype
from torch_tropical._dtypes import dtype_name
from torch_tropical._semiring.semiring import adds_by_function, find_semiring
from torch_tropical._semiring.shared_gradient import empty_normalizers, empty_weighed
from torch_tropical._torch import library
from torch_tropical._torch.modes import check


def split_semiring(arguments: Sequence[Any]) -> tuple[Any, str]:
    """A product's (a, b) or (c, a, b), and its semiring. The dispatcher omits the default one."""
    if isinstance(arguments[-1], str):
        return arguments[:-1], arguments[-1]
    return arguments, "max_plus"


def check_shapes(a: Sequence[int], b: Sequence[int]) -> tuple[int, ...]:
    def operands() -> str:
        return f"a of shape {list(a)} and b of shape {list(b)}"

    check(len(a) > 0 and len(b) > 0, lambda: f"{operands()} need at least one dimension")
    b_k, *columns = b[-2:]
    check(
        a[-1] == b_k,
        lambda: (
            f"{operands()} cannot be multiplied: their inner sizes must be equal, but are "
            f"{a[-1]} and {b_k}"
        ),
    )
    try:
        batch = torch.broadcast_shapes(a[:-2], b[:-2])
    except RuntimeError as error:
        raise RuntimeError(f"{operands()} do not broadcast: {error}") from None
    return (*batch, *a[-2:-1], *columns)


def check_addend(c: Sequence[int], shape: tuple[int, ...]) -> None:
    def message() -> str:
        return f"c must broadcast to the product's shape {list(shape)}, but has {list(c)}"

    check(len(c) <= len(shape), message)
    for size, wanted in zip(c[::-1], shape[::-1], strict=False):
        check((size == wanted) | (size == 1), message)


def check_product(c: Tensor | None, a: Tensor, b: Tensor, semiring: str) -> tuple[int, ...]:
    """Returns the shape of the result."""
    check_alike("a", a, "b", b)
    shape = check_shapes(a.shape, b.shape)
    found = find_semiring(semiring)
    hint = ". The semiring for bool is or_and" if a.dtype == torch.bool else ""
    check_dtype("a and b have", a.dtype, found.name, found.dtypes, hint)
    if c is not None:
        check_alike("a", a, "c", c)
        check_addend(c.shape, shape)
    return shape


def check_has_indices(semiring: str) -> None:
    if adds_by_function(semiring):
        raise ValueError(
            "the semiring adds by a function, so it has no winning term and no indices. "
            "Those need add='max' or add='min'"
        )
    if not find_semiring(semiring).has_winner:
        raise ValueError(
            f"semiring is '{semiring}', which has no winning term and so no indices. "
            "Use max_plus for those"
        )


def check_index_dtype(index_dtype: torch.dtype, k: int) -> None:
    if index_dtype == torch.int64:
        return
    if index_dtype not in (torch.int16, torch.int32):
        raise RuntimeError(
            f"index_dtype is {dtype_name(index_dtype)}, but the accepted index dtypes are "
            "int16, int32, int64"
        )
    largest = torch.iinfo(index_dtype).max
    check(
        k - 1 <= largest,
        lambda: (
            f"index_dtype {dtype_name(index_dtype)} holds indices up to {largest}, but the "
            f"inner size is {k}. Choose a wider one"
        ),
    )


@torch.library.register_fake(library.MATMUL)
@torch.library.register_fake(library.ADDMM)
def _product(*arguments: Any) -> Tensor:
    (*addend, a, b), semiring = split_semiring(arguments)
    values: Tensor = a.new_empty(check_product(addend[0] if addend else None, a, b, semiring))
    return values


@torch.library.register_fake(library.MATMUL_WITH_INDICES)
@torch.library.register_fake(library.ADDMM_WITH_INDICES)
def _with_indices(*arguments: Any, index_dtype: torch.dtype = torch.int64) -> tuple[Tensor, Tensor]:
    (*_, a, _), semiring = split_semiring(arguments)
    values = _product(*arguments)
    check_has_indices(semiring)
    check_index_dtype(index_dtype, a.shape[-1])
    return values, values.new_empty(values.shape, dtype=index_dtype)


@torch.library.register_fake(library.MULTIPLY_INTO)
def _multiply_into(
    out: Tensor, c: Tensor | None, a: Tensor, b: Tensor, semiring: str, refuse_overlap: bool
) -> None:
    shape = check_product(c, a, b, semiring)
    check_alike("a", a, "out", out)
    check(
        out.shape == shape,
        lambda: f"out must have the product's shape {list(shape)}, but has {list(out.shape)}",
    )


@torch.library.register_fake(library.MATMUL_BACKWARD)
def _matmul_backward(*arguments: Any) -> tuple[Tensor, Tensor]:
    _, _, a, b, _, want_a, want_b, _ = arguments
    return a.new_empty(a.shape if want_a else 0), b.new_empty(b.shape if want_b else 0)


@torch.library.register_fake(library.SUM_TERMS)
def _sum_terms(c: Tensor | None, a: Tensor, b: Tensor, semiring: str) -> tuple[Tensor, Tensor]:
    values = a.new_empty(check_product(c, a, b, semiring))
    return values, empty_normalizers(values, semiring)


torch.library.register_fake(library.WEIGH_TERMS, empty_weighed)
