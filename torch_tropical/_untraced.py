"""For work on tensors of its own, such as planning, which no tracer or transform may see."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch
from torch.utils._python_dispatch import _disable_current_modes

from torch_tropical._dispatch import outside_compiler

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def untraced(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    def plainly(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        jit_state = torch._C._get_tracing_state()
        if jit_state:  # Setting it is an error beneath torch.func.
            torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
        try:
            with _disable_current_modes(), torch._C._DisableFuncTorch():
                return function(*args, **kwargs)
        finally:
            if jit_state:
                torch._C._set_tracing_state(jit_state)  # type: ignore[attr-defined]

    @functools.wraps(function)
    def wrapper(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return outside_compiler(plainly)(*args, **kwargs)

    return wrapper
