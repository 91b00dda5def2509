"""The semirings that have a closure, and the matrices that they take."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_tropical._arguments import check_tensor
from torch_tropical._dtypes import check_dtype, nearest
from torch_tropical._semirings import BUILT_IN, PathWeight, find_semiring, is_definition
from torch_tropical.jit._definition import Definition
from torch_tropical.jit._program import Program


@dataclass(frozen=True)
class PathSemiring:
    name: str  # As the operators take it.
    path_weight: PathWeight
    no_path: float
    empty_path: float

    @property
    def minimizes(self) -> bool:
        return self.no_path > 0

    @property
    def zero_is_no_path(self) -> bool:
        return self.path_weight != "product"

    def zero(self, dtype: torch.dtype) -> float:
        return nearest(self.no_path, dtype)

    def one(self, dtype: torch.dtype) -> float:
        return nearest(self.empty_path, dtype)

    def unbeatable(self, dtype: torch.dtype) -> float:
        """Where ever better paths end up."""
        return nearest(-math.inf if self.minimizes else math.inf, dtype)

    def worst(self, dtype: torch.dtype) -> float:
        """Nothing is worse, not even a negative product."""
        return dtype != torch.bool and nearest(math.inf if self.minimizes else -math.inf, dtype)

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
            means_no_path = self._zero_is_out_of_reach and weight == self.zero(dtype)
            if means_no_path or not limits.min <= weight <= limits.max:
                return int(weight)
        return None

    @property
    def _zero_is_out_of_reach(self) -> bool:
        return self.path_weight == "sum"


@dataclass(frozen=True)
class UserPathSemiring(PathSemiring):
    definition: Definition

    @property
    def minimizes(self) -> bool:
        return self.definition.add == "min"

    @property
    def sums(self) -> bool:
        return self.definition.addition == "function"

    @property
    def zero_is_no_path(self) -> bool:
        return math.isinf(self.no_path)

    @property
    def _zero_is_out_of_reach(self) -> bool:
        return self.definition.with_zero == self.no_path

    def worst(self, dtype: torch.dtype) -> float:
        return self.zero(dtype) if self.sums else super().worst(dtype)

    def add(self, s: Tensor, t: Tensor) -> Tensor:
        assert isinstance(self.definition.add, Program)
        return self.definition.add(s, t)

    def is_identity(self, x: Tensor) -> Tensor:
        return (x == self.zero(x.dtype)) | (x == self.one(x.dtype))

    def check_domain(self, tensors: Iterable[Tensor], what: str) -> None:
        """The laws cannot hold for an entry that loses to the zero."""
        if self.sums or self.zero_is_no_path:
            return
        is_worse = torch.gt if self.minimizes else torch.lt
        for x in tensors:
            zero, worst = self.zero(x.dtype), x.amax() if self.minimizes else x.amin()
            # A NaN hides the other entries.
            if not is_worse(worst, zero) | worst.isnan():
                continue
            if len(beyond := x[is_worse(x, zero)]) > 0:
                raise ValueError(
                    f"{what} holds {beyond[0].item()}, but {self.definition.name} takes nothing "
                    f"worse than its zero, {self.no_path}"
                )


_SEMIRINGS = {
    name: PathSemiring(name, algebra.path_weight, algebra.zero, algebra.one)
    for name, algebra in BUILT_IN.items()
    if algebra.path_weight != "defined" and algebra.one is not None
}
# It has no closure, but networks take it.
LOG = _SEMIRINGS.pop("log")


def find_path_semiring(name: str) -> PathSemiring:
    if is_definition(name) and (definition := find_semiring(name).definition):
        if definition.one is None:
            raise ValueError(
                f"the semiring {definition.name!r} was defined without one=, but networks and "
                "closure need it. It declares that multiply is associative and commutative, has "
                "that identity and distributes over add"
            )
        return UserPathSemiring(name, "defined", definition.zero, definition.one, definition)
    if not isinstance(name, str) or name not in _SEMIRINGS:
        raise ValueError(
            f"semiring is {name!r}, but the semirings with a closure are {', '.join(_SEMIRINGS)}"
        )
    return _SEMIRINGS[name]


def check_graph(w: Tensor, semiring: PathSemiring) -> None:
    """Checks all but the entries."""
    check_tensor("w", w)
    if w.layout != torch.strided or w.is_nested:
        raise RuntimeError(
            "w is sparse or otherwise not strided, but only dense tensors are accepted. "
            f"Convert it, with {semiring.no_path} for the missing edges"
        )
    if w.dim() < 2 or w.shape[-1] != w.shape[-2]:
        raise RuntimeError(f"w must have shape (..., n, n), but has {list(w.shape)}")
    algebra = find_semiring(semiring.name)
    check_dtype("w has", w.dtype, algebra.name, algebra.dtypes)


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
