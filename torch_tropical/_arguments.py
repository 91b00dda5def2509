"""Refuses an argument of the wrong type, before it can be taken for something else."""

import numbers
from typing import Any

import torch
from torch import Tensor


def wrong_type(name: str, value: object, wanted: str) -> TypeError:
    is_short = value is None or (isinstance(value, str) and len(value) < 40)
    found = repr(value) if is_short else type(value).__name__
    return TypeError(f"{name} is {found}, but must be {wanted}")


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise wrong_type(name, value, "a tensor")


def check_flag(name: str, value: Any) -> None:
    """Any text, list or semiring would count as true. 0, 1 and NumPy's bools do say which."""
    if isinstance(value, bool):
        return
    is_scalar = isinstance(value, int) or getattr(value, "shape", None) == ()
    if not (is_scalar and value in (0, 1)):
        raise wrong_type(name, value, "True or False")


def check_integer(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | torch.SymInt | numbers.Integral):
        raise wrong_type(name, value, "an integer")
