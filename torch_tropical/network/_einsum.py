"""The public functions einsum and plan."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_tropical._arguments import check_device, wrong_type
from torch_tropical._semiring.semiring import Semiring, as_text, find_network_semiring
from torch_tropical._torch.modes import untraced
from torch_tropical.network._equation import SizeError, parse, split_arguments
from torch_tropical.network._evaluation import as_operands
from torch_tropical.network._operator import EINSUM
from torch_tropical.network._order import from_positions, given_path
from torch_tropical.network._plan import Plan
from torch_tropical.network._plan_record import PlanRecord, as_limits, as_seconds, as_seed, as_shape


def einsum(
    *arguments: Any,
    semiring: str | Semiring = "max_plus",
    optimize: Any = "auto",
    memory_limit: int | None = None,
    max_terms: float | None = None,
    seed: int = 0,
    time_limit: float | None = None,
) -> Tensor:
    """:func:`torch.einsum` in a semiring: ``"ab,bc->ac"`` is :func:`matmul`.

    The arguments are an equation and its operands, or operands and their labels in turn, and then
    the output's labels: ``x, ["i", 7], y, [7, "k"], ["i", "k"]``. Each output's gradient marks one
    best assignment, or in ``log`` holds each entry's probability. The other arguments are those of
    :func:`plan`, whose result is cached.
    """
    text, given, names = split_arguments(arguments)
    operands = as_operands(given)
    if not operands:
        raise ValueError("the list of operands is empty")
    semiring = as_text(semiring)
    find_network_semiring(semiring)  # Refuses an unknown name before any planning.
    limits, seed, seconds = (
        as_limits(memory_limit, max_terms),
        as_seed(seed),
        as_seconds(time_limit),
    )
    path = None
    if isinstance(optimize, list | tuple):
        path = [tensor for pair in from_positions(optimize, len(operands)) for tensor in pair]
    elif not isinstance(optimize, str) or optimize != "auto" or seconds is not None:
        given_plan = plan(
            *arguments,
            optimize=optimize,
            memory_limit=memory_limit,
            max_terms=max_terms,
            seed=seed,
            time_limit=seconds,
        )
        return given_plan.contract(*operands, semiring=semiring)
    call = text, semiring, False, path, (), limits.memory, limits.terms, seed
    try:
        value: Tensor = EINSUM(operands, *call)[0]
    except SizeError as error:
        raise error.naming(names) from None
    return value


@untraced
def plan(
    *arguments: Any,
    optimize: Any = "auto",
    memory_limit: int | None = None,
    max_terms: float | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    dtype: torch.dtype | None = None,
    device: torch.device | str | None = None,
) -> Plan:
    """Chooses the order in which to contract a network, and slices it to fit the memory.

    Args:
        arguments: Those of :func:`einsum`. Shapes may stand in for the tensors.
        optimize: ``"auto"`` for the built-in planner, a path in opt_einsum's form, or an opt_einsum
            optimizer or its name.
        memory_limit: The bytes that a run may allocate. The default is half of the device's memory,
            or less where the process cannot get that much when the run starts.
        max_terms: A plan with more terms than this refuses to run. The default allows about two
            hours.
        seed: The same seed, limits and kind of device give the same plan.
        time_limit: The seconds after which the built-in planner settles for its best so far. The
            plan then depends on the clock.
        dtype: That of the operands. The default is the first tensor's, or PyTorch's default.
        device: Likewise.
    """
    text, operands, symbols = split_arguments(arguments)
    is_list = len(operands) == 1 and isinstance(operands[0], list | tuple)
    if is_list and any(isinstance(x, Tensor | list | tuple) for x in operands[0]):
        operands = tuple(operands[0])
    shapes = tuple(
        tuple(map(int, x.shape)) if isinstance(x, Tensor) else as_shape(x, position)
        for position, x in enumerate(operands)
    )
    equation = parse(text, tuple(map(len, shapes)))
    names = tuple(symbols.get(symbol, symbol) for symbol in equation.symbols)

    like = next((x for x in operands if isinstance(x, Tensor)), torch.empty(0))
    dtype = like.dtype if dtype is None else dtype
    if not isinstance(dtype, torch.dtype):
        raise wrong_type("dtype", dtype, "a torch.dtype")
    check_device(device)
    device = like.device if device is None else torch.device(device)
    planning = partial(given_path, optimize), as_limits(memory_limit, max_terms), as_seed(seed)
    return Plan(
        PlanRecord.planned(
            equation, names, shapes, *planning, dtype, device, as_seconds(time_limit)
        )
    )
