"""The three forms of transitions, dense, banded and sparse, and how the operators take each."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_tropical._arguments import check_alike, check_dense, check_tensor, wrong_type
from torch_tropical._lengths import as_integers
from torch_tropical._sparse.layouts import entries_of
from torch_tropical._torch import modes
from torch_tropical._torch.autocast import autocast
from torch_tropical._torch.internals import attribute_key, register_pytree_node


class Banded:
    """Transitions in which a state is reached only from those at the given offsets.

    ``values[..., d, j]`` scores the step from state ``j - offsets[d]`` to state j. All other steps
    are forbidden, and entries for steps from outside the states are ignored.

    Args:
        values: Its shape is ``(offsets, states)``, or has four dimensions and broadcasts to
            ``(batch, time - 1, offsets, states)``.
        offsets: Distinct integers. Consecutive ones, in any order, are the quickest.

    Example:
        >>> stay_or_advance = tt.Banded(torch.zeros(2, 3), [0, 1])
        >>> tt.viterbi(torch.eye(3)[None, [0, 2, 2]], stay_or_advance).paths
        tensor([[0, 1, 2]])
    """

    def __init__(self, values: Tensor, offsets: Iterable[int] | Tensor) -> None:
        self.values = values
        self.offsets = _checked_offsets(offsets)

    def __repr__(self) -> str:
        return f"Banded({self.values!r}, {self.offsets!r})"


def _checked_offsets(offsets: Any) -> tuple[int, ...] | Tensor:
    """They stay a tensor only where that cannot be read."""
    if isinstance(offsets, Tensor):
        if as_integers("offsets", offsets).dim() != 1:
            raise RuntimeError(f"offsets has shape {list(offsets.shape)}, but must be a vector")
        if not modes.can_read(offsets, offsets.device):
            return offsets
        offsets = [int(x) for x in offsets.cpu()]
    try:
        numbers = tuple(operator.index(x) for x in offsets)
    except TypeError:
        raise wrong_type("offsets", offsets, "a sequence of integers") from None
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"offsets is {list(numbers)}, but must hold no offset twice")
    return numbers


def _flattened(band: Banded) -> tuple[list[Any], list[int] | None]:
    if isinstance(band.offsets, Tensor):
        return [band.values, band.offsets], None
    return [band.values], list(band.offsets)


def _unflattened(leaves: Iterable[Any], offsets: list[int] | None) -> Banded:
    values, *rest = leaves
    return Banded(values, rest[0] if offsets is None else offsets)


def _flattened_with_keys(band: Banded) -> Any:
    leaves, offsets = _flattened(band)
    keys = [attribute_key(name) for name in ("values", "offsets")]
    return list(zip(keys, leaves, strict=False)), offsets


# Exported programs store these names, so they must never change.
Banded.__module__ = "torch_tropical"
torch.serialization.add_safe_globals([Banded])
register_pytree_node(
    Banded,
    _flattened,
    _unflattened,
    serialized_type_name="torch_tropical.Banded",
    flatten_with_keys_fn=_flattened_with_keys,
)


class Arcs(NamedTuple):
    """The members of SequenceTensors in csrc/torch/sequences.h that describe the transitions."""

    scores: Tensor
    first_offset: int | None = None
    lists: Tensor | None = None


def checked_scores(x: Tensor, name: str, emissions: Tensor, shape: Sequence[int]) -> Tensor:
    """With as many dimensions as `shape`, but not expanded to it."""
    check_dense(name, x)
    x = autocast(x)
    check_alike(name, x, "emissions", emissions)
    missing = len(shape) - x.dim()
    if missing < 0 or any(n != 1 and n != shape[missing + dim] for dim, n in enumerate(x.shape)):
        raise RuntimeError(f"{name} has shape {list(x.shape)}, but must broadcast to {list(shape)}")
    return x[(None,) * missing] if missing else x


def _checked_matrices(x: Tensor, name: str, emissions: Tensor, rows: int) -> Tensor:
    check_dense(name, x)
    batch, time, states = emissions.shape
    if x.dim() != 4 and x.shape != (rows, states):
        hint = ". Three dimensions are ambiguous: add one for the batch or for time"
        raise RuntimeError(
            f"{name} has shape {list(x.shape)}, but must be {[rows, states]}, or have four "
            f"dimensions and broadcast to {[batch, time - 1, rows, states]}"
            f"{hint if x.dim() == 3 else ''}"
        )
    return checked_scores(x, name, emissions, (batch, time - 1, rows, states))


def _lists(sources: Tensor, targets: Tensor, states: int) -> Tensor:
    """The arcs by target and by source. Those with an end outside the states are left out."""
    exists = (torch.minimum(sources, targets) >= 0) & (torch.maximum(sources, targets) < states)
    pairs = torch.stack([targets * states + sources, sources * states + targets])
    keys, numbers = torch.where(exists, pairs, states * states).sort()
    firsts = torch.arange(states + 1, device=keys.device).repeat(2, 1) * states
    return torch.cat([torch.searchsorted(keys, firsts), keys % states, numbers], 1)


def _banded(band: Banded, emissions: Tensor) -> Arcs:
    offsets, states = band.offsets, emissions.shape[2]
    count = len(offsets) if isinstance(offsets, tuple) else offsets.shape[0]
    values = _checked_matrices(band.values, "the band's values", emissions, count)
    values = values.expand(-1, -1, count, states)
    if isinstance(offsets, tuple):
        first = min(offsets) if offsets else 0
        if abs(first) < 2**31 and (not offsets or max(offsets) - first == count - 1):
            return Arcs(_by_rising_offset(values, offsets), first)
    targets = torch.arange(states, device=emissions.device)
    if isinstance(offsets, tuple):  # A CUDA graph could not capture a copy from the host.
        sources = torch.stack([targets - max(min(x, 2**31), -(2**31)) for x in offsets])
    else:
        sources = targets - offsets.to(targets)[:, None]
    lists = _lists(sources.flatten(), targets.repeat(count), states)
    return Arcs(values.flatten(2)[:, :, None], lists=lists)


def _by_rising_offset(values: Tensor, offsets: tuple[int, ...]) -> Tensor:
    rising = tuple(sorted(offsets))
    if offsets == rising:
        return values
    if offsets == rising[::-1]:
        return values.flip(2)
    return torch.stack([values[:, :, offsets.index(x)] for x in rising], 2)


def _sparse(matrix: Tensor, emissions: Tensor) -> Arcs:
    states = emissions.shape[2]
    if matrix.shape != (states, states) or matrix.dense_dim() > 0:
        raise RuntimeError(
            f"transitions is sparse and has shape {list(matrix.shape)}, but must be "
            f"{[states, states]} with no dense dimension"
        )
    (sources, targets), values = entries_of("transitions", matrix)
    values = autocast(values)
    check_alike("transitions", values, "emissions", emissions)
    if modes.can_read(sources, emissions.device):
        ends = torch.stack([sources, targets])
        if ((ends < 0) | (ends >= states)).any():
            raise RuntimeError(f"transitions holds an index that is not from 0 to {states - 1}")
        distinct, places = (sources * states + targets).unique(return_inverse=True)
        if len(distinct) < len(places):
            if modes.records_graph(matrix):
                raise RuntimeError(
                    "transitions holds duplicate entries and needs a gradient, which PyTorch would "
                    "hand to all of them. Keep only the best of each"
                )
            sources, targets = distinct // states, distinct % states
            best = values.new_full(distinct.shape, -torch.inf)
            values = best.scatter_reduce(0, places, values, "amax")
    return Arcs(values[None, None, None], lists=_lists(sources, targets, states))


def checked_transitions(transitions: Tensor | Banded, emissions: Tensor) -> Arcs:
    if isinstance(transitions, Banded):
        return _banded(transitions, emissions)
    check_tensor("transitions", transitions)
    if transitions.layout in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc):
        return _sparse(transitions, emissions)
    return Arcs(_checked_matrices(transitions, "transitions", emissions, emissions.shape[2]))
