"""The semirings that have a closure, and the matrices that they take."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

_NUMBERS = (
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.int8, torch.int16, torch.int32, torch.int64),
)


@dataclass(frozen=True)
class PathSemiring:
    name: str
    path_weight: Literal["sum", "product", "bottleneck"]
    no_path: float
    empty_path: float

    @property
    def minimizes(self) -> bool:
        return self.no_path > 0

    def zero(self, dtype: torch.dtype) -> float:
        return _nearest(self.no_path, dtype)

    def one(self, dtype: torch.dtype) -> float:
        return _nearest(self.empty_path, dtype)

    def unbeatable(self, dtype: torch.dtype) -> float:
        """Where ever better paths end up."""
        return _nearest(-math.inf if self.minimizes else math.inf, dtype)

    def worst(self, dtype: torch.dtype) -> float:
        """Nothing is worse, not even a negative product."""
        return dtype != torch.bool and _nearest(math.inf if self.minimizes else -math.inf, dtype)

    def converted(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """A contiguous copy. Each integer dtype has its own number for the zero."""
        copy = x.to(dtype, memory_format=torch.contiguous_format, copy=True)
        if self.zero(x.dtype) != self.zero(dtype):
            copy.masked_fill_(x == self.zero(x.dtype), self.zero(dtype))
        return copy

    def misfit(self, weights: Tensor, dtype: torch.dtype) -> int | None:
        """A weight that a narrower integer dtype cannot hold, if there is one."""
        limits = torch.iinfo(dtype)
        for weight in torch.stack(weights.aminmax()).tolist():
            means_no_path = self.path_weight == "sum" and weight == self.zero(dtype)
            if means_no_path or not limits.min <= weight <= limits.max:
                return int(weight)
        return None


_SEMIRINGS = {
    semiring.name: semiring
    for semiring in (
        PathSemiring("max_plus", "sum", -math.inf, 0),
        PathSemiring("min_plus", "sum", math.inf, 0),
        PathSemiring("max_times", "product", 0, 1),
        PathSemiring("max_min", "bottleneck", -math.inf, math.inf),
        PathSemiring("min_max", "bottleneck", math.inf, -math.inf),
        PathSemiring("or_and", "bottleneck", False, True),
    )
}

# It has no closure, but networks take it.
LOG = PathSemiring("log", "sum", -math.inf, 0)


def _nearest(value: float, dtype: torch.dtype) -> float:
    if dtype.is_floating_point or math.isfinite(value):
        return value
    return torch.iinfo(dtype).max if value > 0 else torch.iinfo(dtype).min


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def find_path_semiring(name: str) -> PathSemiring:
    if not isinstance(name, str) or name not in _SEMIRINGS:
        raise ValueError(
            f"semiring is {name!r}, but the semirings with a closure are {', '.join(_SEMIRINGS)}"
        )
    return _SEMIRINGS[name]


def check_graph(w: Tensor, semiring: PathSemiring) -> None:
    """Checks all but the entries."""
    if not isinstance(w, Tensor):
        raise TypeError(f"w is {type(w).__name__}, but must be a tensor")
    if w.layout != torch.strided or w.is_nested:
        raise RuntimeError(
            "w is sparse or otherwise not strided, but only dense tensors are accepted. "
            f"Convert it, with {semiring.no_path} for the missing edges"
        )
    if w.dim() < 2 or w.shape[-1] != w.shape[-2]:
        raise RuntimeError(f"w must have shape (..., n, n), but has {list(w.shape)}")
    accepted = (torch.bool,) if semiring.name == "or_and" else _NUMBERS
    if w.dtype not in accepted:
        raise RuntimeError(
            f"w has dtype {dtype_name(w.dtype)}, but the accepted dtypes in {semiring.name} are "
            f"{', '.join(map(dtype_name, accepted))}"
        )


def check_entries(w: Tensor, semiring: PathSemiring) -> None:
    if not w.is_floating_point() and semiring.path_weight != "product":
        return
    least, most = torch.stack(w.aminmax()).tolist()
    if math.isnan(least):
        raise ValueError(f"w holds NaN, but must hold weights, and {semiring.no_path} for no edge")
    unbeatable = semiring.unbeatable(torch.float64)
    if semiring.path_weight != "bottleneck" and unbeatable in (least, most):
        raise ValueError(
            f"w holds {unbeatable}, but {semiring.name} takes finite weights, and "
            f"{semiring.no_path} for no edge"
        )
    if semiring.path_weight == "product" and least < 0:
        raise ValueError(f"w holds {least}, but a closure in max_times takes no negative weights")
