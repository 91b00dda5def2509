"""The weights of the best paths and their predecessors, checked, and without derivatives."""

import torch
from torch import Tensor

from torch_tropical._dtypes import dtype_name
from torch_tropical._floyd_warshall import close
from torch_tropical._path_semirings import (
    PathSemiring,
    check_entries,
    find_path_semiring,
)
from torch_tropical._product import matmul_with_indices


def best_paths(w: Tensor, semiring: PathSemiring, with_routes: bool) -> tuple[Tensor, Tensor]:
    """Without routes, the predecessors come back empty."""
    if w.numel() == 0 or w.is_meta:
        return w.new_empty(w.shape), w.new_empty(w.shape if with_routes else 0, dtype=torch.int64)
    check_entries(w, semiring)
    dtype, may_saturate = _working_dtype(w, semiring)
    edges = semiring.converted(w, dtype)
    paths = unchecked_closure(edges, semiring)
    if semiring.path_weight != "bottleneck":
        _check_cycles(paths, semiring)
        if may_saturate:
            _check_saturation(paths, edges, semiring)
        if dtype != w.dtype and not dtype.is_floating_point:
            _check_fit(paths, w.dtype, semiring)
    values = paths if dtype == w.dtype else semiring.converted(paths, w.dtype)
    if not with_routes:
        return values, w.new_empty(0, dtype=torch.int64)

    edges.diagonal(0, -2, -1).fill_(semiring.zero(dtype))
    offers, choices = matmul_with_indices(paths, edges, semiring.name, index_dtype=torch.int32)
    predecessors = torch.ops.torch_tropical._route_trees(paths, edges, choices, semiring.name)
    if dtype.is_floating_point and semiring.path_weight != "bottleneck":
        _check_routes(paths, offers, predecessors, semiring)
    return values, predecessors


def _working_dtype(w: Tensor, semiring: PathSemiring) -> tuple[torch.dtype, bool]:
    """Also tells whether a path may saturate even in that dtype."""
    if w.is_floating_point() or semiring.path_weight == "bottleneck":
        return w.dtype, False
    if semiring.path_weight == "product":
        return torch.int64, True
    least, most = torch.stack(w.masked_fill(w == semiring.zero(w.dtype), 0).aminmax()).tolist()
    # With this much room, the kernels also keep to their quick loops.
    bound = 8 * w.shape[-1] * max(-least, most)
    return torch.int32 if bound < 2**31 else torch.int64, bound >= 2**63


def unchecked_closure(edges: Tensor, semiring: PathSemiring) -> Tensor:
    paths, one = edges.clone(), semiring.one(edges.dtype)
    loops = paths.diagonal(0, -2, -1)
    if semiring.path_weight == "bottleneck":
        loops.fill_(one)
    elif semiring.minimizes:
        loops.clamp_(max=one)
    else:
        loops.clamp_(min=one)
    return close(paths, semiring.name)


def _check_cycles(paths: Tensor, semiring: PathSemiring) -> None:
    if semiring.path_weight == "product":
        cycle = "a cycle whose product exceeds 1"
    else:
        cycle = f"a cycle of {'negative length' if semiring.minimizes else 'positive weight'}"
    beaten = (paths.diagonal(0, -2, -1) != semiring.empty_path).any()
    best = paths.amin() if semiring.minimizes else paths.amax()
    has_cycle, is_finite = torch.stack([beaten, best.isfinite()]).tolist()
    # Going round such a cycle soon overflows, after which it cannot be told from a huge path.
    if not is_finite:
        raise ValueError(f"w has {cycle}, or a path whose weight overflows, so no path is best")
    if has_cycle:
        raise ValueError(f"w has {cycle}, so no path through it is best")


def _check_routes(
    paths: Tensor, offers: Tensor, predecessors: Tensor, semiring: PathSemiring
) -> None:
    """`offers` weighs each path again, as a shorter one and its last edge."""
    lacking = ((predecessors < 0) | (offers == semiring.no_path)) & (paths != semiring.no_path)
    lacking.diagonal(0, -2, -1).fill_(False)
    if lacking.any():
        raise ValueError(
            "w has a path whose weight is in range, but overflows or underflows on the way, so it "
            "has no route. Rescale w, or use float64"
        )


def _check_saturation(paths: Tensor, edges: Tensor, semiring: PathSemiring) -> None:
    """The parts of a best path are best paths, so all are exact unless one of them saturated."""
    zero = semiring.zero(paths.dtype)
    reachable = unchecked_closure(edges != zero, find_path_semiring("or_and"))
    if ((paths == semiring.unbeatable(paths.dtype)) | (reachable & (paths == zero))).any():
        raise OverflowError("the weight of a best path in w does not fit in int64. Use float64")


def _check_fit(paths: Tensor, dtype: torch.dtype, semiring: PathSemiring) -> None:
    weights = paths.masked_fill(paths == semiring.zero(paths.dtype), 0)
    if (weight := semiring.misfit(weights, dtype)) is not None:
        raise OverflowError(
            f"a best path in w has weight {weight}, which does not fit in "
            f"{dtype_name(dtype)}. Use a wider dtype"
        )
