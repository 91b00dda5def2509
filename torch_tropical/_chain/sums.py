"""Sums over all paths through each of a batch of sequences, and the distribution that they give."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_tropical._arguments import as_count, wrong_type
from torch_tropical._chain.operators import DECODE, DRAW_PATHS, call
from torch_tropical._chain.sequences import Sequences, checked_batch
from torch_tropical._chain.totals import totals_of
from torch_tropical._chain.transitions import Banded
from torch_tropical._chain.trellis import forward_algorithm
from torch_tropical._lengths import Lengths
from torch_tropical._semiring.temperature import Temperature, at_temperature


def log_partition(
    emissions: Tensor,
    transitions: Tensor | Banded,
    *,
    initial: Tensor | None = None,
    final: Tensor | None = None,
    lengths: Lengths = None,
    mask: Tensor | None = None,
    temperature: Temperature = None,
) -> Tensor:
    """The forward algorithm: for each sequence, the log of the sum of exp(score) over all paths.

    The arguments are those of :func:`viterbi`. The gradient in ``emissions`` holds the probability
    of each state at each step. An impossible sequence gives -inf, and zero gradient. A
    ``temperature`` t gives ``t * log(sum(exp(score / t)))``, and at 0 the score of :func:`viterbi`.
    It may be a tensor of one entry.

    Example:
        >>> tt.log_partition(torch.zeros(1, 3, 2), torch.zeros(2, 2)).exp()
        tensor([8.])
    """
    sequences = checked_batch(emissions, transitions, initial, final, lengths, mask).sequences
    totals: Tensor = at_temperature(partial(_totals, sequences), sequences[:4], temperature)
    return totals


def _totals(like: Sequences, *arguments: Any) -> Tensor:
    """Takes the four kinds of scores, and a semiring."""
    *scores, semiring = arguments
    sequences = Sequences._make([*scores, *like[4:]])
    if semiring == "log":
        return totals_of(sequences).to(sequences.emissions.dtype)
    best: Tensor = call(DECODE, *sequences, 1)[0]
    return best.squeeze(1)


def marginals(
    emissions: Tensor,
    transitions: Tensor | Banded,
    *,
    initial: Tensor | None = None,
    final: Tensor | None = None,
    lengths: Lengths = None,
    mask: Tensor | None = None,
    temperature: Temperature = None,
) -> Tensor:
    """The probability of each state at each step, where a path's is proportional to exp(score).

    The arguments are those of :func:`viterbi`. The result is differentiable, and has the shape of
    ``emissions``. It is 0 at the steps left out, and throughout an impossible sequence. A
    ``temperature`` divides the scores, and at 0 the path of :func:`viterbi` has all probability.

    Example:
        >>> tt.marginals(torch.tensor([[[3.0, 1]]]).log(), torch.zeros(2, 2))
        tensor([[[0.7500, 0.2500]]])
    """
    batch = checked_batch(emissions, transitions, initial, final, lengths, mask)
    sequences = batch.sequences
    _, probabilities = at_temperature(partial(_marginals, sequences), sequences[:4], temperature)
    return batch.moved_back(probabilities, 1)


def _marginals(like: Sequences, *arguments: Any) -> tuple[Tensor, Tensor]:
    """Like _totals, and gives the probabilities after those."""
    *scores, semiring = arguments
    sequences = Sequences._make([*scores, *like[4:]])
    emissions = sequences.emissions
    if semiring != "log":
        best, paths = call(DECODE, *sequences, 1)
        is_taken = paths.mT == torch.arange(emissions.shape[2], device=paths.device)
        # This also links them to the scores, with zero derivatives.
        spoiled = best[..., None].isnan() & (paths.mT >= 0)
        return best.squeeze(1), torch.where(spoiled, best[..., None], is_taken.to(best.dtype))
    totals, endings, trellis = forward_algorithm(sequences, True)
    probabilities = trellis.propagated(None, True, endings).transpose(0, 1)
    # A backward pass reads the probabilities, so the caller must get a copy to edit.
    copy = probabilities.requires_grad
    in_dtype = probabilities.to(emissions.dtype, copy=copy, memory_format=torch.contiguous_format)
    return totals, in_dtype.contiguous()


def sample_paths(
    emissions: Tensor,
    transitions: Tensor | Banded,
    n: int = 1,
    generator: torch.Generator | None = None,
    *,
    initial: Tensor | None = None,
    final: Tensor | None = None,
    lengths: Lengths = None,
    mask: Tensor | None = None,
) -> Tensor:
    """Draws n paths for each sequence, each with a probability proportional to exp(score).

    The other arguments are those of :func:`viterbi`. The result is int64, of shape
    ``(n, batch, time)``. It is -1 at the steps left out, and throughout a sequence whose
    :func:`log_partition` is -inf or NaN.

    Example:
        >>> tt.sample_paths(torch.eye(2)[None].log(), torch.zeros(2, 2), n=2)
        tensor([[[0, 1]],
        <BLANKLINE>
                [[0, 1]]])
    """
    batch = checked_batch(emissions, transitions, initial, final, lengths, mask)
    shape = emissions.shape[0], as_count("n", n), emissions.shape[1]
    if generator is None:
        uniforms = torch.rand(shape, dtype=torch.float64, device=emissions.device)
    elif isinstance(generator, torch.Generator):
        drawn = torch.rand(shape, dtype=torch.float64, device=generator.device, generator=generator)
        uniforms = drawn.to(emissions.device)
    else:
        raise wrong_type("generator", generator, "a torch.Generator")
    constants = [x.detach() if isinstance(x, Tensor) else x for x in batch.sequences]
    _, endings, trellis = forward_algorithm(Sequences(*constants), True)  # type: ignore[arg-type]
    paths = call(DRAW_PATHS, *trellis.arguments(), endings, uniforms)
    return batch.moved_back(paths, 2).transpose(0, 1).contiguous()
