"""The derivatives of a network in log or sum_times, of every order and within its memory limit.

Let Z(x) be the network's sum as a function of all its entries, and in log divided by its present
value. One operator gives the mixed derivative of Z in some directions, or, given the gradient of
the output, the gradient of that. Each of its own derivatives is another call with one direction
more. With none it gives zeros, which stand for the change of Z.

The executor carries the directions through the steps as planes, by the product rule. So a
derivative of any order is sliced and checkpointed as a plain backward pass is.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from torch_tropical._matmul.vmap import expanded, stacked
from torch_tropical._semiring.semiring import LOG
from torch_tropical._torch import modes
from torch_tropical._torch.autograd import in_both_modes
from torch_tropical._torch.library import REGISTRATIONS, register_derivatives
from torch_tropical.network._caches import cached
from torch_tropical.network._call import SCHEMA, Call, Shapes
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._driver import Options, SliceDriver
from torch_tropical.network._log_tasks import LogGradients, LogMoment, with_shares
from torch_tropical.network._operands import held_like, holders
from torch_tropical.network._sum_tasks import SumGradients, SumValue

# `points` is (*batch, 1 + directions, entries) in double precision: the operands flattened one
# after another, and then each direction. `shapes` has each operand's rank, and then its sizes.
REGISTRATIONS.define(
    f"_einsum_moment(Tensor points, Tensor? grad, SymInt[] shapes, {SCHEMA}) -> Tensor"
)
_MOMENT = torch.ops.torch_tropical._einsum_moment.default
_batched = cached(lambda contraction, *_: contraction.network.items)(Contraction.batched)


def with_moments(value: Tensor, operands: Sequence[Tensor], call: Call) -> Tensor:
    """Gives the network's value, a constant, its derivatives."""
    change = _MOMENT(_points(operands, call), None, *_arguments(operands, call))
    linked = value + (change.log1p() if call.semiring == LOG.text else change)
    return cast(Tensor, linked.to(value.dtype))


def log_gradients_with_moments(
    operands: Sequence[Tensor], grad: Tensor, call: Call
) -> Sequence[Tensor]:
    """The gradients in log, with derivatives of their own."""
    points, arguments = _points(operands, call), _arguments(operands, call)
    flat = _MOMENT(points, grad / (1 + _MOMENT(points, None, *arguments)), *arguments)
    wholes = holders(operands)
    parts = flat.to(wholes[0].dtype).split([x.numel() for x in wholes])
    return held_like(operands, [part.view(x.shape) for part, x in zip(parts, wholes, strict=True)])


def _points(operands: Sequence[Tensor], call: Call) -> Tensor:
    flat = torch.cat([x.reshape(x.numel()) for x in holders(operands)])
    flat = flat.to(torch.promote_types(flat.dtype, torch.float64))
    if call.semiring == LOG.text:  # The tangent of -inf is often NaN, and would spread to all else.
        flat = torch.where(flat > -math.inf, flat, flat.detach())
    return flat[None]


def _arguments(operands: Sequence[Tensor], call: Call) -> tuple[Any, ...]:
    return [size for x in operands for size in (x.dim(), *x.shape)], *call


def _decoded(numbers: Sequence[int]) -> Shapes:
    rest = iter(numbers)
    return tuple(tuple(itertools.islice(rest, int(rank))) for rank in rest)


@torch.library.register_fake(_MOMENT, lib=REGISTRATIONS)
def _zeros(points: Tensor, grad: Tensor | None, shapes: Sequence[int], *call: Any) -> Tensor:
    if grad is not None:
        return points.new_zeros((*points.shape[:-2], points.shape[-1]))
    network = Call.of(call).network(_decoded(shapes))
    return points.new_zeros((*points.shape[:-2], *network.shape_of(network.output)))


@torch.library.impl(REGISTRATIONS, "_einsum_moment", "CompositeExplicitAutograd")
@modes.uncompiled
def _run(points: Tensor, grad: Tensor | None, numbers: Sequence[int], *arguments: Any) -> Tensor:
    call, shapes = Call.of(arguments), _decoded(numbers)
    result: Tensor = _zeros(points, grad, numbers, *call)
    is_change = grad is None and points.shape[-2] == 1
    if is_change or not result.numel() or 0 in call.network(shapes).sizes:
        return result
    batch, is_log = math.prod(points.shape[:-2]), call.semiring == LOG.text
    contraction = _batched(call.contraction(shapes, points), batch)
    contraction.check_cost(points.device)
    planes = _planes(points.reshape(batch, *points.shape[-2:]), is_log)
    totals = torch.zeros_like(planes)
    fields: dict[str, Any] = {}
    if grad is not None:
        own_shape = grad.shape[points.dim() - 2 :]
        fields = {"grad": grad.reshape(batch, *own_shape), "gradients": _split(totals, shapes)}
    kinds = (LogMoment, LogGradients) if is_log else (SumValue, SumGradients)
    task = kinds[grad is not None](points.dtype, points.dtype, planes=len(planes))
    budget = Options().budget(contraction, points.device, task)
    if is_log:
        found = with_shares(contraction, budget, _split(planes, shapes), Options(), **fields)
    else:
        with SliceDriver(contraction, budget, _split(planes, shapes), Options()) as driver:
            found = driver.accumulate(replace(task, **fields))
    if grad is None:
        return result.copy_(found[0].view(result.shape))
    # In log, an entry's own share of the directions is still to be multiplied in.
    own = (totals[:-1] * planes[1:].flip(0)).sum(0) if is_log else 0
    return result.copy_((totals[-1] + own).T.view(result.shape))


def _planes(points: Tensor, is_log: bool) -> Tensor:
    """(planes, entries, batch), as ChosenReducer in chosen_reducer.h describes them."""
    x, *directions = points.permute(1, 2, 0)
    planes: Tensor = x.new_zeros((2 ** len(directions), *x.shape))
    planes[0] = x
    for bit, direction in enumerate(directions):
        planes[2**bit] = direction
        if is_log:
            planes[2**bit + 1 : 2 ** (bit + 1)] = planes[1 : 2**bit] * direction
    return planes


def _split(planes: Tensor, shapes: Shapes) -> list[Tensor]:
    """A view for each operand, of shape (batch, *its own), and then the planes if there are any."""
    entries = planes.permute(2, 1, 0).squeeze(2)
    parts = entries.split([math.prod(shape) for shape in shapes], 1)
    batch, _, *rest = entries.shape
    return [x.view(batch, *own, *rest) for x, own in zip(parts, shapes, strict=True)]


def _varied(points: Tensor, row: int, direction: Tensor | None) -> Tensor:
    """The points of the derivative by a row: less that row if it is a direction, plus another."""
    rows = [points] if row == 0 else [points[..., :row, :], points[..., row + 1 :, :]]
    if direction is not None:
        rows.append(direction.unsqueeze(-2))
    return torch.cat(rows, -2)


def _backward(
    arguments: Sequence[Any], upstream: Tensor, saved: Sequence[Any], wanted: Sequence[bool]
) -> list[Tensor | None]:
    """The operator is holomorphic, and PyTorch's gradients are conjugate."""
    (points, grad), upstream = saved, upstream.conj()
    direction, weight = (None, upstream) if grad is None else (upstream, grad)
    gradients: list[Tensor | None] = [None, None]
    if wanted[0]:
        rows = range(points.shape[-2])
        each = [_MOMENT(_varied(points, row, direction), weight, *arguments) for row in rows]
        gradients[0] = torch.stack(each, -2).conj()
    if wanted[1]:
        gradients[1] = _MOMENT(_varied(points, 0, direction), None, *arguments).conj()
    return gradients


def _with_derivatives(
    keys: modes.DispatchKeySet, points: Tensor, grad: Tensor | None, *arguments: Any
) -> Any:
    def compute(*primals: Tensor | None) -> Any:
        return modes.redispatch(_MOMENT, keys, *primals, *arguments)

    def changes_by(primals: Sequence[Any], position: int, tangent: Tensor) -> list[Tensor]:
        at, weight = primals
        if position == 1:  # The operator is linear in grad.
            return [_MOMENT(at, tangent, *arguments)]
        rows = enumerate(tangent.unbind(-2))
        return [_MOMENT(_varied(at, row, x), weight, *arguments) for row, x in rows]

    return in_both_modes(compute, (points, grad), partial(_backward, arguments), changes_by)


register_derivatives(_MOMENT, _with_derivatives)


@torch.library.register_vmap(_MOMENT, lib=REGISTRATIONS)
def _mapped(info: Any, dims: Any, points: Tensor, grad: Tensor | None, *arguments: Any) -> Any:
    tensors = (
        x if x is None else expanded(stacked(x, dim), info.batch_size)
        for x, dim in zip((points, grad), dims, strict=False)
    )
    return _MOMENT(*tensors, *arguments), 0
