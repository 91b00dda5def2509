"""Asks what autograd would do with a call, and calls the kernels beneath it.

Every call runs through here, so PyTorch's Python wrappers are bypassed and its names bound once.
"""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, is_grad_enabled
from torch._C import (
    _after_autograd_keyset,
    _any_requires_grad,
    _are_functorch_transforms_active,
    _AutoDispatchBelowAutograd,
    _is_tracing,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.overrides import has_torch_function

_PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter})
_INVALID_ARGUMENTS = "semiring is '", "the semiring adds by a function", "TORCH_TROPICAL_"
_Function = TypeVar("_Function", bound=Callable[..., Any])


def has_tangent(tensor: Tensor | None) -> bool:
    # Unpacking fails on the rest. They have no tangent, or get the kernels' own error.
    if (
        tensor is None
        or tensor.layout is not torch.strided
        or tensor.is_nested
        or tensor.is_inference()
    ):
        return False
    # The level is named, because a compiled graph enters it without telling Python.
    return torch._unpack_dual(tensor, 0)[1] is not None


def is_transformed(*tensors: Tensor) -> bool:
    """Whether forward mode or torch.func may want derivatives."""
    if _are_functorch_transforms_active():
        return any(x.is_floating_point() for x in tensors)
    return any(map(has_tangent, tensors))


def records_graph(*tensors: Tensor) -> bool:
    return is_grad_enabled() and _any_requires_grad(*tensors)


def may_be_differentiated(x: Tensor) -> bool:
    """Errs on the safe side, in a way that the compiler can trace."""
    return x.is_floating_point() and (
        (x.requires_grad and torch.is_grad_enabled())
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
    )


def is_eager(tensors: tuple[Tensor, ...]) -> bool:
    """Whether no compiler, tracer, override, transform or forward mode has a say in a call."""
    return not (
        is_compiling()
        or has_torch_function(tensors)
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _is_tracing()
    )


def are_plain(tensors: tuple[Tensor, ...]) -> bool:
    return _PLAIN_TYPES.issuperset(map(type, tensors))


def seem_untransformed(tensors: tuple[Tensor, ...]) -> bool:
    """Cheaper than is_transformed, but blind to forward mode inside a compiled graph."""
    return (
        forward_ad._current_level < 0
        and not _are_functorch_transforms_active()
        and are_plain(tensors)
    )


def can_skip_autograd(*tensors: Tensor) -> bool:
    """Whether the Autograd kernel would only pass the call on, which costs 10 microseconds."""
    return is_eager(tensors) and not records_graph(*tensors)


def outside_compiler(function: _Function) -> _Function:
    # Importing the compiler takes seconds. Asking whether it is tracing would miss the frames that
    # it picks up beneath torch.func's transforms.
    return torch.compiler.disable(function) if "torch._dynamo" in sys.modules else function


def _raise_as_own_type(error: RuntimeError) -> None:
    """Code built on the stable ABI cannot raise these types itself, or not on every PyTorch."""
    if str(error).startswith(_INVALID_ARGUMENTS):
        raise ValueError(str(error)) from None
    if str(error).startswith("CUDA out of memory"):
        raise torch.OutOfMemoryError(str(error)) from None
    if str(error) == "KeyboardInterrupt":  # While a user's kernel was compiled.
        raise KeyboardInterrupt from None


def below_autograd(operator: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        with _AutoDispatchBelowAutograd():
            return operator(*args, **kwargs)
    except RuntimeError as error:
        _raise_as_own_type(error)
        raise


def redispatch(operator: Any, keys: torch._C.DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
    try:  # Going through below_autograd would cost another microsecond.
        with _AutoDispatchBelowAutograd():
            return operator._handle.redispatch_boxed(keys & _after_autograd_keyset, *args, **kwargs)
    except RuntimeError as error:
        _raise_as_own_type(error)
        raise
