"""The sum over all paths, and the likelihood of one, with a short way to their plain gradients.

A training step is bound by the host. Through the operators' own derivatives, which serve every mode
and order, it takes three times as many launches.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_tropical._chain.operators import CHECKPOINTS, GRADIENTS_FROM_CHECKPOINTS, TOTAL_GRADIENTS
from torch_tropical._chain.sequences import Sequences
from torch_tropical._chain.trellis import forward_algorithm
from torch_tropical._chain.viterbi import scores_of_paths
from torch_tropical._dtypes import widened_dtype
from torch_tropical._torch import modes
from torch_tropical._torch.autograd import link, recomputed_gradients, suits_kernels


def totals_of(sequences: Sequences, tags: Tensor | None = None) -> Tensor:
    """Each sequence's log partition, or with (batch, 1, time) tags their log likelihood.

    Half precision gives float32.
    """
    scores = tuple(x for x in sequences[:4] if x is not None)
    if not (
        modes.is_eager(scores)
        and modes.records_graph(*scores)
        and modes.are_plain(scores)
        and not torch.is_inference_mode_enabled()
    ):
        return _forward(sequences, tags, False)[0]
    interval = checkpoint_interval(sequences)
    with torch.no_grad():
        result, kept = _forward(sequences, tags, True, interval)
    saved = *sequences[:5], sequences.arcs, tags, *kept
    return link(result, sequences[:4], partial(_backward, sequences.first_offset, interval), saved)


def checkpoint_interval(sequences: Sequences) -> int:
    """The steps between the checkpoints of csrc/chain/cpu/checkpoints.h, or 0 for none."""
    batch, time, states = sequences.emissions.shape
    _, matrices, diagonals, _ = sequences.transitions.shape
    # Only so few arcs are quicker to redo than to store. Few states may go in blocks of time.
    is_narrow_band = sequences.first_offset is not None and diagonals <= 7 and states > 32
    if not (is_narrow_band and matrices == 1 and batch > 0 and sequences.emissions.is_cpu):
        return 0
    interval = max(2**17 // (batch * states), 16)  # A window should stay in the cache.
    return interval if time >= 8 * interval else 0


def _forward(
    sequences: Sequences, tags: Tensor | None, with_weights: bool, interval: int = 0
) -> tuple[Tensor, tuple[Any, ...]]:
    of_tags = None if tags is None else scores_of_paths(sequences, tags, "tags", False)
    if interval:
        totals, endings, *tensors = modes.below_autograd(CHECKPOINTS, *sequences, interval)
    else:
        totals, endings, (sequences, *tensors) = forward_algorithm(sequences, with_weights)
    if of_tags is not None:
        own = of_tags.squeeze(1)
        totals = torch.where(own == -torch.inf, own, own - totals)
    kept = sequences.transitions, *tensors, endings, of_tags
    return totals.to(widened_dtype(sequences.emissions.dtype)), kept


def _backward(
    first_offset: int | None,
    interval: int,
    grad: Tensor,
    saved: Sequence[Any],
    wanted: Sequence[bool],
) -> Sequence[Tensor | None]:
    *scores, lengths, arcs, tags = saved[:7]
    transitions, *trellis, endings, of_tags = saved[7:]
    rest = lengths, first_offset, arcs
    # On CUDA the tags' share of the transitions' gradient is summed by atomic additions.
    may_vary = tags is not None and grad.is_cuda and torch.are_deterministic_algorithms_enabled()
    if type(grad) is not Tensor or not suits_kernels(grad) or may_vary:

        def again(*given: Tensor) -> Tensor:
            return _forward(Sequences._make([*given, *rest]), tags, False)[0]

        return recomputed_gradients(again, scores, wanted, grad)

    sequences = scores[0], transitions, None, None, *rest
    own = *trellis, endings, grad, tags, of_tags, wanted[1]
    if interval:
        gradients = modes.below_autograd(GRADIENTS_FROM_CHECKPOINTS, *sequences, interval, *own)
    else:
        gradients = modes.below_autograd(TOTAL_GRADIENTS, *sequences, *own)
    return [x if is_wanted else None for x, is_wanted in zip(gradients, wanted, strict=True)]
