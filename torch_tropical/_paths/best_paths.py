"""The weights of the best paths and their predecessors, checked, and without derivatives."""

import math

import torch
from torch import Tensor

from torch_tropical._matmul.product import matmul_with_indices
from torch_tropical._paths.cycles import has_cycle, without_rounding_cycles
from torch_tropical._paths.floyd_warshall import unchecked_closure
from torch_tropical._paths.routes import sum_along_routes
from torch_tropical._semiring.semiring import Semiring, find_path_semiring


def best_paths(
    w: Tensor, semiring: Semiring, with_routes: bool, stored_as: torch.dtype
) -> tuple[Tensor, Tensor, bool]:
    """The weights, the predecessors (empty without routes), and whether a product may underflow.

    `w` was widened from `stored_as`, and float results may be wider still.
    """
    no_routes = w.new_empty(0, dtype=torch.int64)
    if w.numel() == 0 or w.is_meta:
        routes = no_routes.new_empty(w.shape) if with_routes else no_routes
        return w.new_empty(w.shape), routes, False
    _check_entries(w, semiring)
    dtype, may_saturate = _working_dtype(w, semiring)
    edges = semiring.converted(w, dtype)
    paths = unchecked_closure(edges, semiring)
    is_cyclic = None if semiring.path_weight == "bottleneck" else has_cycle(paths, semiring)
    is_worsened = is_cyclic is not None and bool(is_cyclic.any())
    if is_worsened:
        paths, edges = without_rounding_cycles(w, edges, paths, semiring, stored_as)
    if may_saturate:
        _check_saturation(paths, edges, semiring)
    if dtype != w.dtype and not dtype.is_floating_point:
        weights = paths.masked_fill(paths == semiring.zero_in(dtype), 0)
        semiring.check_fit(weights, w.dtype, "a best path in w has weight")
    if with_routes and semiring.path_weight == "product" and not may_saturate:
        # A derivative lacks a factor of its product, so it may be in range where that is not.
        if dtype == torch.float32 and _may_underflow(paths, edges):
            return best_paths(w.double(), semiring, with_routes, stored_as)
        if stored_as == torch.float64 and _may_underflow(paths, edges):
            in_logs = best_paths(w.log(), find_path_semiring("max_plus"), with_routes, stored_as)
            return paths, in_logs[1], True

    predecessors = _routes(paths, edges, semiring) if with_routes or is_worsened else no_routes
    may_underflow = False
    if is_cyclic is not None and is_worsened:
        sums = sum_along_routes(w.double(), predecessors, semiring.multiply, semiring.one_in(dtype))
        paths = torch.where(predecessors < 0, paths, sums)
        # Worse edges can change a route, which the other graphs of a batch must not suffer.
        own, routes, may_underflow = best_paths(w[~is_cyclic], semiring, with_routes, stored_as)
        paths[~is_cyclic] = own.to(paths.dtype)
        if with_routes:
            predecessors[~is_cyclic] = routes
    if not w.is_floating_point() and paths.dtype != w.dtype:
        paths = semiring.converted(paths, w.dtype)
    return paths, predecessors if with_routes else no_routes, may_underflow


def _check_entries(w: Tensor, semiring: Semiring) -> None:
    if not w.is_floating_point() and semiring.path_weight != "product":
        return
    least, most = torch.stack(w.aminmax()).tolist()
    if math.isnan(least):
        raise nan_error(semiring)
    best = semiring.best_in(torch.float64)
    if semiring.path_weight != "bottleneck" and best in (least, most):
        raise infinity_error(semiring)
    if semiring.path_weight == "product" and least < 0:
        raise ValueError(f"w holds {least}, but a closure in max_times takes no negative weights")


def nan_error(semiring: Semiring) -> ValueError:
    return ValueError(f"w holds NaN, but must hold weights, and {semiring.zero} for no edge")


def infinity_error(semiring: Semiring) -> ValueError:
    return ValueError(
        f"w holds {semiring.best_in(torch.float64)}, but {semiring.name} takes finite weights, and "
        f"{semiring.zero} for no edge"
    )


def range_error(dtype: torch.dtype) -> ValueError | OverflowError:
    if dtype.is_floating_point:
        return ValueError(
            "w has a best path whose weight overflows or underflows float64. Rescale w"
        )
    return OverflowError("the weight of a best path in w does not fit in int64. Use float64")


def _may_underflow(paths: Tensor, edges: Tensor) -> bool:
    """The first product to underflow extends one that did not by an edge."""
    least_path, least_edge = (torch.where(x > 0, x, 1).amin() for x in (paths, edges))
    return bool(least_path * least_edge < torch.finfo(paths.dtype).tiny)


def _routes(paths: Tensor, edges: Tensor, semiring: Semiring) -> Tensor:
    """Overwrites the diagonal of `edges`."""
    edges.diagonal(0, -2, -1).fill_(semiring.zero_in(edges.dtype))
    relaxed, choices = matmul_with_indices(paths, edges, semiring.text, index_dtype=torch.int32)
    predecessors: Tensor = torch.ops.torch_tropical._route_trees(
        paths, edges, choices, semiring.text
    )
    if edges.is_floating_point() and semiring.path_weight != "bottleneck":
        _check_routes(paths, relaxed, predecessors, semiring)
    return predecessors


def _working_dtype(w: Tensor, semiring: Semiring) -> tuple[torch.dtype, bool]:
    """Also tells whether a path may leave the range even of that dtype."""
    if semiring.path_weight == "bottleneck":
        return w.dtype, False
    if w.is_floating_point():
        return _working_float(w, semiring)
    if semiring.path_weight == "product":
        return torch.int64, True
    least, most = torch.stack(w.masked_fill(w == semiring.zero_in(w.dtype), 0).aminmax()).tolist()
    # With this much headroom, the kernels can also use their loops that do not saturate.
    bound = 8 * w.shape[-1] * max(-least, most)
    return torch.int32 if bound < 2**31 else torch.int64, bound >= 2**63


def _working_float(w: Tensor, semiring: Semiring) -> tuple[torch.dtype, bool]:
    least, most = torch.stack(w.nan_to_num(posinf=0, neginf=0).aminmax()).tolist()
    if semiring.path_weight == "product":
        # Without a factor above 1, what has underflowed would never have come back.
        return (torch.float64, True) if most > 1 else (w.dtype, False)
    bound = 2 * w.shape[-1] * max(-least, most)
    if bound < torch.finfo(w.dtype).max:
        return w.dtype, False
    return torch.float64, bound >= torch.finfo(torch.float64).max


def _check_routes(paths: Tensor, relaxed: Tensor, predecessors: Tensor, semiring: Semiring) -> None:
    """`relaxed` holds each path's weight again, as that of a shorter path and one more edge."""
    lacking = ((predecessors < 0) | (relaxed == semiring.zero)) & (paths != semiring.zero)
    lacking.diagonal(0, -2, -1).fill_(False)
    if lacking.any():
        raise ValueError(
            "w has a path whose weight is in range, but overflows or underflows on the way, so it "
            "has no route. Rescale w, or use float64"
        )


def _check_saturation(paths: Tensor, edges: Tensor, semiring: Semiring) -> None:
    """The parts of a best path are best paths, so all are exact unless one of them saturated."""
    zero = semiring.zero_in(paths.dtype)
    reachable = unchecked_closure(edges != zero, find_path_semiring("or_and"))
    is_lost = (paths == semiring.best_in(paths.dtype)) | (reachable & (paths == zero))
    if (is_lost | paths.isnan()).any():
        raise range_error(paths.dtype)
