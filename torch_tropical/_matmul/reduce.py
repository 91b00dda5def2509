"""A semiring's sum along dimensions of one tensor."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_tropical._arguments import check_dtype, check_flag, check_tensor, wrong_type
from torch_tropical._dtypes import HALVES
from torch_tropical._matmul.product import matmul
from torch_tropical._semiring.semiring import BUILT_IN, Semiring, as_text, find_semiring
from torch_tropical._torch.dtensor import is_dtensor
from torch_tropical._torch.modes import is_eager, is_surely, may_be_differentiated

_LONG_LINE, _FEW_LINES, _FOLDED_LINES = 2**22, 16, 4096
_SHORT_RUN, _MANY_ENTRIES = 128, 2**20


def reduce(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    semiring: str | Semiring = "max_plus",
    *,
    keepdim: bool = False,
) -> Tensor:
    """The semiring's ⊕ of the entries along ``dim``: in ``max_plus``, :func:`torch.amax`.

    No entries give the semiring's zero. The gradient of a maximum or a minimum goes whole to the
    first entry that attains it.

    Args:
        x: A tensor with any strides.
        dim: One dimension or several. None, or an empty list, stands for all.
        semiring: Any that :func:`matmul` takes.
        keepdim: Whether the reduced dimensions stay, with size 1.
    """
    check_tensor("x", x)
    check_flag("keepdim", keepdim)
    found = find_semiring(as_text(semiring)).adding
    adding = found.text
    check_dtype("x has", x.dtype, found.name, found.dtypes)
    dims = _as_dims(dim, max(x.dim(), 1))
    entries = x if x.dim() > 0 else x[None]
    if any(entries.shape[d] == 0 for d in dims):
        sums = _summed_along_last(_flattened(entries, dims), adding)
    elif found.has_winner:
        sums = _best(entries, dims, found)
    else:
        sums = _summed(entries, dims, adding)
    if not keepdim:
        return sums
    return sums.reshape([1 if d in dims else size for d, size in enumerate(x.shape)])


def _as_dims(dim: int | Sequence[int] | None, rank: int) -> list[int]:
    is_list = isinstance(dim, Sequence) and not isinstance(dim, str | bytes)
    listed: Any = [] if dim is None else dim if is_list else [dim]
    for d in listed:
        if isinstance(d, bool) or not (isinstance(d, int) or hasattr(type(d), "__index__")):
            raise wrong_type("dim", d, "an integer or several. The semiring comes after it")
    given = [operator.index(d) for d in listed]
    for d in given:
        if not -rank <= d < rank:
            raise IndexError(f"dim is {d}, but must be in the range [{-rank}, {rank - 1}]")
    dims = sorted({d % rank for d in given})
    if len(dims) < len(given):
        raise RuntimeError(f"dim is {given}, but may name each dimension only once")
    return dims or list(range(rank))


def _flattened(x: Tensor, dims: list[int]) -> Tensor:
    """Moves those dimensions to the end, and merges them."""
    kept = [d for d in range(x.dim()) if d not in dims]
    return x.permute(*kept, *dims).flatten(len(kept))


def _best(x: Tensor, dims: list[int], found: Semiring) -> Tensor:
    maximizes = found.addition == "max"
    is_differentiated = may_be_differentiated(x)
    is_slow = not is_differentiated and is_eager((x,)) and _is_slow_for_amax(x, dims)
    # Across ranks, PyTorch's maximum drops NaN and takes no int16.
    if x.dtype != torch.bool and (is_slow or is_dtensor(x)):
        bottleneck = BUILT_IN["max_min" if maximizes else "min_max"]
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            for dim in reversed(dims):
                x = _summed_along_last(
                    x.movedim(dim, -1), bottleneck.text, bottleneck.one_in(x.dtype)
                )
        return x
    if not is_differentiated:
        return x.amax(dims) if maximizes else x.amin(dims)
    best = x
    for dim in reversed(dims):  # amax would share the gradient among ties.
        best = (best.max(dim) if maximizes else best.min(dim)).values
    return torch.where(best.isneginf() if maximizes else best.isposinf(), best.detach(), best)


def _is_slow_for_amax(x: Tensor, dims: list[int]) -> bool:
    """amax is far below memory bandwidth along a short contiguous dim, or across one on the CPU."""
    short = [d for d in range(x.dim()) if x.stride(d) == 1 and 1 < x.shape[d] <= _SHORT_RUN]
    if not short or len(dims) > 1 or x.numel() < _MANY_ENTRIES:
        return False
    return dims == short or not x.is_cuda


def _summed(x: Tensor, dims: list[int], adding: str) -> Tensor:
    """Each pass takes the largest run of dimensions that can be flattened without a copy."""
    while dims:
        runs = [_run_from(x, d, dims) for d in dims]
        run = runs[0]
        for other in runs[1:]:
            is_larger = len(other) > len(run) and run[-1] in other
            run = other if is_larger or is_surely(_entries(x, other) > _entries(x, run)) else run
        if len(run) < len(dims) and _takes_one_pass(x, adding):
            run = dims  # This copies, but a second pass would start from rounded sums.
        x = _summed_along_last(_flattened(x, run), adding)
        dims = [d - sum(gone < d for gone in run) for d in dims if d not in run]
    return x


def _takes_one_pass(x: Tensor, adding: str) -> bool:
    """Rounded partial sums spoil half precision, and the probabilities of large logarithms."""
    is_half = x.dtype in HALVES
    return is_half or (adding == "log" and x.dtype == torch.float32 and may_be_differentiated(x))


def _run_from(x: Tensor, innermost: int, dims: list[int]) -> list[int]:
    run = [innermost]
    for _ in dims:
        span = x.stride(innermost) * _entries(x, run)
        others = [d for d in dims if d not in run]
        outer = [d for d in others if is_surely(x.shape[d] == 1) or is_surely(x.stride(d) == span)]
        run = outer[:1] + run
    return run


def _entries(x: Tensor, dims: list[int]) -> int:
    return math.prod([x.shape[d] for d in dims])


def _summed_along_last(x: Tensor, adding: str, one: float = 0) -> Tensor:
    """As the product with an expanded scalar `one`, which leaves each entry as it is."""
    unit, length = x.new_full((), one).expand, x.shape[-1]
    # The kernels take several lines at once, so a few long ones are first folded into many.
    is_long = x.itemsize >= 4 and is_surely(length >= _LONG_LINE) and not is_dtensor(x)
    if is_long and is_surely(x.numel() < _FEW_LINES * length) and not _takes_one_pass(x, adding):
        rows, rest = length // _FOLDED_LINES, length % _FOLDED_LINES
        folded = x[..., : length - rest].unflatten(-1, (rows, _FOLDED_LINES))
        sums = matmul(folded.mT, unit(rows), adding)
        x = sums if is_surely(rest == 0) else torch.cat([sums, x[..., length - rest :]], -1)
    return matmul(x, unit(x.shape[-1]), adding)
