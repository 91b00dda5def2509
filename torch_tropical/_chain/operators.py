"""The operators on sequences, with their shapes and vmap's rule. See csrc/torch/chain.h."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_tropical._chain.sequences import Sequences
from torch_tropical._matmul.vmap import stacked
from torch_tropical._torch import library, modes
from torch_tropical._torch.autocast import without_repeats
from torch_tropical._torch.internals import is_wrapped
from torch_tropical._torch.library import OPERATORS

DECODE = OPERATORS._decode.default
SCORE_PATHS = OPERATORS._score_paths.default
FORWARD_ALGORITHM = OPERATORS._forward_algorithm.default
PROPAGATE = OPERATORS._propagate.default
SUM_ARCS = OPERATORS._sum_arcs.default
TOTAL_GRADIENTS = OPERATORS._total_gradients.default
CHECKPOINTS = OPERATORS._checkpoints.default
GRADIENTS_FROM_CHECKPOINTS = OPERATORS._gradients_from_checkpoints.default
DRAW_PATHS = OPERATORS._draw_paths.default
ALIGN = OPERATORS._align.default

ONTO_SOURCES, ONTO_ARCS, ONTO_TARGETS = range(3)
OWN_ARGUMENTS = slice(len(Sequences._fields), None)


def call(operator: Any, *arguments: Any) -> Any:
    if modes.can_skip_autograd(*[x for x in arguments if isinstance(x, Tensor)]):
        return modes.below_autograd(operator, *arguments)
    return operator(*arguments)


@torch.library.register_fake(DECODE)
def _fake_decode(emissions: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    (batch, time, _), k = emissions.shape, rest[-1]
    return emissions.new_empty(batch, k), emissions.new_empty(batch, k, time, dtype=torch.int64)


@torch.library.register_fake(SCORE_PATHS)
def _fake_score_paths(*arguments: Any) -> tuple[Tensor, ...]:
    paths = arguments[-1]
    of_paths = [paths.new_empty(paths.shape[:2], dtype=x) for x in (torch.float64, torch.int64)]
    return *of_paths, *(
        paths.new_empty(paths.shape, dtype=x) for x in [torch.int64, torch.bool] * 2
    )


@torch.library.register_fake(FORWARD_ALGORITHM)
def _fake_forward_algorithm(emissions: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    batch, time, states = emissions.shape
    alphas = time if rest[-1] else 0, batch, states
    shapes = (batch,), (batch, states), alphas, (*alphas, library.NORMALIZER_SIZE), alphas[:2]
    return tuple(emissions.new_empty(shape, dtype=torch.float64) for shape in shapes)


@torch.library.register_fake(PROPAGATE)
def _fake_propagate(*arguments: Any) -> Any:
    alphas = arguments[OWN_ARGUMENTS][0]
    return alphas.new_empty(alphas.shape)


@torch.library.register_fake(SUM_ARCS)
def _fake_sum_arcs(*arguments: Any) -> Any:
    transitions, alphas = arguments[1], arguments[OWN_ARGUMENTS][0]
    return alphas.new_empty((transitions if arguments[-1] == ONTO_ARCS else alphas).shape)


@torch.library.register_fake(DRAW_PATHS)
def _fake_draw_paths(*arguments: Any) -> Any:
    uniforms = arguments[-1]
    return uniforms.new_empty(uniforms.shape, dtype=torch.int64)


@torch.library.register_fake(ALIGN)
def _fake_align(scores: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return scores.new_empty(scores.shape[:2], dtype=torch.int64), scores.new_empty(scores.shape[:1])


# Their results are integers or constants.
for _operator in DRAW_PATHS, ALIGN:
    library.register_derivatives(_operator, partial(modes.redispatch, _operator))


class _LongerBatch:
    """vmap's mapped dimension joins the batch, such that sequences of one family stay adjacent."""

    def __init__(
        self, size: int, dims: Sequence[int | None], sequences: Sequences, splits_families: bool
    ) -> None:
        if Sequences(*dims[: OWN_ARGUMENTS.start]).arcs is not None:  # type: ignore[arg-type]
            raise RuntimeError("vmap maps the offsets of a band, but can map only its values")
        self._size = size
        self._batch = stacked(sequences.emissions, dims[0]).shape[1]
        self._transitions = stacked(sequences.transitions, dims[1])
        self._splits_families = splits_families or dims[1] is not None
        # Whether the mapped dimension goes after the batch.
        self._is_inner = not self._splits_families and self._transitions.shape[1] != 1

    def joined(self, x: Any, dim: int | None, batch_dim: int | None) -> Any:
        if x is None or batch_dim is None:
            return x
        x = stacked(x, dim).movedim(0, batch_dim)
        x = x.expand(*x.shape[:batch_dim], self._size, self._batch, *x.shape[batch_dim + 2 :])
        x = x.transpose(batch_dim, batch_dim + 1) if self._is_inner else x
        return x.flatten(batch_dim, batch_dim + 1)

    def families(self, x: Tensor, dim: int | None) -> Tensor:
        x = stacked(x, dim)
        return (x.expand(self._size, *x.shape[1:]) if self._splits_families else x).flatten(0, 1)

    def parted(self, x: Tensor, batch_dim: int) -> tuple[Tensor, int]:
        sizes = self._size, self._batch
        parts = x.unflatten(batch_dim, sizes[::-1] if self._is_inner else sizes)
        return parts, batch_dim + self._is_inner


def _is_constant(x: Tensor) -> bool:
    return not (is_wrapped(x) or modes.records_graph(x) or modes.has_tangent(x))


def _call_joined(
    operator: Any,
    own_batch_dims: Sequence[int | None],
    batch: _LongerBatch,
    dims: Sequence[int | None],
    arguments: Sequence[Any],
) -> Any:
    batch_dims = 0, None, 0, 0, 0, None, None, *own_batch_dims
    joined = [batch.joined(*x) for x in zip(arguments, dims, batch_dims, strict=True)]
    transitions = arguments[1]
    if (
        operator in (DECODE, FORWARD_ALGORITHM)
        and dims[1] is not None
        and _is_constant(transitions)
    ):
        # Or flatten would copy what was expanded.
        whole = transitions.movedim(dims[1], 0)
        joined[1] = batch.families(without_repeats(whole).expand(-1, -1, -1, *whole.shape[3:]), 0)
    else:
        joined[1] = batch.families(transitions, dims[1])
    return operator(*joined)


def _batched(
    operator: Any,
    own_batch_dims: Sequence[int | None],
    result_dims: Sequence[int] | int,
    info: Any,
    dims: Sequence[int | None],
    *arguments: Any,
) -> Any:
    batch = _LongerBatch(info.batch_size, dims, Sequences(*arguments[: OWN_ARGUMENTS.start]), False)
    results = _call_joined(operator, own_batch_dims, batch, dims, arguments)
    if isinstance(result_dims, int):
        return batch.parted(results, result_dims)
    if operator is SCORE_PATHS:  # Each sample numbers the entries of its own transitions.
        entries = results[4] % max(stacked(arguments[1], dims[1])[0].numel(), 1)
        results = *results[:4], entries, results[5]
    return tuple(zip(*map(batch.parted, results, result_dims), strict=True))


_TRELLIS_DIMS = 1, 1, 1


def _batched_sum_arcs(info: Any, dims: Sequence[int | None], *arguments: Any) -> Any:
    *leading, of_sources, of_arcs, of_targets, onto = arguments
    sequences = Sequences(*leading[: OWN_ARGUMENTS.start])
    batch = _LongerBatch(info.batch_size, dims, sequences, of_arcs is not None or onto == ONTO_ARCS)
    of_arcs = None if of_arcs is None else batch.families(of_arcs, dims[-3])
    joined = *leading, of_sources, of_arcs, of_targets, onto
    result = _call_joined(SUM_ARCS, (*_TRELLIS_DIMS, 1, None, 1, None), batch, dims, joined)
    if onto != ONTO_ARCS:
        return batch.parted(result, 1)
    return result.unflatten(0, (info.batch_size, result.shape[0] // info.batch_size)), 0


# For each operator, where the batch lies in its own arguments and in its results.
_BATCH_DIMS: dict[Any, tuple[Any, Any]] = {
    DECODE: ((None,), (0, 0)),
    SCORE_PATHS: ((0,), (0,) * 6),
    FORWARD_ALGORITHM: ((None,), (0, 0, *_TRELLIS_DIMS)),
    PROPAGATE: ((*_TRELLIS_DIMS, 1, 0, None), 1),
    DRAW_PATHS: ((*_TRELLIS_DIMS, 0, 0), 0),
}
for _operator, _batch_dims in _BATCH_DIMS.items():
    torch.library.register_vmap(_operator, partial(_batched, _operator, *_batch_dims))
torch.library.register_vmap(SUM_ARCS, _batched_sum_arcs)


@torch.library.register_vmap(ALIGN)
def _batched_align(info: Any, dims: Sequence[int | None], *arguments: Any) -> Any:
    sizes = info.batch_size, stacked(arguments[0], dims[0]).shape[1]

    def joined(x: Any, dim: int | None) -> Any:
        if not isinstance(x, Tensor):
            return x
        x = stacked(x, dim)
        return x.expand(*sizes, *x.shape[2:]).flatten(0, 1)

    return tuple(x.unflatten(0, sizes) for x in ALIGN(*map(joined, arguments, dims))), (0, 0)
