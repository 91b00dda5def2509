"""Which of a model's tables make the network, once the observed variables are taken out."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from torch_tropical._dtypes import nearest
from torch_tropical.network._network import Network
from torch_tropical.problems._model import Factors, Model, Named, Reading, Scope, broadcast


@dataclass(frozen=True)
class Part:
    """Some tables of one Factors, which have their observed variables in the same dimensions."""

    factors: Factors
    rows: Tensor | None  # Which of them, unless all.
    observed: tuple[tuple[int, Tensor], ...]  # Each such dimension, with the rows of the evidence.
    scopes: Tensor  # The labels that are left.

    def only(self, is_kept: Tensor) -> "Part":
        if is_kept.all():
            return self
        rows = is_kept.nonzero()[:, 0]
        observed = tuple((dim, own[rows]) for dim, own in self.observed)
        own_rows = rows if self.rows is None else self.rows[rows]
        return Part(self.factors, own_rows, observed, self.scopes[rows])

    def of(self, stack: Tensor, evidence: Tensor) -> Tensor:
        if self.rows is not None:
            stack = stack[self.rows.to(stack.device)]
        for dim, rows in reversed(self.observed):
            states = evidence[rows.to(evidence.device)].to(stack.device)
            states = states.view(len(rows), *[1] * (stack.dim() - 2), states.shape[1])
            stack = stack.take_along_dim(states, 1 + dim).squeeze(1 + dim)
        return stack


class Layout:
    """With `sets_aside`, the variables that no table joins to another stay out of the network.

    A file can declare millions, and most tasks solve those all at once.

    Attributes:
        parts: The tables of the network. There is at least one.
        isolated: By their number of states, the variables that have only tables of their own.
        free: Likewise, those that have none.
    """

    def __init__(self, model: Model, observed: Sequence[int], sets_aside: bool) -> None:
        self._model, self.sets_aside = model, sets_aside
        sizes = torch.tensor(model.sizes, dtype=torch.int64, device="cpu")
        self._sizes, self.observed = sizes, sizes.new_tensor(observed)
        evidence_rows = torch.full_like(sizes, -1)
        evidence_rows[self.observed] = torch.arange(len(observed), device="cpu")
        parts = [part for x in model.factors for part in _parts_of(x, evidence_rows)]
        is_joined, is_free = torch.zeros_like(sizes, dtype=torch.bool), evidence_rows < 0
        for part in parts:
            is_free[part.scopes] = False
            if part.scopes.shape[1] > 1 or not sets_aside:
                is_joined[part.scopes] = True
        self.free = _by_size(is_free, sizes)
        self.isolated = _by_size(~is_joined & ~is_free & (evidence_rows < 0), sizes)
        self._aside = _nonempty([x.only(~is_joined[x.scopes].all(1)) for x in parts])
        self.parts = _nonempty([x.only(is_joined[x.scopes].all(1)) for x in parts])
        if not sets_aside:
            self.parts += [_zeros(labels[:, None], (size,)) for size, labels in self.free.items()]
            self.free = {}
        self.parts = self.parts or [_zeros(sizes.new_empty(1, 0), ())]

    @cached_property
    def inputs(self) -> tuple[Scope, ...]:
        return tuple(tuple(scope) for part in self.parts for scope in part.scopes.tolist())

    @cached_property
    def network(self) -> Network:
        return Network(self.inputs, (), tuple(self._sizes_in_network().tolist()))

    @cached_property
    def sources(self) -> list[tuple[int, int, list[int], list[int]]]:
        """Where each label of the network occurs, in a smallest table.

        An item has the number of a part, a dimension, some of the part's rows, and their labels.
        """
        found, seen = [], set[int]()
        for number, part in sorted(enumerate(self.parts), key=lambda x: x[1].scopes.shape[1]):
            for dim, labels in enumerate(part.scopes.T.tolist()):
                if new := {x: row for row, x in enumerate(labels) if x not in seen}:
                    found.append((number, dim, list(new.values()), list(new)))
                    seen.update(new)
        return found

    def encoded(self) -> Tensor:
        """`network.encoded`, without the time and memory of a tuple for each table."""
        sizes, pad = self._sizes_in_network(), torch.constant_pad_nd
        inputs = (pad(x.scopes, (1, 0), x.scopes.shape[1]).flatten() for x in self.parts)
        return torch.cat([pad(sizes, (1, 0), len(sizes)), sizes.new_zeros(1), *inputs])

    def _sizes_in_network(self) -> Tensor:
        """A label that is not in it has one state."""
        is_absent = torch.ones_like(self._sizes, dtype=torch.bool)
        for part in self.parts:
            is_absent[part.scopes] = False
        return self._sizes.masked_fill(is_absent, 1)

    def stacks(self, scores: Named, reading: Reading) -> tuple[list[Tensor], list[Tensor]]:
        """A stack (tables, *shape, columns) for each part, and one for each size of `isolated`."""
        wholes: dict[int, Tensor] = {}

        def stack_of(part: Part) -> Tensor:
            if id(part.factors) not in wholes:
                wholes[id(part.factors)] = self._model.stack(part.factors, scores, reading)
            return part.of(wholes[id(part.factors)], reading.evidence)

        by_size = defaultdict(list)
        for part in self._aside:
            stack = stack_of(part)
            by_size[stack.shape[1]].append((part.scopes[:, 0], stack))
        aside = [_added(labels, by_size[size]) for size, labels in self.isolated.items()]
        return list(map(stack_of, self.parts)), aside

    def choose_isolated(self, aside: list[Tensor], states: Tensor | None = None) -> tuple[Any, Any]:
        """For each column, their best total and whether they have one. It writes their states."""
        total: Any = 0
        is_feasible: Any = True
        for labels, tables in zip(self.isolated.values(), aside, strict=True):
            most, chosen = tables.max(1, keepdim=True)
            if states is not None:
                states[labels.to(states.device)] = chosen
            total = total + most.sum((0, 1))
            is_feasible = (most != nearest(-math.inf, most.dtype)).all(0)[0] & is_feasible
        return total, is_feasible


def _parts_of(factors: Factors, evidence_rows: Tensor) -> Iterator[Part]:
    whole, rows = Part(factors, None, (), factors.scopes), evidence_rows[factors.scopes]
    if not (rows >= 0).any():
        yield whole
        return
    for kind in (rows >= 0).unique(dim=0):
        observed = tuple((dim, rows[:, dim]) for dim in kind.nonzero()[:, 0].tolist())
        part = replace(whole, observed=observed, scopes=factors.scopes[:, ~kind])
        yield part.only(((rows >= 0) == kind).all(1))


def _nonempty(parts: list[Part]) -> list[Part]:
    return [part for part in parts if len(part.scopes)]


def _zeros(scopes: Tensor, shape: tuple[int, ...]) -> Part:
    return Part(Factors(scopes, shape), None, (), scopes)


def _by_size(is_member: Tensor, sizes: Tensor) -> dict[int, Tensor]:
    labels = is_member.nonzero()[:, 0]
    ascending, order = sizes[labels].sort(stable=True)
    distinct, counts = ascending.unique_consecutive(return_counts=True)
    return dict(zip(distinct.tolist(), labels[order].split(counts.tolist()), strict=False))


def _added(labels: Tensor, tables: list[tuple[Tensor, Tensor]]) -> Tensor:
    """For each of these labels, the sum of its own tables. Integers must not overflow the zero."""
    shape = broadcast(stack.shape[1:] for _, stack in tables)
    stack = torch.cat([stack.expand(len(stack), *shape) for _, stack in tables])
    places = torch.searchsorted(labels, torch.cat([own for own, _ in tables])).to(stack.device)
    is_zero = stack == (zero := nearest(-math.inf, stack.dtype))
    totals = stack.new_zeros((len(labels), *shape))
    is_forbidden = totals.index_add(0, places, is_zero.to(stack.dtype)) > 0
    return totals.index_add(0, places, stack.masked_fill(is_zero, 0)).masked_fill(
        is_forbidden, zero
    )
