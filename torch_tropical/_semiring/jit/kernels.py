"""Answers what csrc/torch/user_semirings.cpp asks about a user's semiring."""

import struct
import sys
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

ADDITIONS = "max", "min", "function"


def _describe(text: str, dtype: torch.dtype) -> tuple[int, int]:
    definition = Definition.parse(text)
    check_dtype("a and b have", dtype, definition.name, definition.dtypes)
    (zero_bits,) = struct.unpack("q", struct.pack("d", nearest(definition.zero, dtype)))
    return ADDITIONS.index(definition.addition), zero_bits


def _compile(text: str, dtype: torch.dtype, target: str, order: int, kernel: str) -> tuple[int]:
    compiler = Nvrtc(target) if target.startswith("sm_") else HostCompiler(target)
    source = source_of(Definition.parse(text), dtype, OperandOrder(order), compiler.header)
    version = sys.modules["torch_tropical"].__version__
    key = version, digest_of_headers(), *compiler.identity, source, kernel
    return (compiler.load(cached(key, lambda: compiler.compile(source, kernel))),)


def _register(name: str, answer: Callable[..., tuple[int, ...]]) -> None:
    """The schema returns text: the numbers, or "!" and the message of an error."""

    def kernel(*arguments: Any) -> str:
        try:
            return " ".join(map(str, answer(*arguments)))
        except (Exception, KeyboardInterrupt) as error:
            return f"!{str(error) or type(error).__name__}"

    REGISTRATIONS.impl(name, untraced(kernel), "CompositeExplicitAutograd")


_register("_describe_semiring", _describe)
_register("_compile_kernel", _compile)
