"""The dtypes of entries, their names in messages, and their numbers for the infinities."""

import math
from collections.abc import Sequence

import torch

FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
INTEGERS = torch.int8, torch.int16, torch.int32, torch.int64


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def nearest(number: float, dtype: torch.dtype) -> float:
    """For an integer dtype an int, which promotes no tensor. Its extremes stand for ±inf."""
    if dtype.is_floating_point:
        return number
    if math.isfinite(number):
        return int(number)
    return torch.iinfo(dtype).max if number > 0 else torch.iinfo(dtype).min


def check_dtype(
    who_has: str, dtype: torch.dtype, semiring: str, accepted: Sequence[torch.dtype], hint: str = ""
) -> None:
    if dtype not in accepted:
        raise RuntimeError(
            f"{who_has} dtype {dtype_name(dtype)}, but the accepted dtypes in {semiring} are "
            f"{', '.join(map(dtype_name, accepted))}{hint}"
        )
