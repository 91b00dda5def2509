"""Blocked Floyd-Warshall: n³ terms, nearly all of them in a few large products."""

from torch import Tensor

from torch_tropical._matmul.product import addmm, matmul
from torch_tropical._semiring.semiring import Semiring

_LARGEST_BLOCK = 256
_SMALLEST_BLOCK = 4
# Squaring does log n times the work in fewer calls. That pays while a product of this many terms
# takes no longer than calling it.
_SQUARED_TERMS_ON_CUDA = 2**27
_SQUARED_TERMS_ON_CPU = 2**19


def unchecked_closure(edges: Tensor, semiring: Semiring) -> Tensor:
    paths, one = edges.clone(), semiring.one_in(edges.dtype)
    loops = paths.diagonal(0, -2, -1)
    if semiring.path_weight == "bottleneck":
        loops.fill_(one)
    elif semiring.minimizes:
        loops.clamp_(max=one)
    else:
        loops.clamp_(min=one)
    return _close(paths, semiring.text)


def _close(paths: Tensor, semiring: str) -> Tensor:
    """The closure of matrices whose diagonals hold the empty path. May overwrite them."""
    n = paths.shape[-1]
    squared_terms = _SQUARED_TERMS_ON_CUDA if paths.is_cuda else _SQUARED_TERMS_ON_CPU
    if n <= _SMALLEST_BLOCK or paths.numel() * n <= squared_terms:
        # Reaches n edges and not just n - 1, so that every cycle shows on the diagonal.
        for _ in range((n - 1).bit_length()):
            paths = matmul(paths, paths, semiring)
        return paths

    quarter = 1 << ((n - 1) // 4).bit_length()
    size = min(max(quarter, _SMALLEST_BLOCK), _LARGEST_BLOCK)
    for start in range(0, n, size):
        block = slice(start, start + size)
        within = _close(paths[..., block, block].clone(), semiring)
        leaving = matmul(within, paths[..., block, :], semiring)
        addmm(paths, paths[..., block].clone(), leaving, semiring, out=paths)
    return paths
