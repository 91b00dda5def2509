"""The dtypes of entries, their names in messages, and what stands for infinity in each."""

import math

import torch

HALVES = torch.float16, torch.bfloat16
FLOATS = *HALVES, torch.float32, torch.float64
COMPLEX = torch.complex64, torch.complex128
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


def widened_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which floats are accumulated."""
    return torch.promote_types(dtype, torch.float32)


def widened(x: torch.Tensor) -> torch.Tensor:
    return x.to(dtype=widened_dtype(x.dtype))
