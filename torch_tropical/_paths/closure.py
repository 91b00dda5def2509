"""The public functions for best paths."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from torch_tropical._arguments import check_dense, check_dtype, check_tensor
from torch_tropical._dtypes import HALVES
from torch_tropical._matmul.product import addmm
from torch_tropical._paths.best_paths import best_paths
from torch_tropical._paths.from_sources import from_sources
from torch_tropical._paths.routes import with_derivatives, with_derivatives_by_factors
from torch_tropical._paths.user_closure import (
    user_closure,
    with_derivatives_by_doubling,
    with_derivatives_by_squaring,
)
from torch_tropical._semiring.semiring import Semiring, as_text, find_path_semiring
from torch_tropical._sparse.layouts import check_layout
from torch_tropical._torch.autocast import is_autocast
from torch_tropical._torch.autograd import beneath_transforms
from torch_tropical._torch.modes import may_be_differentiated, uncompiled

if TYPE_CHECKING:
    from numpy.typing import NDArray

Sources: TypeAlias = "Tensor | Sequence[int] | Sequence[Sequence[int]] | NDArray[Any] | None"


class ShortestPaths(NamedTuple):
    """The length of the shortest route from each source to j, and the vertex before j on it."""

    distances: Tensor
    predecessors: Tensor


def closure(w: Tensor, semiring: str | Semiring = "min_plus") -> Tensor:
    """``I ⊕ w ⊕ w² ⊕ …``: the weight of the best path from each vertex to each other.

    Each output's gradient goes to one best path, which visits no vertex twice. The call waits for
    the GPU.

    Args:
        w: Edge weights of shape ``(..., n, n)``, with the semiring's zero where there is no edge.
        semiring: ``"min_plus"``, ``"max_plus"``, ``"max_times"``, ``"max_min"`` or ``"min_max"``;
            for bool, ``"or_and"``. Or one from :func:`define_semiring` that has ``one``.

    Raises:
        ValueError: A cycle beats the empty path by more than the rounding of its entries, or an
            entry is not a weight, such as NaN.
        OverflowError: An integer result does not fit in the dtype of ``w``.
    """
    return _solve(w, as_text(semiring), with_routes=False)[0]


def shortest_paths(w: Tensor, sources: Sources = None) -> ShortestPaths:
    """The :func:`closure` in ``min_plus``, and its routes, or only their rows for some sources.

    ``w[..., i, j]`` is the length of the edge from i to j: ``inf``, or an integer dtype's maximum,
    if there is none. ``predecessors[..., i, j]`` is the vertex before j on the route from i, or -1
    if j is i or cannot be reached. Following it always ends at i, and the gradient of
    ``distances[..., i, j]`` marks exactly that route.

    Args:
        w: Lengths of shape ``(..., n, n)``: dense, or in the CSR, CSC or COO layout. An absent
            entry is no edge, a stored 0 has length 0, and the shortest of duplicates counts.
        sources: The vertices that the routes start from, by default all. Leading dimensions give
            each graph of a batch its own. The results have shape ``(..., sources, n)``.

    Raises:
        ValueError: A source leads to a negative cycle or is no vertex, or ``w`` holds NaN or -inf.
        OverflowError: An integer result does not fit in the dtype of ``w``.

    Example:
        >>> w = torch.sparse_coo_tensor([[0, 1], [1, 2]], [0.0, 3.0], (3, 3), check_invariants=True)
        >>> tt.shortest_paths(w, sources=[0]).distances
        tensor([[0., 0., 3.]])
    """
    check_tensor("w", w)
    if sources is None and w.layout == torch.strided:
        return ShortestPaths(*_solve(w, "min_plus", with_routes=True))
    return ShortestPaths(*_solve_from(w, sources))


def _check_graphs(w: Tensor, semiring: Semiring) -> None:
    if w.dim() < 2 or w.shape[-1] != w.shape[-2]:
        raise RuntimeError(f"w must have shape (..., n, n), but has {list(w.shape)}")
    check_dtype("w has", w.dtype, semiring.name, semiring.dtypes)


@uncompiled
def _solve_from(w: Tensor, sources: Sources) -> tuple[Tensor, Tensor]:
    (check_dense if w.layout == torch.strided or w.is_nested else check_layout)("w", w)
    _check_graphs(w, find_path_semiring("min_plus"))
    return from_sources(w, sources)


def _search(
    semiring: Semiring, with_routes: bool, stored_as: torch.dtype, w: Tensor
) -> tuple[Tensor, Tensor | None, bool]:
    """The values, the routes that derivatives follow, and whether a product underflows.

    In a user's semiring the second are instead the edge weights that were compared.
    """
    if semiring.is_defined:
        return *user_closure(w, semiring, stored_as), False
    values, routes, underflows = best_paths(w, semiring, with_routes, stored_as)
    return values, routes if with_routes else None, underflows


def _linked(values: Tensor, w: Tensor, routes: Tensor, semiring: Semiring) -> Tensor:
    if not semiring.is_defined:
        return with_derivatives(values, w, routes, semiring)
    if semiring.shares_gradient:
        return with_derivatives_by_doubling(values, w, semiring)
    if semiring.adds_by_function:  # Adds no terms, and refuses derivatives as any product does.
        return addmm(values, w[..., :0], w[..., :0, :], semiring.text)
    return with_derivatives_by_squaring(values, w, routes, semiring)


@uncompiled
def _solve(w: Tensor, name: str, with_routes: bool) -> tuple[Tensor, Tensor]:
    semiring = find_path_semiring(name)
    check_dense("w", w)
    _check_graphs(w, semiring)
    wide = w.float() if w.dtype in HALVES else w
    differentiated = may_be_differentiated(w)
    search = partial(_search, semiring, with_routes or differentiated, w.dtype)
    values, routes, underflows = beneath_transforms(search, wide)
    if underflows:
        values = with_derivatives_by_factors(values, wide, routes)
    elif differentiated:
        values = _linked(values, wide.to(values.dtype), routes, semiring)
    return values.to(wide.dtype if is_autocast(w) else w.dtype), routes
