"""Derivatives of the best paths' weights, which follow the trees of predecessors.

Pointer doubling walks all routes at once, in log n steps and the memory of a few results.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from torch_tropical._matmul.vmap import expanded, stacked
from torch_tropical._semiring.semiring import Semiring
from torch_tropical._torch.autograd import link, suits_kernels
from torch_tropical._torch.indexing import link_sum
from torch_tropical._torch.internals import is_legacy_batched
from torch_tropical._torch.library import ROUTE_GRADIENT
from torch_tropical._torch.modes import below_autograd, is_transformed


def _vertices(like: Tensor) -> Tensor:
    return torch.arange(like.shape[-1], device=like.device)


def _jumps(predecessors: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Which vertices have an ancestor 1, 2, 4, ... edges back, and those ancestors.

    The others point to themselves, because atomic adds to one shared entry would be slow.
    """
    ancestors, vertices = predecessors, _vertices(predecessors)
    for _ in range(len(vertices).bit_length()):
        exists = ancestors >= 0
        if exists.is_meta or not exists.any():
            return
        targets = torch.where(exists, ancestors, vertices)
        yield exists, targets
        ancestors = ancestors.gather(-1, targets)


def _last_steps(edges: Tensor, predecessors: Tensor) -> Tensor:
    return edges.gather(-2, predecessors.clamp(min=0))


def sum_along_routes(
    edges: Tensor, predecessors: Tensor, add: Callable[..., Tensor] = torch.add, empty: float = 0
) -> Tensor:
    return sum_steps(_last_steps(edges, predecessors), predecessors, add, empty)


def sum_steps(
    steps: Tensor, predecessors: Tensor, add: Callable[..., Tensor] = torch.add, empty: float = 0
) -> Tensor:
    """`steps` holds the weight of each route's last edge."""
    sums = torch.where(predecessors >= 0, steps, empty)
    for exists, ancestors in _jumps(predecessors):
        sums = add(sums, torch.where(exists, sums.gather(-1, ancestors), empty))
    return sums


def _sum_subtrees(pairs: Tensor, predecessors: Tensor) -> Tensor:
    """Gives each last edge the sum over the routes from its source that take it."""
    for exists, ancestors in _jumps(predecessors):
        pairs = pairs.scatter_add(-1, ancestors, torch.where(exists, pairs, 0))
    return torch.where(predecessors >= 0, pairs, 0)


class _RouteSums(torch.autograd.Function):
    """A linear map or its transpose, so every derivative of any order is another call."""

    @staticmethod
    def forward(x: Tensor, predecessors: Tensor, transposed: bool) -> Tensor:
        return (_sum_subtrees if transposed else sum_steps)(x, predecessors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, predecessors, ctx.transposed = inputs
        ctx.save_for_backward(predecessors)
        ctx.save_for_forward(predecessors)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _derivative(grad, ctx.saved_tensors[0], not ctx.transposed), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Any:
        return _derivative(tangent, ctx.saved_tensors[0], ctx.transposed)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *inputs: Any) -> tuple[Tensor, int]:
        batched = [
            expanded(stacked(x, dim), info.batch_size) if isinstance(x, Tensor) else x
            for x, dim in zip(inputs, in_dims, strict=True)
        ]
        return _RouteSums.apply(*batched), 0


def _derivative(x: Tensor, predecessors: Tensor, transposed: bool) -> Any:
    # Under the older vmap of vectorize=True, a Function's result would silently lose its graph.
    if not torch.compiler.is_compiling() and is_legacy_batched(x):
        return _RouteSums.forward(x, predecessors, transposed)
    return _RouteSums.apply(x, predecessors, transposed)


def _linked(sums: Tensor, edges: Tensor, predecessors: Tensor) -> Any:
    """The sums along the routes, which the caller has already, with their derivatives."""
    if is_transformed(edges):
        return _transformed(sums, _last_steps(edges, predecessors), predecessors)

    def backward(grad: Tensor, saved: Sequence[Tensor], _: Any) -> list[Tensor]:
        subtrees = _derivative(grad, saved[0], True)
        return [torch.zeros_like(subtrees).scatter_add(-2, saved[0].clamp(min=0), subtrees)]

    return link(sums, [edges], backward, [predecessors])


def _transformed(sums: Tensor, steps: Tensor, predecessors: Tensor) -> Tensor:
    change: Tensor = _derivative(link_sum(steps[None], steps.isfinite(), 0), predecessors, False)
    return sums + change


def with_derivatives_by_last_edges(
    sums: Tensor, weights: Tensor, predecessors: Tensor, last_edges: Tensor
) -> Tensor:
    """For a vector of weights, in which `last_edges` are places, or -1."""
    if is_transformed(weights):
        steps = torch.constant_pad_nd(weights, (1, 0)).gather(0, last_edges.flatten() + 1)
        return _transformed(sums, steps.view_as(sums), predecessors)
    edges = len(weights)

    def backward(grad: Tensor, saved: Sequence[Tensor], _: Any) -> list[Tensor]:
        needs_order = grad.is_cuda and torch.are_deterministic_algorithms_enabled()
        if suits_kernels(grad) and not needs_order:
            return [below_autograd(ROUTE_GRADIENT, grad, *saved, edges)]
        subtrees = _derivative(grad, saved[0], True).reshape(-1)
        return [subtrees.new_zeros(edges + 1).scatter_add(0, saved[1].flatten() + 1, subtrees)[1:]]

    return link(sums, [weights], backward, [predecessors, last_edges])


def _first_bottlenecks(w: Tensor, values: Tensor, predecessors: Tensor) -> Tensor:
    vertices, tails = _vertices(w), predecessors.clamp(min=0)
    has_route = predecessors >= 0
    inherits = has_route & (tails != vertices[:, None]) & (values.gather(-1, tails) == values)
    heads = torch.where(inherits, tails, vertices)
    for _ in range(len(vertices).bit_length()):
        heads = heads.gather(-1, heads)
    edges = tails.gather(-1, heads) * len(vertices) + heads
    return torch.where(has_route, w.flatten(-2).gather(-1, edges.flatten(-2)).view_as(w), values)


def with_derivatives(values: Tensor, w: Tensor, predecessors: Tensor, semiring: Semiring) -> Tensor:
    """The same values, as a function of the weights on their routes."""
    if semiring.path_weight == "bottleneck":
        return _first_bottlenecks(w, values, predecessors)
    if semiring.path_weight == "sum":
        return cast(Tensor, _linked(values, w, predecessors))
    # A product is the exponential of a sum of logarithms. Only the change in that sum is needed.
    logarithms = torch.where(w > 0, w, 1).log()
    change: Tensor = _linked(torch.zeros_like(values), logarithms, predecessors)
    return values * change.exp()


def with_derivatives_by_factors(values: Tensor, w: Tensor, predecessors: Tensor) -> Tensor:
    """For products that underflow. Autograd keeps log n rounds of partial products."""
    has_route = predecessors >= 0
    products = torch.where(has_route, _last_steps(w, predecessors), 1)
    ancestors = torch.where(has_route, predecessors, _vertices(w))
    for _ in range((w.shape[-1] - 1).bit_length()):
        products = products * products.gather(-1, ancestors)
        ancestors = ancestors.gather(-1, ancestors)
    return values + (products - products.detach())
