"""Shapes and dtypes of the results, for tracing and the meta device.

The checks of shapes, dtypes and devices follow csrc/ops/operands.cpp, so that tracing fails early.
"""

import torch
from torch import Tensor

from torch_tropical._library import MATMUL, MATMUL_BACKWARD, MATMUL_WITH_INDICES
from torch_tropical._semirings import find_semiring


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _check_types(a: Tensor, b: Tensor) -> None:
    torch._check(
        a.device == b.device,
        lambda: (
            f"a and b must be on the same device, but a is on {a.device} and b is on {b.device}"
        ),
    )
    torch._check(
        a.dtype == b.dtype,
        lambda: (
            f"a and b must have the same dtype, but a is {_name(a.dtype)} and b is {_name(b.dtype)}"
        ),
    )
    torch._check(
        a.dtype in (torch.float32, torch.float64),
        lambda: (
            f"a and b have dtype {_name(a.dtype)}, but the accepted dtypes are float32, float64"
        ),
    )


def _output_shape(a: Tensor, b: Tensor) -> tuple[int, ...]:
    def operands() -> str:
        return f"a of shape {list(a.shape)} and b of shape {list(b.shape)}"

    torch._check(a.dim() > 0 and b.dim() > 0, lambda: f"{operands()} need at least one dimension")
    b_k, *columns = b.shape[-2:]
    torch._check(
        a.shape[-1] == b_k,
        lambda: (
            f"{operands()} cannot be multiplied: their inner sizes must be equal, but are "
            f"{a.shape[-1]} and {b_k}"
        ),
    )
    try:
        batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except RuntimeError as error:
        raise RuntimeError(f"{operands()} do not broadcast: {error}") from None
    return (*batch, *a.shape[-2:-1], *columns)


@torch.library.register_fake(MATMUL)
def _matmul(a: Tensor, b: Tensor, semiring: str = "max_plus") -> Tensor:
    _check_types(a, b)
    find_semiring(semiring)
    return a.new_empty(_output_shape(a, b))


@torch.library.register_fake(MATMUL_WITH_INDICES)
def _matmul_with_indices(
    a: Tensor, b: Tensor, semiring: str = "max_plus", *, index_dtype: torch.dtype = torch.int64
) -> tuple[Tensor, Tensor]:
    values = _matmul(a, b, semiring)
    if index_dtype != torch.int64:
        torch._check(
            index_dtype in (torch.int16, torch.int32),
            lambda: (
                f"index_dtype is {_name(index_dtype)}, but the accepted index dtypes are "
                "int16, int32, int64"
            ),
        )
        largest = torch.iinfo(index_dtype).max
        torch._check(
            a.shape[-1] - 1 <= largest,
            lambda: (
                f"index_dtype {_name(index_dtype)} holds indices up to {largest}, but the "
                f"inner size is {a.shape[-1]}. Choose a wider one"
            ),
        )
    return values, values.new_empty(values.shape, dtype=index_dtype)


@torch.library.register_fake(MATMUL_BACKWARD)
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
