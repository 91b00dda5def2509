"""Gives any function in the log semiring a temperature t: t * log(sum(exp(term / t)))."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_tropical._arguments import as_temperature, check_dense, check_dtype
from torch_tropical._dtypes import FLOATS, dtype_name, widened_dtype
from torch_tropical._semiring.semiring import LOG, MAX_PLUS, find_semiring
from torch_tropical._torch import modes
from torch_tropical._torch.autocast import autocast, entrywise, without_repeats

Temperature = float | Tensor | None
Operands = Sequence[Tensor | None]

# A division rounds each entry, and the weights feel that 1 / t times as much. Outside this range
# float64 is more accurate. It is often quicker too, since far fewer of its outputs need repair.
_SUITS_FLOAT32 = 2.0**-4, 2.0**16
# Entries this far below the largest float stay finite when many of them are added up.
_HEADROOM = 2.0**32
# A temperature's gradient is a difference of sums of entry / t. Below this it is all rounding.
_LEAST_WITH_GRADIENT = 2.0**-36
# Lower ones count as these, so that a gradient times the temperature does not underflow.
_LEAST = {torch.float32: 2.0**-64, torch.float64: 2.0**-512}


def check_takes_temperature(semiring: str) -> None:
    if semiring != LOG.text:
        raise ValueError(
            f"temperature is given, but the semiring is {find_semiring(semiring).name!r}. Only "
            "'log' has a temperature"
        )


def check_temperature(temperature: float | Tensor) -> float | None:
    """Gives the value of a number."""
    if not isinstance(temperature, Tensor):
        return as_temperature(temperature, "a number or a tensor")
    check_dense("temperature", temperature)
    if temperature.numel() != 1 or temperature.is_complex() or temperature.dtype == torch.bool:
        raise RuntimeError(
            f"temperature is {dtype_name(temperature.dtype)} of shape {list(temperature.shape)}, "
            "but must be one real number"
        )
    return None


def shown_temperature(temperature: Temperature) -> str:
    """The end of a layer's extra_repr."""
    if isinstance(temperature, Tensor):
        return f", temperature={temperature.detach()}"
    return "" if temperature is None else f", temperature={temperature}"


def at_temperature(
    function: Callable[..., Any], operands: Operands, temperature: Temperature
) -> Any:
    """`function(*operands, semiring)` computes in "log" or in "max_plus". None stands for 1.

    It returns the sums. Or it returns a tuple of those and of tensors that the temperature does
    not scale, such as probabilities, whose shapes start with that of the sums.
    """
    if temperature is None:
        return function(*operands, LOG.text)
    known = check_temperature(temperature)
    operands = [x if x is None else autocast(x) for x in operands]
    dtype, device = _dtype_and_device(operands)
    is_learned = isinstance(temperature, Tensor) and modes.may_be_differentiated(temperature)
    if isinstance(temperature, Tensor):
        known = _read(temperature, device)
    if known is not None and not is_learned and known in (0, 1):
        return function(*operands, LOG.text if known else MAX_PLUS.text)

    is_extreme = known is not None and not _SUITS_FLOAT32[0] <= known <= _SUITS_FLOAT32[1]
    working = torch.float64 if is_learned or is_extreme else widened_dtype(dtype)
    may_be_hard = (
        known is None or known < _LEAST[torch.float64] or _may_overflow(operands, working, known)
    )
    if known is not None and not may_be_hard and not is_learned:
        soft = _divided(function, operands, working, known)
    else:
        if isinstance(temperature, Tensor):
            given = temperature.reshape(()).to(device, torch.float64)
        else:
            given = torch.full((), known or 0, dtype=torch.float64, device=device)
        soft = _divided(function, operands, working, *_factors(given, working, is_learned))
        if may_be_hard:
            soft = _unless_hard(soft, _as_tuple(function(*operands, MAX_PLUS.text)), given)
    results = tuple(x.to(dtype) for x in soft)
    return results if len(results) > 1 else results[0]


def _dtype_and_device(operands: Operands) -> tuple[torch.dtype, torch.device]:
    """Scaling would hide a wrong dtype from the function's own checks."""
    first, *others = [x for x in operands if x is not None]
    check_dtype("the operands have", first.dtype, LOG.name, FLOATS)
    for x in others:
        if x.dtype != first.dtype or x.device != first.device:
            raise RuntimeError(
                "the operands must have the same dtype and device, but are "
                f"{dtype_name(first.dtype)} on {first.device} and "
                f"{dtype_name(x.dtype)} on {x.device}"
            )
    return first.dtype, first.device


def _read(temperature: Tensor, device: torch.device) -> float | None:
    """Its value, unless the host would wait for it or a trace would keep it as a constant."""
    if not temperature.is_cpu or not modes.is_eager((temperature,)):
        return None
    constant = temperature.detach()
    return as_temperature(constant.item()) if modes.can_read(constant, device) else None


def _may_overflow(operands: Operands, working: torch.dtype, temperature: float) -> bool:
    """As a mask of finfo.min would. Entries are only looked at where that costs no waiting."""
    limit = torch.finfo(working).max * min(temperature, 1) / _HEADROOM

    def is_within_limit(x: Tensor) -> bool:
        if torch.finfo(x.dtype).max <= limit:
            return True
        if not (x.is_cpu and modes.is_eager((x,)) and modes.can_read(x := x.detach(), x.device)):
            return False
        return not (without_repeats(x).nan_to_num(0, 0, 0).abs() > limit).any()

    return not all(x is None or is_within_limit(x) for x in operands)


def _factors(given: Tensor, working: torch.dtype, is_learned: bool) -> tuple[Tensor, Tensor | None]:
    """A constant, and 1 with the derivatives of t over that. Those of 1 / t could overflow."""
    scale = given.detach().clamp(_LEAST[working], torch.finfo(working).max)
    scale = torch.where(given == 0, 1, scale).to(working)
    if not is_learned:
        return scale, None
    return scale, torch.where(given >= _LEAST_WITH_GRADIENT, given, scale) / scale


def _divided(
    function: Callable[..., Any],
    operands: Operands,
    working: torch.dtype,
    scale: float | Tensor,
    ratio: Tensor | None = None,
) -> tuple[Tensor, ...]:
    def divided(x: Tensor) -> Tensor:
        return _where_finite(torch.div, x.to(working) / scale, ratio)

    # The ratio's gradient must come from every repeat of an expanded entry.
    each = (lambda x: entrywise(divided, x)) if ratio is None else divided
    sums, *others = _as_tuple(function(*[x if x is None else each(x) for x in operands], LOG.text))
    return _where_finite(torch.mul, sums, ratio) * scale, *others


def _where_finite(operation: Callable[..., Tensor], x: Tensor, ratio: Tensor | None) -> Tensor:
    """An infinity times its zero gradient would make that of the ratio NaN."""
    if ratio is None:
        return x
    is_finite = x.isfinite()
    return torch.where(is_finite, operation(torch.where(is_finite, x, 0), ratio), x)


def _unless_hard(
    soft: tuple[Tensor, ...], hard: tuple[Tensor, ...], given: Tensor
) -> tuple[Tensor, ...]:
    """The maximum is the answer at 0, and to within rounding wherever a division overflowed."""
    sums, best = soft[0].detach(), hard[0].detach()
    # A term that overflowed to -inf leaves a sum that is finite, but below the maximum.
    least = best - best.abs() * (4 * torch.finfo(best.dtype).eps)
    is_sound = (sums.isfinite() & (sums >= least)) | (sums == best) | best.isnan()
    # Only a huge temperature truly makes a sum of finite terms infinite.
    is_soft = torch.where(is_sound, given > 0, (given >= _HEADROOM) & (sums > 0))
    is_valid = (given >= 0) & given.isfinite()
    spoiled = torch.where(is_valid, 1, torch.nan)
    return tuple(
        torch.where(is_soft[(..., *[None] * (x.dim() - sums.dim()))], x, y) * spoiled
        for x, y in zip(soft, hard, strict=True)
    )


def _as_tuple(results: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return results if isinstance(results, tuple) else (results,)
