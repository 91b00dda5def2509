"""Every way to compute the product that the benchmark compares. The peers do max_plus."""

import functools
import os
from collections.abc import Callable
from importlib.util import find_spec

import torch
from torch import Tensor

import torch_tropical as tt
from benchmarks.case import Case

OURS = "torch_tropical"
PORTABLE = f"{OURS}, portable loop"
TRITON, TROPICAL_GEMM, COMPILED, EAGER = "Triton", "tropical-gemm", "torch.compile", "eager PyTorch"
EAGER_TERMS_AT_ONCE = {"cuda": 2**28, "cpu": 2**22}

# The values, and then the indices if they were asked for.
Result = tuple[Tensor, ...]


def _expression(a: Tensor, b: Tensor, with_indices: bool) -> Result:
    terms = a.unsqueeze(-1) + b.unsqueeze(-3)
    return tuple(terms.max(-2)) if with_indices else (terms.amax(-2),)


def _eager(a: Tensor, b: Tensor, with_indices: bool) -> Result:
    """In chunks of rows, since all terms at once would not fit in memory."""
    rows = max(1, EAGER_TERMS_AT_ONCE[a.device.type] // b.numel())
    shape = (*a.shape[:-1], b.shape[-1])
    # Keeping each chunk's results instead would fragment the heap, and stall later calls.
    dtypes = [a.dtype, torch.int64] if with_indices else [a.dtype]
    result = tuple(a.new_empty(shape, dtype=dtype) for dtype in dtypes)
    for chunk, *targets in zip(*(x.split(rows, dim=-2) for x in (a, *result)), strict=True):
        for target, part in zip(targets, _expression(chunk, b, with_indices), strict=True):
            target.copy_(part)
    return result


def _ours(a: Tensor, b: Tensor, with_indices: bool, semiring: str = "max_plus") -> Result:
    return tt.matmul_with_indices(a, b, semiring) if with_indices else (tt.matmul(a, b, semiring),)


def _ours_with_portable_loop(a: Tensor, b: Tensor, with_indices: bool) -> Result:
    torch.ops.torch_tropical._force_cuda("loop", "portable")
    result = _ours(a, b, with_indices)
    torch.ops.torch_tropical._force_cuda("loop", os.environ.get("TORCH_TROPICAL_CUDA_LOOP", ""))
    return result


def _tropical_gemm(a: Tensor, b: Tensor, with_indices: bool) -> Result:
    import tropical_gemm

    if with_indices:
        outputs = tropical_gemm.maxplus_matmul_with_argmax(a[0].numpy(), b[0].numpy())
    else:
        outputs = (tropical_gemm.maxplus_matmul(a[0].numpy(), b[0].numpy()),)
    return tuple(torch.from_numpy(x).view(1, a.shape[1], b.shape[2]) for x in outputs)


def _peer(name: str) -> Callable[[Tensor, Tensor, bool], Result]:
    if name == TRITON:
        from benchmarks.triton_kernel import triton_product

        return triton_product
    if name == COMPILED:
        torch.compiler.reset()
        return torch.compile(_expression, dynamic=False)
    return {PORTABLE: _ours_with_portable_loop, TROPICAL_GEMM: _tropical_gemm, EAGER: _eager}[name]


def contenders(
    case: Case, a: Tensor, b: Tensor, with_indices: bool
) -> dict[str, Callable[[], Result]]:
    peers = [name for name in case.peers if name != TROPICAL_GEMM or find_spec("tropical_gemm")]
    return {
        OURS: lambda: _ours(a, b, with_indices, case.semiring),
        **{name: functools.partial(_peer(name), a, b, with_indices) for name in peers},
    }
