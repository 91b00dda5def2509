"""The Viterbi operator's rules for fake tensors, autograd and vmap."""

from typing import Any

import torch
from torch import Tensor

from torch_tropical._dispatch import has_tangent, is_transformed, records_graph, redispatch
from torch_tropical._library import REGISTRATIONS
from torch_tropical._path_scores import PathScores
from torch_tropical._sequences import without_repeats

VITERBI = torch.ops.torch_tropical._viterbi.default


@torch.library.register_fake(VITERBI)
def _fake(emissions: Tensor, *_: Tensor | None) -> tuple[Tensor, Tensor]:
    batch, time, _states = emissions.shape
    return emissions.new_empty(batch), emissions.new_empty(batch, time, dtype=torch.int64)


def _with_derivatives(keys: torch._C.DispatchKeySet, *inputs: Any) -> tuple[Tensor, Tensor]:
    """PyTorch's own operators carry the derivatives, so every mode and order has them."""
    wanted = [
        x if x is not None and (records_graph(x) or is_transformed(x)) else None for x in inputs
    ]
    detached = [x if y is None else x.detach() for x, y in zip(inputs, wanted, strict=True)]
    scores, paths = redispatch(VITERBI, keys, *detached)
    if any(x is not None for x in wanted):
        scores = PathScores(paths).linked(scores, *wanted[:4])
    return scores, paths


REGISTRATIONS.impl(VITERBI, _with_derivatives, "Autograd", with_keyset=True)


def _is_constant(x: Tensor) -> bool:
    return not (
        torch._C._functorch.is_functorch_wrapped_tensor(x) or records_graph(x) or has_tangent(x)
    )


@torch.library.register_vmap(VITERBI)
def _batched(info: Any, dims: tuple[int | None, ...], *inputs: Any) -> Any:
    """One call on a longer batch, in which sequences that share their transitions are adjacent."""
    in_front: list[Any] = [
        x if x is None else x[None] if dim is None else x.movedim(dim, 0)
        for x, dim in zip(inputs, dims, strict=True)
    ]
    emissions, transitions, *others = in_front
    mapped = int(dims[1] is None)  # Where the mapped dimension goes: before the batch, or after.
    sizes = info.batch_size, emissions.shape[1]

    def joined(x: Tensor) -> Tensor:
        return x.expand(*sizes, *x.shape[2:]).movedim(0, mapped).flatten(0, 1)

    if not mapped and _is_constant(transitions):  # Or flatten would copy what was expanded.
        transitions = without_repeats(transitions).expand(sizes[0], -1, -1, -1, -1)
    results = VITERBI(
        joined(emissions),
        transitions.flatten(0, 1),
        *[None if x is None else joined(x) for x in others],
    )
    return tuple(x.unflatten(0, sizes[::-1] if mapped else sizes) for x in results), (mapped,) * 2
