"""Answers what csrc/torch/user_semirings.cpp asks about a user's semiring."""

import sys
import threading
from collections.abc import Callable
from typing import Any

import torch

from torch_tropical._arguments import check_dtype
from torch_tropical._dtypes import nearest
from torch_tropical._semiring.definition import Definition
from torch_tropical._semiring.jit.cache import cached, digest_of_headers
from torch_tropical._semiring.jit.compilers import HostCompiler, Nvrtc
from torch_tropical._semiring.jit.source import OperandOrder, source_of
from torch_tropical._torch.library import REGISTRATIONS
from torch_tropical._torch.modes import untraced

ADDITIONS = "max", "min", "function", "sum", "logsumexp"
_ERRORS = threading.local()


def _addition_of(text: str, dtype: torch.dtype) -> int:
    definition = Definition.parse(text)
    check_dtype("a and b have", dtype, definition.name, definition.dtypes)
    return ADDITIONS.index(definition.addition)


def _zero_of(text: str, dtype: torch.dtype) -> float:
    return float(nearest(Definition.parse(text).zero, dtype))


def _compile(text: str, dtype: torch.dtype, target: str, order: int, kernel: str) -> int:
    """Returns the kernel's address."""
    compiler = Nvrtc(target) if target.startswith("sm_") else HostCompiler(target)
    source = source_of(Definition.parse(text), dtype, OperandOrder(order), compiler.header)
    version = sys.modules["torch_tropical"].__version__
    key = version, digest_of_headers(), *compiler.identity, source, kernel
    return compiler.load(cached(key, lambda: compiler.compile(source, kernel)))


def _register(schema: str, answer: Callable[..., object]) -> None:
    def kernel(*arguments: Any) -> object:
        try:
            return answer(*arguments)
        except (Exception, KeyboardInterrupt) as error:
            _ERRORS.message = str(error) or type(error).__name__
            return 0

    REGISTRATIONS.impl(REGISTRATIONS.define(schema), untraced(kernel), "CompositeExplicitAutograd")


_register("_addition_of(str text, ScalarType dtype) -> int", _addition_of)
_register("_zero_of(str text, ScalarType dtype) -> float", _zero_of)
_register("_compile(str text, ScalarType dtype, str target, int order, str name) -> int", _compile)
_register("_take_error() -> str", lambda: vars(_ERRORS).pop("message", ""))
