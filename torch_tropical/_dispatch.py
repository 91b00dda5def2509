"""Asks what autograd would do with a call, and calls the kernels beneath it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad


def has_tangent(tensor: Tensor | None) -> bool:
    # unpack_dual fails on the rest. They have no tangent, or get the kernels' own error.
    if (
        tensor is None
        or tensor.layout != torch.strided
        or tensor.is_nested
        or tensor.is_inference()
    ):
        return False
    # The level is named, because a compiled graph enters it without telling Python.
    return forward_ad.unpack_dual(tensor, level=0).tangent is not None


def is_transformed(*tensors: Tensor) -> bool:
    """Whether forward mode or torch.func may want derivatives."""
    if torch._C._are_functorch_transforms_active():
        return any(x.is_floating_point() for x in tensors)
    return any(map(has_tangent, tensors))


def records_graph(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)


def can_skip_autograd(*tensors: Tensor) -> bool:
    """Whether the Autograd kernel would only pass the call on, which costs 10 microseconds."""
    return not (
        torch.compiler.is_compiling()
        or torch.overrides.has_torch_function(tensors)
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or records_graph(*tensors)
    )


def below_autograd(operator: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        with torch._C._AutoDispatchBelowAutograd():
            return operator(*args, **kwargs)
    except RuntimeError as error:
        # Code built on the stable ABI cannot raise this type itself.
        if str(error).startswith("CUDA out of memory"):
            raise torch.OutOfMemoryError(str(error)) from None
        raise


def redispatch(operator: Any, keys: torch._C.DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
    lower_keys = keys & torch._C._after_autograd_keyset
    return below_autograd(operator.redispatch, lower_keys, *args, **kwargs)
