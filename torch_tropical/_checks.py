"""The checks of csrc/ops/checks.cpp, so that tracing fails as early and as clearly as a call."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_tropical._dtypes import check_dtype, dtype_name
from torch_tropical._semirings import adds_by_function, find_semiring


def check_alike(a: Tensor, other: Tensor, name: str) -> None:
    if a.device != other.device:
        raise RuntimeError(
            f"a and {name} must be on the same device, but a is on {a.device} and {name} is on "
            f"{other.device}"
        )
    if a.dtype != other.dtype:
        raise RuntimeError(
            f"a and {name} must have the same dtype, but a is {dtype_name(a.dtype)} and {name} is "
            f"{dtype_name(other.dtype)}"
        )


def _check_dtype(a: Tensor, semiring: str) -> None:
    algebra = find_semiring(semiring)
    hint = ". The semiring for bool is or_and" if a.dtype == torch.bool else ""
    check_dtype("a and b have", a.dtype, algebra.name, algebra.dtypes, hint)


def check_shapes(a: Sequence[int], b: Sequence[int]) -> tuple[int, ...]:
    def operands() -> str:
        return f"a of shape {list(a)} and b of shape {list(b)}"

    torch._check(len(a) > 0 and len(b) > 0, lambda: f"{operands()} need at least one dimension")
    b_k, *columns = b[-2:]
    torch._check(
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

    torch._check(len(c) <= len(shape), message)
    for size, wanted in zip(c[::-1], shape[::-1], strict=False):
        torch._check((size == wanted) | (size == 1), message)


def check_product(c: Tensor | None, a: Tensor, b: Tensor, semiring: str) -> tuple[int, ...]:
    """Returns the shape of the result."""
    check_alike(a, b, "b")
    shape = check_shapes(a.shape, b.shape)
    _check_dtype(a, semiring)
    if c is not None:
        check_alike(a, c, "c")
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
    torch._check(
        k - 1 <= largest,
        lambda: (
            f"index_dtype {dtype_name(index_dtype)} holds indices up to {largest}, but the "
            f"inner size is {k}. Choose a wider one"
        ),
    )
