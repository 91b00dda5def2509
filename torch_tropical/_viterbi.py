"""The best path through each of a batch of sequences."""

from typing import NamedTuple

from torch import Tensor
from torch.utils._pytree import _register_namedtuple

from torch_tropical._dispatch import below_autograd, can_skip_autograd
from torch_tropical._sequences import Lengths, checked_sequences
from torch_tropical._viterbi_operator import VITERBI


class ScoresAndPaths(NamedTuple):
    """Each sequence's best score, and the states that attain it."""

    scores: Tensor
    paths: Tensor


# Exported programs store this name, so it must never change.
_register_namedtuple(ScoresAndPaths, serialized_type_name="torch_tropical.ScoresAndPaths")


def viterbi(
    emissions: Tensor,
    transitions: Tensor,
    *,
    initial: Tensor | None = None,
    final: Tensor | None = None,
    lengths: Lengths = None,
) -> ScoresAndPaths:
    """Finds the states whose initial, emission, transition and final scores have the largest sum.

    Args:
        emissions: A float tensor of shape ``(batch, time, states)``.
        transitions: ``transitions[..., i, j]`` scores the step from state i to state j, and -inf
            forbids it. Its shape is ``(states, states)``, or has four dimensions and broadcasts to
            ``(batch, time - 1, states, states)``.
        initial: Scores the first state. It broadcasts to ``(batch, states)``.
        final: Likewise, the state at each sequence's own last step.
        lengths: An integer from 1 to ``time`` for each sequence, as a tensor on any device, a
            list or a NumPy array. What lies past a sequence's length is ignored,
            even NaN.

    Returns:
        Differentiable ``scores`` of shape ``(batch,)``, and int64 ``paths`` of shape
        ``(batch, time)`` with -1 past the length. An impossible sequence has the score -inf, a path
        of -1 and zero gradient.
    """
    sequences = checked_sequences(emissions, transitions, initial, final, lengths)
    if can_skip_autograd(*[x for x in sequences if x is not None]):
        result = below_autograd(VITERBI, *sequences)
    else:
        result = VITERBI(*sequences)
    return ScoresAndPaths(result[0], result[1])
