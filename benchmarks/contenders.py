"""Every way to compute the product that the benchmark compares. The peers do max_plus."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec

import torch
from torch import Tensor

import torch_tropical as tt
from benchmarks.cases import Case

OURS = "torch_tropical"
CUDA_SETTINGS = "LOOP", "TILE", "PACKING"
EAGER_TERMS_AT_ONCE = {"cuda": 2**28, "cpu": 2**22}

# The values, and then the indices if they were asked for.
Result = tuple[Tensor, ...]


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[], Result]


def expression(a: Tensor, b: Tensor, semiring: str, with_indices: bool) -> Result:
    a, b = a.unsqueeze(-1), b.unsqueeze(-3)
    terms = a * b if semiring == "max_times" else a + b
    if with_indices:
        return tuple(terms.min(-2) if semiring == "min_plus" else terms.max(-2))
    return (terms.amin(-2) if semiring == "min_plus" else terms.amax(-2),)


def eager(a: Tensor, b: Tensor, semiring: str, with_indices: bool) -> Result:
    """In chunks of rows, since all terms at once would not fit in memory."""
    rows = max(1, EAGER_TERMS_AT_ONCE[a.device.type] // b.numel())
    shape = (*a.shape[:-1], b.shape[-1])
    # Keeping each chunk's results instead would fragment the heap, and stall later calls.
    dtypes = [a.dtype, torch.int64] if with_indices else [a.dtype]
    result = tuple(a.new_empty(shape, dtype=dtype) for dtype in dtypes)
    for chunk, *targets in zip(*(x.split(rows, dim=-2) for x in (a, *result)), strict=True):
        for target, part in zip(targets, expression(chunk, b, semiring, with_indices), strict=True):
            target.copy_(part)
    return result


def _ours(a: Tensor, b: Tensor, semiring: str, with_indices: bool) -> Result:
    return tt.matmul_with_indices(a, b, semiring) if with_indices else (tt.matmul(a, b, semiring),)


def _ours_with_portable_loop(a: Tensor, b: Tensor, semiring: str, with_indices: bool) -> Result:
    force = torch.ops.torch_tropical._force_cuda_kernels
    loop, *others = (os.environ.get(f"TORCH_TROPICAL_CUDA_{name}", "") for name in CUDA_SETTINGS)
    force("portable", *others)
    result = _ours(a, b, semiring, with_indices)
    force(loop, *others)
    return result


def _tropical_gemm(a: Tensor, b: Tensor, with_indices: bool) -> Result:
    import tropical_gemm

    if with_indices:
        outputs = tropical_gemm.maxplus_matmul_with_argmax(a[0].numpy(), b[0].numpy())
    else:
        outputs = (tropical_gemm.maxplus_matmul(a[0].numpy(), b[0].numpy()),)
    return tuple(torch.from_numpy(x).view(1, a.shape[1], b.shape[2]) for x in outputs)


def contenders(case: Case, a: Tensor, b: Tensor, with_indices: bool) -> Iterator[Contender]:
    arguments = a, b, case.semiring, with_indices
    yield Contender(OURS, lambda: _ours(*arguments))
    if not case.with_peers:
        return
    if a.is_cuda:
        from benchmarks.triton_kernel import triton_product

        yield Contender(f"{OURS}, portable loop", lambda: _ours_with_portable_loop(*arguments))
        yield Contender("Triton", lambda: triton_product(a, b, with_indices))
    elif len(a) == 1 and find_spec("tropical_gemm"):  # Its wheels have no CUDA kernels.
        yield Contender("tropical-gemm", lambda: _tropical_gemm(a, b, with_indices))
    torch.compiler.reset()
    compiled = torch.compile(expression, dynamic=False)
    yield Contender("torch.compile", lambda: compiled(*arguments))
    yield Contender("eager PyTorch", lambda: eager(*arguments))


def backward_contenders(a: Tensor, b: Tensor) -> Iterator[Contender]:
    """Both gradients of max_plus. Whole numbers keep the sums exact in any order."""
    values, saved = tt.matmul_with_indices(a, b, index_dtype=torch.int16)
    grad, indices = torch.randint_like(values, -4, 5), saved.long()
    backward = torch.ops.torch_tropical._matmul_backward

    def by_scatter_add() -> Result:
        return (
            torch.zeros_like(a).scatter_add_(-1, indices, grad),
            torch.zeros_like(b).scatter_add_(-2, indices, grad),
        )

    yield Contender("scatter_add", by_scatter_add)
    yield Contender(OURS, lambda: backward(grad, saved, a, b, "max_plus", True, True, False))
