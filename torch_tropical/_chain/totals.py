"""The sum over all paths, and the likelihood of one, with a short way to their plain gradients.

A training step is bound by the host. Through the operators' own derivatives, which serve every mode
and order, it takes more than twice as many launches.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_tropical._chain.operators import ONTO_ARCS
from torch_tropical._chain.path_derivatives import Places
from torch_tropical._chain.sequences import Sequences
from torch_tropical._chain.trellis import Trellis, forward_algorithm
from torch_tropical._chain.viterbi import scored_paths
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
    with torch.no_grad():
        result, kept = _forward(sequences, tags, True)
    saved = *sequences[:5], sequences.arcs, tags, *kept
    return link(result, sequences[:4], partial(_backward, sequences.first_offset), saved)


def _forward(
    sequences: Sequences, tags: Tensor | None, with_weights: bool
) -> tuple[Tensor, tuple[Tensor, ...]]:
    if tags is not None:
        of_tags, places = scored_paths(sequences, tags, "tags", False)
    totals, endings, trellis = forward_algorithm(sequences, with_weights)
    kept: tuple[Tensor, ...] = endings, trellis.sequences.transitions, *trellis[1:]
    if tags is not None:
        of_tags = of_tags.squeeze(1)
        totals = torch.where(of_tags == -torch.inf, of_tags, of_tags - totals)
        kept += places
    return totals.to(widened_dtype(sequences.emissions.dtype)), kept


def _backward(
    first_offset: int | None, grad: Tensor, saved: Sequence[Any], wanted: Sequence[bool]
) -> Sequence[Tensor | None]:
    *scores, lengths, arcs, tags = saved[:7]
    endings, transitions, alphas, normalizers, shifts, *places = saved[7:]
    if not suits_kernels(grad):

        def again(*given: Tensor) -> Tensor:
            return _forward(Sequences._make([*given, lengths, first_offset, arcs]), tags, False)[0]

        return recomputed_gradients(again, scores, wanted, grad)

    sequences = Sequences._make([scores[0], transitions, *scores[2:], lengths, first_offset, arcs])
    trellis, grad = Trellis(sequences, alphas, normalizers, shifts), grad[:, None]
    counts = grad != 0  # A gradient of 0 stays 0, even where the total is NaN.
    if places:
        path = Places(*places)
        counts = counts & path.takes_state[..., 0]
    of_last = (endings * (-grad if places else grad)).masked_fill_(~counts, 0)
    adjoints = trellis.propagated(None, True, of_last)
    of_arcs = trellis.summed(ONTO_ARCS, (None, None, adjoints)) if wanted[1] else None
    if places:
        path.add_gradients(grad.double(), (adjoints.transpose(0, 1), of_arcs, None, of_last))
    return (
        trellis.like_emissions(adjoints) if wanted[0] else None,
        of_arcs,
        adjoints[0] if wanted[2] else None,
        of_last if wanted[3] else None,
    )
