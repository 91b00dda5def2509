"""Checks a network's operands, and runs the task that finds its value, without derivatives."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_tropical._arguments import check_alike, check_dense, check_dtype
from torch_tropical._dtypes import HALVES
from torch_tropical._semiring.semiring import (
    LOG,
    SUM_TIMES,
    Semiring,
    find_network_semiring,
    find_path_semiring,
)
from torch_tropical._torch.autocast import autocast
from torch_tropical.network._best_task import best_value, nothing_feasible
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._driver import Options
from torch_tropical.network._equation import wrong_operand
from torch_tropical.network._log_tasks import log_value
from torch_tropical.network._operands import Stacks, holders
from torch_tropical.network._sum_tasks import sum_value


def as_operands(operands: Sequence[Any]) -> Sequence[Tensor]:
    """Takes tensors or one list of them, and applies autocast."""
    if len(operands) == 1 and isinstance(operands[0], Stacks):
        return operands[0]
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = operands[0]
    for position, x in enumerate(operands):
        if not isinstance(x, Tensor):
            raise wrong_operand(position, x, "a tensor")
    return tuple([autocast(x) if x.dtype in HALVES else x for x in operands])


def check_operands(
    operands: Sequence[Tensor], semiring: str, keeps_states: bool = False
) -> Semiring:
    found = find_network_semiring(semiring)
    if keeps_states and found in (LOG, SUM_TIMES):
        raise ValueError(
            f"semiring is {semiring!r}, which has no best assignment. Solve in max_plus, or call "
            "sample"
        )
    if keeps_states and not found.has_winner:
        raise ValueError(
            f"the semiring {found.name!r} adds by a function, so it has no best assignment. "
            "That needs add='max' or add='min'"
        )
    dtype, device = operands[0].dtype, operands[0].device
    for position, x in enumerate(holders(operands)):  # Thousands of them must not each get a name.
        if x.layout != torch.strided or x.is_nested or x.dtype != dtype or x.device != device:
            check_dense(f"operand {position}", x)
            check_alike("operand 0", operands[0], f"operand {position}", x)
    check_dtype("the operands have", dtype, found.name, found.dtypes)
    return found if found in (LOG, SUM_TIMES) else find_path_semiring(semiring)


def evaluate(
    contraction: Contraction,
    operands: Sequence[Tensor],
    semiring: Semiring,
    keeps_states: bool,
    options: Options,
) -> tuple[Tensor, Tensor | None]:
    """The value, and a row of states for each summed label."""
    like, network = operands[0], contraction.network
    if 0 in network.sizes:
        value, states = nothing_feasible(network, like, semiring)
        return value, states if keeps_states else None
    contraction.check_cost(like.device)
    with torch.no_grad():
        if semiring is LOG:
            return log_value(contraction, operands, options), None
        if semiring is SUM_TIMES:
            return sum_value(contraction, operands, options), None
        return best_value(contraction, operands, semiring, keeps_states, options)
