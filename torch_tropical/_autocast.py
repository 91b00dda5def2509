"""Under autocast the product runs in float32, because half precision makes false ties.

As in PyTorch, a call with out= is left alone.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet

from torch_tropical._dispatch import can_skip_autograd
from torch_tropical._library import LOG_PRODUCT, PRODUCTS, REGISTRATIONS


def _in_float32(x: Any) -> Any:
    if not isinstance(x, Tensor) or x.dtype not in (torch.float16, torch.bfloat16):
        return x
    # An expanded operand stays so, unless each copy has its own derivative or a trace is made.
    if type(x) is Tensor and x.layout == torch.strided and can_skip_autograd(x) and 0 in x.stride():
        distinct = x[tuple(slice(None if stride else 1) for stride in x.stride())]
        return distinct.float().expand(x.shape)
    return x.float()


def _autocast(operator: Any, own_key: DispatchKeySet, *args: Any, **options: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(own_key):
        return operator(*map(_in_float32, args), **options)


for _operator in (*PRODUCTS, LOG_PRODUCT):
    for _key in DispatchKey.AutocastCPU, DispatchKey.AutocastCUDA:
        REGISTRATIONS.impl(
            _operator, partial(_autocast, _operator, DispatchKeySet(_key)), _key.name
        )
