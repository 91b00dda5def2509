"""The one rule for autocast: half precision becomes float32, because it makes false ties."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet

from torch_tropical._dtypes import HALVES
from torch_tropical._torch.library import REGISTRATIONS
from torch_tropical._torch.modes import can_skip_autograd


def without_repeats(x: Tensor) -> Tensor:
    """Undoes expand. Gradients must not pass through: the first repeat would get them all."""
    return x[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in x.stride())]


def entrywise(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Keeps an expanded tensor expanded, except under autograd or tracing."""
    if can_skip_autograd(x) and type(x) is Tensor and x.layout == torch.strided and 0 in x.stride():
        return function(without_repeats(x)).expand(x.shape)
    return function(x)


def is_autocast(x: Tensor) -> bool:
    if x.dtype not in HALVES or x.device.type not in ("cpu", "cuda"):
        return False
    return torch.is_autocast_enabled(x.device.type)


def autocast(x: Tensor) -> Tensor:
    """Applies the rule in plain Python, which torch.compile can trace."""
    return entrywise(Tensor.float, x) if is_autocast(x) else x


def register_autocast(operator: Any) -> None:
    """Applies the rule in the dispatcher, for programs that call the operator directly."""

    def kernel(own_key: DispatchKeySet, *args: Any, **options: Any) -> Any:
        cast = [autocast(x) if isinstance(x, Tensor) else x for x in args]
        with torch._C._ExcludeDispatchKeyGuard(own_key):
            return operator(*cast, **options)

    for key in DispatchKey.AutocastCPU, DispatchKey.AutocastCUDA:
        REGISTRATIONS.impl(operator, partial(kernel, DispatchKeySet(key)), key.name)
