"""Checks a network's operands, and finds its value and best states, without derivatives."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_tropical._dtypes import check_dtype, dtype_name
from torch_tropical._path_semirings import LOG, PathSemiring, find_path_semiring
from torch_tropical._semirings import find_semiring
from torch_tropical.network._best_task import best_value
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._equation import wrong_operand
from torch_tropical.network._slices import Options
from torch_tropical.network._steps import MACHINES, kind_of
from torch_tropical.network._summing import log_value


def as_operands(operands: Sequence[Any]) -> tuple[Tensor, ...]:
    """Also does autocast's work, in a way that the compiler can trace."""
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = operands[0]
    for position, x in enumerate(operands):
        if not isinstance(x, Tensor):
            raise wrong_operand(position, x, "a tensor")
    kind = operands[0].device.type if operands else ""
    if kind in MACHINES and torch.is_autocast_enabled(kind):
        halves = torch.float16, torch.bfloat16
        return tuple([x.float() if x.dtype in halves else x for x in operands])
    return tuple(operands)


def check_operands(
    operands: Sequence[Tensor], semiring: str, keeps_states: bool = False
) -> PathSemiring:
    if keeps_states and semiring == LOG.name:
        raise ValueError(
            "semiring is 'log', which has no best assignment. Solve in max_plus, or call sample"
        )
    algebra = find_semiring(semiring)
    if keeps_states and not algebra.has_winner:
        raise ValueError(
            f"the semiring {algebra.name!r} adds by a function, so it has no best assignment. "
            "That needs add='max' or add='min'"
        )
    dtype, device = operands[0].dtype, operands[0].device
    for position, x in enumerate(operands):
        if x.layout != torch.strided or x.is_nested:
            raise RuntimeError(
                f"operand {position} is sparse or otherwise not strided, but only dense tensors "
                "are accepted. Convert it, with the semiring's zero for the missing entries"
            )
        if x.dtype != dtype or x.device != device:
            raise RuntimeError(
                f"the operands must have one dtype and device, but operand 0 is "
                f"{dtype_name(dtype)} on {device} and operand {position} is {dtype_name(x.dtype)} "
                f"on {x.device}"
            )
    check_dtype("the operands have", dtype, algebra.name, algebra.dtypes)
    return LOG if semiring == LOG.name else find_path_semiring(semiring)


def evaluate(
    contraction: Contraction,
    operands: Sequence[Tensor],
    semiring: PathSemiring,
    keeps_states: bool,
    options: Options,
) -> tuple[Tensor, Tensor | None]:
    """The value, and a row of states for each summed label."""
    like, network = operands[0], contraction.network
    if 0 in network.sizes:
        value = like.new_full(network.shape_of(network.output), semiring.zero(like.dtype))
        states = like.new_full((len(network.summed), *value.shape), -1, dtype=torch.int64)
        return value, states if keeps_states else None
    contraction.check_cost(kind_of(like.device))
    with torch.no_grad():
        if semiring is LOG:
            return log_value(contraction, operands, options), None
        return best_value(contraction, operands, semiring, keeps_states, options)
