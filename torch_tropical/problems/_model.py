"""A problem's variables and tables, apart from the present values of its weights."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from torch_tropical._dtypes import nearest
from torch_tropical.problems._weights import Vector

Scope = tuple[int, ...]
# Matrices by the name of their vector: a row for each weight, and a column for each member of the
# batch, or a single one for them all.
Named = dict[str, Tensor]


@dataclass(frozen=True)
class Helper:
    """The name in ``Problem.tables`` of a variable that only follows from the others."""

    number: int


@dataclass(frozen=True)
class Factors:
    """Tables of one shape. Each is its own weight times the pattern, less what is forbidden.

    Without a pattern every entry has a weight of its own, and without weights all are 0.
    """

    scopes: Tensor  # A row of labels for each table, on the CPU.
    shape: tuple[int, ...]
    weights: str | None = None
    positions: slice | list[int] | None = None  # In that vector, unless it is all of them.
    pattern: Tensor | None = None
    forbidden: Tensor | None = None

    def spread(self, named: Named) -> Tensor:
        """(tables, *shape, columns), with size 1 where the pattern has the sizes."""
        assert self.weights is not None
        rows = (
            named[self.weights] if self.positions is None else named[self.weights][self.positions]
        )
        shape = self.shape if self.pattern is None else (1,) * len(self.shape)
        return rows.view(len(self.scopes), *shape, rows.shape[1])


class Reading(NamedTuple):
    """The weights and the evidence as they are now, with the batch as columns."""

    batch: torch.Size
    weights: Named  # 0 where they are infinite.
    is_infinite: Named
    evidence: Tensor
    beta: Tensor | None

    @property
    def columns(self) -> int:
        return self.batch.numel()

    def unflattened(self, x: Tensor) -> Tensor:
        """Reverses the dimensions, and turns the columns into the batch."""
        x = x.expand(*x.shape[:-1], self.columns).permute(*reversed(range(x.dim())))
        return x.reshape((*self.batch, *x.shape[1:]))


class Wiring(Protocol):
    """A Circuit."""

    def wired(self, early: Set[int]) -> tuple[list[Factors], list[int], list[int]]: ...


@dataclass(frozen=True)
class Model:
    """A label is a position in `sizes`, which has the variables and then the helpers.

    A score is a value, negated if the model minimizes.
    """

    variables: Sequence[Hashable]
    sizes: Sequence[int]
    factors: Sequence[Factors]
    vectors: Mapping[str, Vector]
    minimizes: bool = False
    has_spins: bool = False  # Whether the states 0 and 1 show as -1 and 1.
    device: torch.device | None = None  # Where no weight is a tensor.
    has_exact_ties: bool = True  # Not so for the logarithms of probabilities.
    cutoff: int | None = None  # A value from here up counts as infeasible.
    circuit: Wiring | None = None  # What made the factors, if they have helpers.

    @property
    def sign(self) -> int:
        return -1 if self.minimizes else 1

    @property
    def table_count(self) -> int:
        return sum(len(x.scopes) for x in self.factors)

    def reading(self, inputs: Sequence[Tensor]) -> Reading:
        """`inputs` has each vector, the observed states, and any β with a last dimension of 1."""
        try:
            batch = broadcast(x.shape[:-1] for x in inputs)
        except RuntimeError:
            names = *(x.name for x in self.vectors.values()), "the given states", "beta"
            pairs = zip(names, inputs, strict=False)
            found = (f"{name} {list(x.shape[:-1])}" for name, x in pairs if x.dim() > 1)
            raise ValueError(
                f"the batches do not broadcast: {', '.join(dict.fromkeys(found))}"
            ) from None

        def in_columns(x: Tensor) -> Tensor:
            if x.shape[:-1].numel() == 1:
                return x.reshape(x.shape[-1], 1)
            return x.expand(*batch, x.shape[-1]).reshape(batch.numel(), x.shape[-1]).T.contiguous()

        matrices, weights, is_infinite = list(map(in_columns, inputs)), {}, {}
        for (name, vector), x in zip(self.vectors.items(), matrices, strict=False):
            if vector.infinity is not None and vector.may_be_infinite(x.dtype):
                is_infinite[name] = x == nearest(vector.infinity, x.dtype)
            weights[name] = x.masked_fill(is_infinite[name], 0) if name in is_infinite else x
        evidence, *beta = matrices[len(weights) :]
        return Reading(batch, weights, is_infinite, evidence, beta[0] if beta else None)

    def stack(self, factors: Factors, scores: Named, reading: Reading) -> Tensor:
        """(tables, *shape, columns), in the dtype and on the device that the scores share."""
        like = next(iter(scores.values()))
        pattern = (
            None
            if factors.pattern is None
            else factors.pattern.to(like, non_blocking=True)[..., None]
        )
        zero = nearest(-math.inf, like.dtype)
        if factors.weights is None:
            stack = torch.zeros((), dtype=like.dtype, device=like.device)
            stack = stack.expand(len(factors.scopes), *factors.shape, 1)
        else:
            stack = factors.spread(scores) if pattern is None else factors.spread(scores) * pattern
        if factors.weights in reading.is_infinite:
            is_broken = factors.spread(reading.is_infinite).to(like.device)
            if pattern is not None:  # An infinite gain must be taken, and such a cost avoided.
                is_broken = is_broken & ((pattern != 0) if self.minimizes else (pattern == 0))
            stack = torch.where(is_broken, zero, stack)
        if factors.forbidden is not None:
            stack = stack.masked_fill(factors.forbidden.to(like.device)[..., None], zero)
        return stack

    def terms(self, weights: Named, states: Tensor, dtype: torch.dtype) -> Tensor:
        """What each weighted table adds to the value. The states are (labels, k, columns)."""
        terms = [states.new_zeros((0, *states.shape[1:]), dtype=dtype)]
        for factors in self.factors:
            if factors.weights is None:
                continue
            places = states.new_zeros((len(factors.scopes), *states.shape[1:]))
            chosen = states[factors.scopes.to(states.device)].unbind(1)
            for state, size in zip(chosen, factors.shape, strict=True):
                places = torch.add(state, places, alpha=size)
            own = factors.spread(weights)
            own = own.reshape(len(own), math.prod(own.shape[1:-1]), own.shape[-1])
            if factors.pattern is None:
                terms.append(own.take_along_dim(places, 1).to(dtype))
            else:
                terms.append(
                    own.to(dtype) * factors.pattern.to(own.device, dtype).flatten()[places]
                )
        return torch.cat(terms)


def broadcast(shapes: Iterable[torch.Size]) -> torch.Size:
    """torch.broadcast_shapes imports SymPy, which takes longer than most files do."""
    if len(distinct := set(shapes)) == 1:
        return distinct.pop()
    point = torch.empty((), device="cpu")
    common: torch.Size = torch.broadcast_tensors(*map(point.expand, distinct))[0].shape
    return common


def scopes_of(scopes: Sequence[Sequence[int]], rank: int) -> Tensor:
    return torch.tensor(scopes, dtype=torch.int64, device="cpu").view(len(scopes), rank)


def pattern_of(entries: Iterable[object]) -> Tensor:
    return torch.tensor(entries, device="cpu")


def tabulated(
    sizes: Sequence[int], scopes: Sequence[Scope], entries: Tensor, infinity: float
) -> tuple[list[Factors], dict[str, Vector]]:
    """`entries` holds one table after another, each with its last variable running fastest."""
    by_shape: defaultdict[Scope, list[tuple[Scope, Tensor]]] = defaultdict(list)
    lengths = [math.prod(sizes[v] for v in scope) for scope in scopes]
    for scope, table in zip(scopes, entries.split(lengths), strict=True):
        # Variables of one state could take a table past the dimensions that a tensor may have.
        varying = tuple(v for v in scope if sizes[v] > 1)
        by_shape[tuple(sizes[v] for v in varying)].append((varying, table))
    factors, start = [], 0
    for shape, group in by_shape.items():
        positions = slice(start, start := start + len(group) * math.prod(shape))
        own = scopes_of([scope for scope, _ in group], len(shape))
        factors.append(Factors(own, shape, "tables", positions))
    if len(by_shape) > 1:
        entries = torch.cat([table for group in by_shape.values() for _, table in group])
    vector = Vector("tables", entries)
    vector.infinity = infinity
    return factors, {"tables": vector}
