"""The operators of csrc/torch/dtw.h under tracing, autocast and vmap."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_tropical._dtypes import widened_dtype
from torch_tropical._matmul.vmap import stacked
from torch_tropical._torch.autocast import register_autocast
from torch_tropical._torch.library import OPERATORS

DTW = OPERATORS._dtw.default
DTW_WITH_STEPS = OPERATORS._dtw_with_steps.default
DTW_GRADIENT = OPERATORS._dtw_gradient.default
DTW_VISITS = OPERATORS._dtw_visits.default


@torch.library.register_fake(DTW)
def _fake_distances(cost: Tensor, *_: Any) -> Tensor:
    return cost.new_empty(cost.shape[0])


@torch.library.register_fake(DTW_WITH_STEPS)
def _fake_with_steps(
    cost: Tensor, _rows: Any, _columns: Any, temperature: float, _band: Any
) -> tuple[Tensor, Tensor]:
    size, dtype = (2, widened_dtype(cost.dtype)) if temperature > 0 else (1, torch.uint8)
    return _fake_distances(cost), cost.new_empty(*cost.shape, size, dtype=dtype)


@torch.library.register_fake(DTW_GRADIENT)
def _fake_gradient(grad: Tensor, _steps: Tensor, cost: Tensor, *_: Any) -> Tensor:
    return grad.new_empty(cost.shape)


@torch.library.register_fake(DTW_VISITS)
def _fake_visits(amounts: Tensor, *_: Any) -> Tensor:
    return amounts.new_empty(amounts.shape)


def _batched(operator: Any, info: Any, dims: tuple[int | None, ...], *arguments: Any) -> Any:
    """One call on a longer batch. Every tensor has the batch as its first dimension."""
    sizes = info.batch_size, stacked(arguments[0], dims[0]).shape[1]

    def joined(x: Any, dim: int | None) -> Any:
        if not isinstance(x, Tensor):
            return x
        x = stacked(x, dim)
        return x.expand(info.batch_size, *x.shape[1:]).flatten(0, 1)

    results = operator(*map(joined, arguments, dims))
    if isinstance(results, Tensor):
        return results.unflatten(0, sizes), 0
    return tuple(x.unflatten(0, sizes) for x in results), (0, 0)


for _operator in DTW, DTW_WITH_STEPS, DTW_GRADIENT, DTW_VISITS:
    torch.library.register_vmap(_operator, partial(_batched, _operator))
register_autocast(DTW)
