"""Checks a network's operands, and finds its value and best states, without derivatives."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_tropical._dtypes import check_dtype, dtype_name
from torch_tropical._path_semirings import LOG, PathSemiring, UserPathSemiring, find_path_semiring
from torch_tropical._semirings import find_semiring
from torch_tropical._user_exactness import marking_overflow
from torch_tropical.network._budget import Budget, Dtypes
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._equation import wrong_operand
from torch_tropical.network._exactness import (
    converted,
    copied,
    narrowed,
    with_signs_kept,
    working_dtype,
)
from torch_tropical.network._execution import execute
from torch_tropical.network._precision import adds_slices, goal_of, precise_budget
from torch_tropical.network._results import Results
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
    contraction: Contraction, operands: Sequence[Tensor], semiring: PathSemiring, options: Options
) -> Results:
    like = operands[0]
    zero = semiring.zero(like.dtype)
    if 0 in contraction.network.sizes:
        value, states = Results.allocate(contraction.network, like, options.keeps_states)
        return Results(value.fill_(zero), None if states is None else states.fill_(-1))

    contraction.check_cost(kind_of(like.device))
    with torch.no_grad():
        if semiring is LOG:
            return Results(log_value(contraction, operands, options))
        dtype = working_dtype(operands, semiring, contraction.limits.memory_on(like.device))
        budget, shared, operands = _prepared(contraction, operands, dtype, semiring, options)
        dtype, in_logarithms = budget.dtypes.working, budget.dtypes.in_logarithms
        adding = find_path_semiring("max_plus") if in_logarithms else semiring
        if isinstance(semiring, UserPathSemiring) and len(operands) > 2:
            adding = marking_overflow(semiring, dtype)
        value, states = execute(shared, operands, budget, adding, options)
        if in_logarithms:
            value.exp2_()
        if states is not None and semiring.zero_is_no_path:
            states.masked_fill_(value == semiring.zero(dtype), -1)
        return Results(narrowed(value, like.dtype, semiring, len(operands)), states)


def _prepared(
    contraction: Contraction,
    operands: Sequence[Tensor],
    dtype: torch.dtype,
    semiring: PathSemiring,
    options: Options,
) -> tuple[Budget, Contraction, Sequence[Tensor]]:
    """With the operands as the steps take them: in this dtype, unless floats need more."""
    like = operands[0]
    usual = Dtypes(like.dtype, dtype, adds_slices=adds_slices(semiring.name, dtype))
    contraction, operands = with_signs_kept(contraction, operands, semiring)
    budget_for = partial(options.budget, contraction, like.device)
    budget = precise_budget(contraction, operands, goal_of(semiring.name), usual, budget_for)
    if not budget.dtypes.in_logarithms:
        return budget, contraction, converted(operands, budget.dtypes.working, semiring)
    logarithms = copied(operands, torch.float64)
    torch._foreach_log2_(logarithms)
    return budget, contraction, logarithms
