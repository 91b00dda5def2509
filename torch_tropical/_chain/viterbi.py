"""The best paths through each of a batch of sequences, and the scores of given ones."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torch_tropical._arguments import as_count, check_tensor
from torch_tropical._chain.operators import DECODE, SCORE_PATHS, call
from torch_tropical._chain.sequences import Batch, Sequences, checked_batch
from torch_tropical._chain.transitions import Banded
from torch_tropical._lengths import Lengths, as_integers
from torch_tropical._torch import modes
from torch_tropical._torch.internals import register_namedtuple


class ScoresAndPaths(NamedTuple):
    """Each sequence's best score, and the states that attain it."""

    scores: Tensor
    paths: Tensor


# Exported programs store this name, so it must never change.
register_namedtuple(ScoresAndPaths, serialized_type_name="torch_tropical.ScoresAndPaths")


def viterbi(
    emissions: Tensor,
    transitions: Tensor | Banded,
    *,
    initial: Tensor | None = None,
    final: Tensor | None = None,
    lengths: Lengths = None,
    mask: Tensor | None = None,
    k: int | None = None,
) -> ScoresAndPaths:
    """Finds the states whose initial, emission, transition and final scores have the largest sum.

    Args:
        emissions: A float tensor of shape ``(batch, time, states)``.
        transitions: ``transitions[..., i, j]`` scores the step from state i to state j, and -inf
            forbids it. Its shape is ``(states, states)``, or has four dimensions and broadcasts to
            ``(batch, time - 1, states, states)``. It may also be :class:`Banded`, or a sparse
            ``(states, states)`` tensor whose absent entries are forbidden.
        initial: Scores the first state. It broadcasts to ``(batch, states)``.
        final: Likewise, the state at each sequence's own last step.
        lengths: An integer from 1 to ``time`` for each sequence, as a tensor on any device, a
            list or a NumPy array. What lies past a sequence's length is ignored,
            even NaN.
        mask: Instead of ``lengths``, a bool tensor of shape ``(batch, time)``. Its False steps
            are skipped as if they were cut out.
        k: Asks for the k best distinct paths, best first, along a second dimension.

    Returns:
        Differentiable ``scores`` of shape ``(batch,)``, and int64 ``paths`` of shape
        ``(batch, time)`` with -1 at the steps left out. Where there is no path, or no further
        one, the score is -inf, the path -1 and the gradient zero.

    Example:
        >>> emissions = torch.tensor([[[2.0, 0], [1, 0], [0, 3]]])
        >>> tt.viterbi(emissions, torch.eye(2) / 2, k=2).paths
        tensor([[[0, 0, 1],
                 [0, 1, 1]]])
    """
    batch = checked_batch(emissions, transitions, initial, final, lengths, mask)
    scores, paths = call(DECODE, *batch.sequences, 1 if k is None else as_count("k", k, 1))
    paths = batch.moved_back(paths, 2)
    if k is None:
        return ScoresAndPaths(scores.squeeze(1), paths.squeeze(1))
    return ScoresAndPaths(scores, paths)


def path_score(
    emissions: Tensor,
    transitions: Tensor | Banded,
    paths: Tensor,
    *,
    initial: Tensor | None = None,
    final: Tensor | None = None,
    lengths: Lengths = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The sum of the scores along given paths. The other arguments are those of :func:`viterbi`.

    Args:
        paths: Integer states of shape ``(..., batch, time)``. Steps that are left out may hold
            anything. A path of only -1 is that of an impossible sequence, and scores -inf.

    Returns:
        Differentiable scores of shape ``(..., batch)``.

    Example:
        >>> tt.path_score(torch.ones(1, 3, 2), torch.eye(2), torch.tensor([[0, 0, 1]]))
        tensor([4.])
    """
    batch = checked_batch(emissions, transitions, initial, final, lengths, mask)
    scores = scores_of_paths(batch.sequences, checked_paths("paths", paths, batch), "paths", True)
    return scores.T.reshape(paths.shape[:-1]).to(batch.sequences.emissions.dtype)


def checked_paths(name: str, paths: Tensor, batch: Batch) -> Tensor:
    """As the operators take them: (batch, paths, time)."""
    emissions = batch.sequences.emissions
    check_tensor(name, paths)
    if as_integers(name, paths).shape[-2:] != emissions.shape[:2]:
        raise RuntimeError(
            f"{name} has shape {list(paths.shape)}, but must end with {list(emissions.shape[:2])}"
        )
    own = paths.to(emissions.device, torch.int64)
    return batch.moved(own[:, None] if own.dim() == 2 else own.flatten(0, -3).transpose(0, 1), 2)


def scores_of_paths(sequences: Sequences, paths: Tensor, name: str, may_be_absent: bool) -> Tensor:
    """In float64. An absent path holds only -1."""
    scores: Tensor = call(SCORE_PATHS, *sequences, paths)[0]
    # A state out of range leaves no finite score, so only then are the paths looked at.
    if modes.can_read(scores, scores.device) and not math.isfinite(scores.detach().cpu().sum()):
        _check_states(name, paths, sequences.lengths, sequences.emissions.shape[2], may_be_absent)
    return scores


def _check_states(
    name: str, paths: Tensor, lengths: Tensor | None, states: int, may_be_absent: bool
) -> None:
    steps = torch.arange(paths.shape[2], device=paths.device)
    is_kept = steps < (len(steps) if lengths is None else lengths[:, None, None])
    if may_be_absent:
        is_kept = is_kept & (is_kept & (paths != -1)).any(2, keepdim=True)
    wrong = paths[is_kept & ((paths < 0) | (paths >= states))]
    if len(wrong):
        raise ValueError(
            f"{name} holds {int(wrong[0])}, but must be from 0 to {states - 1} at every step that "
            "lengths or mask does not leave out"
        )
