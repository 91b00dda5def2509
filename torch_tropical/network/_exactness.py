"""Keeps a network's result from depending on its plan, through overflow or negative factors."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from torch_tropical._path_semirings import PathSemiring, dtype_name
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._groups import stacks_of

_HALVES = torch.float16, torch.bfloat16


def possible_dtypes(dtype: torch.dtype, operands: int) -> list[torch.dtype]:
    """Those in which the steps may run, the narrowest first. One step is a plain product."""
    if operands < 3 or dtype == torch.bool:
        return [dtype]
    if dtype.is_floating_point:
        return [torch.float32 if dtype in _HALVES else dtype]
    return [dtype, *(wide for wide in (torch.int32, torch.int64) if wide.itemsize > dtype.itemsize)]


def working_dtype(operands: Sequence[Tensor], semiring: PathSemiring) -> torch.dtype:
    dtypes = possible_dtypes(operands[0].dtype, len(operands))
    is_float = dtypes[0].is_floating_point
    if len(operands) < 3 or semiring.path_weight == "bottleneck":
        return operands[0].dtype
    if semiring.path_weight == "sum" and is_float:
        return dtypes[0]

    least, most = _ranges(operands, semiring)
    if semiring.path_weight == "product":
        if (lowest := min(least)) < 0:
            raise ValueError(
                f"an operand holds {lowest}, but max_times takes no negative entries in a network "
                "of three or more operands"
            )
        if is_float:
            return dtypes[0]
        # A product that saturates stays so, or becomes 0, as it would anyway. So int64 always does.
        bits = sum(math.log2(x) for x in most if x > 1)
        return next((x for x in dtypes if bits < 8 * x.itemsize - 2), torch.int64)

    bound = max(sum(x for x in most if x > 0), -sum(x for x in least if x < 0))
    if bound >= torch.iinfo(torch.int64).max:
        raise OverflowError(
            f"the operands' entries may add up to a size of {bound}, which does not fit in int64. "
            f"Use float64, or {semiring.zero(operands[0].dtype)} for what is forbidden"
        )
    return next(x for x in dtypes if bound < torch.iinfo(x).max)


def _ranges(operands: Sequence[Tensor], semiring: PathSemiring) -> tuple[list[float], list[float]]:
    """The least and the greatest entry of each operand, in any order, NaN and the zero aside."""
    ranges = []
    for _, stack in stacks_of(operands):
        ignored = (
            stack.isnan() if stack.is_floating_point() else stack == semiring.zero(stack.dtype)
        )
        rows = stack.masked_fill(ignored, 0).reshape(len(stack), -1)
        ranges.append(torch.stack(rows.aminmax(dim=1)))
    least, most = torch.cat(ranges, 1).tolist()
    return least, most


def narrowed(value: Tensor, dtype: torch.dtype, semiring: PathSemiring, operands: int) -> Tensor:
    """The value in the operands' dtype."""
    may_saturate = (
        operands >= 3 and semiring.path_weight == "product" and value.dtype == torch.int64
    )
    if may_saturate and value.max() == torch.iinfo(torch.int64).max:
        raise OverflowError("the network's value does not fit in int64. Use float64")
    if value.dtype == dtype:
        return value
    if not dtype.is_floating_point and (misfit := semiring.misfit(value, dtype)) is not None:
        raise OverflowError(
            f"the network's value is {misfit}, which does not fit in {dtype_name(dtype)}. "
            "Use a wider dtype"
        )
    return semiring.converted(value, dtype)


def with_signs_kept(
    contraction: Contraction, operands: Sequence[Tensor], semiring: PathSemiring
) -> tuple[Contraction, Sequence[Tensor]]:
    """Beside a negative factor the best entry is the least, so no operand may be reduced alone."""
    network = contraction.network
    if len(operands) != 2 or semiring.path_weight != "product":
        return contraction, operands
    left, right = map(set, network.inputs)
    alone = [
        label for label in left ^ right if label in network.summed and network.sizes[label] > 1
    ]
    if not alone or not any((x < 0).any() for x in operands):
        return contraction, operands
    added = [tuple(x for x in alone if x not in own) for own in (left, right)]
    inputs = tuple(new + own for new, own in zip(added, network.inputs, strict=True))
    expanded = [
        x.expand(*network.shape_of(new), *x.shape) for new, x in zip(added, operands, strict=True)
    ]
    shared = replace(network, inputs=inputs)
    return Contraction(shared, contraction.path, (), contraction.limits), expanded
