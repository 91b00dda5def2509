"""The checks of arguments that several functions share, each with its one wording."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_tropical._dtypes import dtype_name


def wrong_type(name: str, value: object, wanted: str) -> TypeError:
    is_short = value is None or (isinstance(value, str) and len(value) < 40)
    found = repr(value) if is_short else type(value).__name__
    return TypeError(f"{name} is {found}, but must be {wanted}")


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise wrong_type(name, value, "a tensor")


def check_flag(name: str, value: Any) -> None:
    """Takes 0, 1 and NumPy's bools too. A misplaced string or list would silently count as true."""
    if isinstance(value, bool):
        return
    is_scalar = isinstance(value, int) or getattr(value, "shape", None) == ()
    if not (is_scalar and value in (0, 1)):
        raise wrong_type(name, value, "True or False")


def check_integer(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | torch.SymInt | numbers.Integral):
        raise wrong_type(name, value, "an integer")


def as_count(name: str, value: Any, least: int = 0) -> int:
    check_integer(name, value)
    if value < least:
        raise ValueError(f"{name} is {value}, but must be {least} or more")
    return int(value)


def as_temperature(value: Any, wanted: str = "a number") -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | numbers.Real):
        raise wrong_type("temperature", value, wanted)
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"temperature is {value}, but must be finite and 0 or more")
    return float(value)


def check_choice(name: str, value: object, accepted: Sequence[str]) -> None:
    if not isinstance(value, str):
        raise wrong_type(name, value, f"one of {', '.join(accepted)}")
    if value not in accepted:
        raise ValueError(f"{name} is {value!r}, but the accepted {name}s are {', '.join(accepted)}")


def check_device(device: object) -> None:
    """None passes. Tensor.to would also take a dtype, or another tensor."""
    if isinstance(device, bool) or not isinstance(device, torch.device | str | int | None):
        raise wrong_type("device", device, "a torch.device or its name")


def check_dense(name: str, x: Tensor) -> None:
    check_tensor(name, x)
    if x.layout != torch.strided or x.is_nested:
        raise RuntimeError(
            f"{name} is sparse or otherwise not strided, but only dense tensors are accepted. "
            "Convert it, with the semiring's zero for the missing entries"
        )


def check_alike(name: str, x: Tensor, other_name: str, other: Tensor) -> None:
    if x.device != other.device:
        raise RuntimeError(
            f"{name} and {other_name} must be on the same device, but {name} is on {x.device} and "
            f"{other_name} is on {other.device}"
        )
    if x.dtype != other.dtype:
        raise RuntimeError(
            f"{name} and {other_name} must have the same dtype, but {name} is "
            f"{dtype_name(x.dtype)} and {other_name} is {dtype_name(other.dtype)}"
        )


def check_dtype(
    who_has: str, dtype: torch.dtype, semiring: str, accepted: Sequence[torch.dtype], hint: str = ""
) -> None:
    if dtype not in accepted:
        where = semiring and f" in {semiring}"
        raise RuntimeError(
            f"{who_has} dtype {dtype_name(dtype)}, but the accepted dtypes{where} are "
            f"{', '.join(map(dtype_name, accepted))}{hint}"
        )
