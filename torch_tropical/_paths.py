"""The public functions for best paths between all pairs of vertices."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_tropical._best_paths import best_paths
from torch_tropical._dispatch import may_be_differentiated, outside_compiler
from torch_tropical._path_semirings import (
    PathSemiring,
    UserPathSemiring,
    check_graph,
    find_path_semiring,
)
from torch_tropical._product import addmm
from torch_tropical._routes import with_derivatives, with_derivatives_by_factors
from torch_tropical._user_closure import user_closure, with_derivatives_by_squaring
from torch_tropical._user_semirings import Semiring, as_text


class ShortestPaths(NamedTuple):
    """The length of the shortest route from i to j, and the vertex before j on it."""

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


def shortest_paths(w: Tensor) -> ShortestPaths:
    """The :func:`closure` in ``min_plus``, and its routes.

    ``w[..., i, j]`` is the length of the edge from i to j: ``inf``, or an integer dtype's maximum,
    if there is none. ``predecessors[..., i, j]`` is the vertex before j on the route from i, or -1
    if j is i or cannot be reached. Following it always ends at i, and the gradient of
    ``distances[..., i, j]`` marks exactly that route.
    """
    return ShortestPaths(*_solve(w, "min_plus", with_routes=True))


class _Search(torch.autograd.Function):
    """Takes the search, which branches on the data, out from under torch.func's transforms.

    Beside the values it gives the routes that derivatives follow. In a user's semiring, the weights
    that were compared stand for those.
    """

    @staticmethod
    def forward(
        w: Tensor, semiring: PathSemiring, with_routes: bool, stored_as: torch.dtype
    ) -> tuple[Tensor, Tensor, bool]:
        if isinstance(semiring, UserPathSemiring):
            return *user_closure(w, semiring, stored_as), False
        return (*best_paths(w, semiring, with_routes, stored_as),)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: tuple[Tensor, Tensor, bool]) -> None:
        ctx.mark_non_differentiable(*output[:2])

    @staticmethod
    def vmap(
        _: Any,
        in_dims: Any,
        w: Tensor,
        semiring: PathSemiring,
        with_routes: bool,
        stored_as: torch.dtype,
    ) -> Any:
        results = _Search.apply(w.movedim(in_dims[0], 0), semiring, with_routes, stored_as)
        has_routes = with_routes or isinstance(semiring, UserPathSemiring)
        return results, (0, 0 if has_routes else None, None)


def _linked(values: Tensor, w: Tensor, routes: Tensor, semiring: PathSemiring) -> Tensor:
    if not isinstance(semiring, UserPathSemiring):
        return with_derivatives(values, w, routes, semiring)
    if semiring.sums:  # Adds no terms, and refuses derivatives as any product does.
        return addmm(values, w[..., :0], w[..., :0, :], semiring.name)
    return with_derivatives_by_squaring(values, w, routes, semiring)


def _solve(w: Tensor, name: str, with_routes: bool) -> tuple[Tensor, Tensor]:
    return outside_compiler(_solve_eagerly)(w, name, with_routes)


def _solve_eagerly(w: Tensor, name: str, with_routes: bool) -> tuple[Tensor, Tensor]:
    semiring = find_path_semiring(name)
    check_graph(w, semiring)
    wide = w.float() if w.dtype in (torch.float16, torch.bfloat16) else w
    differentiated = may_be_differentiated(w)
    values, routes, underflows = _Search.apply(
        wide.detach(), semiring, with_routes or differentiated, w.dtype
    )
    if underflows:
        values = with_derivatives_by_factors(values, wide, routes)
    elif differentiated:
        values = _linked(values, wide.to(values.dtype), routes, semiring)
    autocasts = not w.is_meta and torch.is_autocast_enabled(w.device.type)
    return values.to(wide.dtype if autocasts else w.dtype), routes
