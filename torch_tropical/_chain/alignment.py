"""Aligns frames with a known sequence of tokens, as Viterbi over a band of two or three offsets."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_tropical._arguments import check_integer
from torch_tropical._chain.operators import ALIGN, call
from torch_tropical._chain.sequences import checked_steps
from torch_tropical._chain.viterbi import ScoresAndPaths
from torch_tropical._lengths import Lengths, as_integers, checked_lengths
from torch_tropical._torch import modes
from torch_tropical._torch.internals import register_namedtuple


class LabelsAndScores(NamedTuple):
    """Each frame's label, and that label's log probability."""

    labels: Tensor
    scores: Tensor


# Exported programs store this name, so it must never change.
register_namedtuple(LabelsAndScores, serialized_type_name="torch_tropical.LabelsAndScores")


def _lengths(
    name: str, given: Lengths, like: Tensor, longest: int, least: int = 1
) -> Tensor | None:
    if given is None:
        return None
    return checked_lengths(name, given, like.shape[0], longest, like.device, least)


def _on_host(like: Tensor, *pairs: tuple[Any, int]) -> list[Tensor]:
    """Checked integers, or for None each sequence's default. Empty unless all can be read."""
    tensors = [
        torch.full(like.shape[:1], default, device="cpu") if x is None else as_integers("", x)
        for x, default in pairs
    ]
    can_read = all(modes.can_read(x, like.device) for x in tensors)
    return [x.to("cpu", torch.int64) for x in tensors] if can_read else []


def _check_fit(needed: Tensor, frames: Tensor, what: str) -> None:
    if (too_long := needed > frames).any():
        first = int(too_long.nonzero()[0])
        raise ValueError(
            f"sequence {first} has {int(frames[first])} frames, but needs {int(needed[first])} for "
            f"its {what}"
        )


def _check_targets(
    targets: Tensor, counts: Tensor, frames: Tensor, classes: int, blank: int
) -> None:
    is_used = torch.arange(targets.shape[1], device="cpu") < counts[:, None]
    is_wrong = is_used & ((targets == blank) | (targets != targets.clamp(0, classes - 1)))
    if is_wrong.any():
        label = int(targets[is_wrong][0])
        why = "is the blank" if label == blank else f"is not from 0 to {classes - 1}"
        raise ValueError(f"targets holds {label}, which {why}")
    repeats = (is_used[:, 1:] & (targets[:, 1:] == targets[:, :-1])).sum(1)
    _check_fit(counts + repeats, frames, "targets and the blanks between their repeats")


def _along(scores: Tensor, columns: Tensor, fillers: Tensor) -> Tensor:
    """Each frame's score in its column, or its sequence's filler where that is -1."""
    taken = scores.gather(2, columns.clamp(min=0)[..., None]).squeeze(2)
    return torch.where(columns < 0, fillers[:, None], taken)


def forced_align(
    log_probs: Tensor,
    targets: Tensor | Sequence[Sequence[int]],
    input_lengths: Lengths = None,
    target_lengths: Lengths = None,
    blank: int = 0,
) -> LabelsAndScores:
    """Finds the most probable CTC alignment of each sequence of frames with its targets.

    Args:
        log_probs: A float tensor of shape ``(batch, frames, classes)``.
        targets: Integer classes other than the blank, of shape ``(batch, targets)``.
        input_lengths: How many frames each sequence has, from 1.
        target_lengths: How many targets each has, from 0. Padding may hold anything.
        blank: The class that stands for no label.

    Returns:
        Each frame's label and its differentiable log probability, both ``(batch, frames)``. Past
        the length, and where every alignment has the probability 0, they are -1 and 0.

    Example:
        >>> probabilities = torch.tensor([[[0.1, 0.8, 0.1], [0.6, 0.3, 0.1], [0.2, 0.5, 0.3]]])
        >>> tt.forced_align(probabilities.log(), [[1, 2]]).labels
        tensor([[1, 0, 2]])
    """
    log_probs = checked_steps("log_probs", log_probs, "batch, frames, classes")
    (batch, frames, classes), given = log_probs.shape, as_integers("targets", targets)
    if given.dim() != 2 or given.shape[0] != batch:
        raise RuntimeError(f"targets has shape {list(given.shape)}, but must be ({batch}, targets)")
    check_integer("blank", blank)
    if not 0 <= blank < classes:
        raise ValueError(f"blank is {blank}, but must be from 0 to {classes - 1}")
    longest = given.shape[1]
    lengths = _lengths("input_lengths", input_lengths, log_probs, frames)
    counts = _lengths("target_lengths", target_lengths, log_probs, longest, least=0)
    read = _on_host(log_probs, (given, 0), (target_lengths, longest), (input_lengths, frames))
    tokens = given.to(log_probs.device, torch.int64)
    labels, fillers = call(ALIGN, log_probs.detach(), tokens, lengths, counts, blank)
    result = LabelsAndScores(
        labels.int() if given.dtype == torch.int32 else labels, _along(log_probs, labels, fillers)
    )
    # The checks come last, so that they run while the GPU aligns.
    if read:
        _check_targets(read[0], read[1], read[2], classes, blank)
    return result


def monotonic_align(
    weights: Tensor, frame_lengths: Lengths = None, token_lengths: Lengths = None
) -> ScoresAndPaths:
    """Finds the best path from the first token to the last that stays or moves on by one a frame.

    Args:
        weights: A float tensor of shape ``(batch, frames, tokens)``, to be summed along the path.
        frame_lengths: How many frames each sequence has, from 1.
        token_lengths: How many tokens each has, from 1 to its frames. Padding may hold anything.

    Returns:
        Differentiable ``scores`` of shape ``(batch,)``, and each frame's token as int64 ``paths``
        of shape ``(batch, frames)``, with -1 past the length.

    Example:
        >>> tt.monotonic_align(torch.tensor([[[0.0, 9], [2, 1], [5, 0]]])).paths
        tensor([[0, 0, 1]])
    """
    weights = checked_steps("weights", weights, "batch, frames, tokens")
    _, frames, tokens = weights.shape
    lengths = _lengths("frame_lengths", frame_lengths, weights, frames)
    counts = _lengths("token_lengths", token_lengths, weights, tokens)
    if read := _on_host(weights, (token_lengths, tokens), (frame_lengths, frames)):
        _check_fit(read[0], read[1], "tokens")
    paths, fillers = call(ALIGN, weights.detach(), None, lengths, counts, 0)
    scores = _along(weights, paths, fillers).sum(1, dtype=torch.float64).to(weights.dtype)
    return ScoresAndPaths(scores, paths)
