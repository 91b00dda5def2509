"""Seeded alignment problems, and their best paths from the definitions."""

import itertools
import math

import torch

import torch_tropical as tt
from tests.support.sequences import KINDS, textbook


def make_transcripts(shape, kind="normal", dtype=torch.float32, seed=0, classes=4, blank=0):
    """The arguments of forced_align for (batch, frames, labels). Padding is NaN or no class."""
    torch.manual_seed(seed)
    batch, frames, labels = shape
    log_probs = KINDS[kind](torch.randn(batch, frames, classes)).to(dtype)
    targets = (torch.randint(1, classes, (batch, labels)) + blank) % classes
    input_lengths = torch.randint(1, frames + 1, (batch,))
    target_lengths = torch.randint(labels + 1, (batch,))
    input_lengths[0], target_lengths[0] = frames, labels
    for i, own in enumerate(targets):
        repeats = torch.cat([own[:1] * 0, own.diff() == 0])
        fitting = ((1 + repeats).cumsum(0) <= input_lengths[i]).sum()
        target_lengths[i] = min(target_lengths[i], fitting)
        own[target_lengths[i] :], log_probs[i, input_lengths[i] :] = 99 * classes, math.nan
    return log_probs, targets, input_lengths, target_lengths


def collapsed(labels, blank):
    return [label for label, _ in itertools.groupby(labels) if label != blank]


def ctc_states(targets, blank=0):
    """The label of each state, and whether a path may reach it from two states before."""
    labels = torch.full((*targets.shape[:-1], 2 * targets.shape[-1] + 1), blank).to(targets)
    labels[..., 1::2] = targets
    may_skip = torch.zeros_like(labels, dtype=torch.bool)
    may_skip[..., 3::2] = targets.diff() != 0
    return labels, may_skip


def ctc_likelihood(targets, input_lengths, target_lengths, dtype=torch.float32):
    """The function of the log probabilities that sums over all alignments, through a band."""
    labels, may_skip = ctc_states(targets)
    band = torch.nn.functional.pad(may_skip[:, None, None].to(dtype).log(), (0, 0, 2, 0))
    states = torch.arange(labels.shape[1], device=labels.device)
    initial, final = states < 2, (states + 1) // 2 == target_lengths[:, None]
    transitions = tt.Banded(band, [0, 1, 2])
    options = {"initial": initial.to(dtype).log(), "final": final.to(dtype).log()}

    def likelihood(log_probs):
        emissions = log_probs.gather(2, labels[:, None].expand(-1, log_probs.shape[1], -1))
        return tt.log_partition(emissions, transitions, **options, lengths=input_lengths)

    return likelihood


def _best_states(emissions, may_skip, spare_states):
    """A path may miss so many states at each end."""
    states = torch.arange(emissions.shape[1])
    offsets = states - states[:, None]
    allowed = (offsets == 0) | (offsets == 1) | ((offsets == 2) & may_skip)
    first = (states <= spare_states).double().log()
    arguments = {"transitions": allowed.double().log(), "initial": first, "final": first.flip(0)}
    scores, paths = textbook(emissions=emissions[None], **arguments)
    return scores[0], paths[0]


def forced_by_dense_viterbi(log_probs, targets, input_lengths, target_lengths, blank=0):
    found, scores = torch.full(log_probs.shape[:2], -1), log_probs.new_zeros(log_probs.shape[:2])
    for i, (frames, count) in enumerate(zip(input_lengths, target_lengths, strict=True)):
        labels, may_skip = ctc_states(targets[i, :count], blank)
        _, path = _best_states(log_probs[i, :frames, labels].double(), may_skip, 1)
        if path[0] >= 0:
            found[i, :frames] = labels[path]
            scores[i, :frames] = log_probs[i, torch.arange(frames), labels[path]]
    return found, scores


def make_weights(shape, kind="normal", dtype=torch.float32, seed=0):
    """The arguments of monotonic_align. Padding is NaN."""
    torch.manual_seed(seed)
    batch, frames, tokens = shape
    weights = KINDS[kind](torch.randn(shape)).to(dtype)
    frame_lengths = torch.randint(1, frames + 1, (batch,))
    token_lengths = torch.randint(1, tokens + 1, (batch,))
    frame_lengths[0], token_lengths[0] = frames, tokens
    token_lengths = token_lengths.minimum(frame_lengths)
    for own, rows, columns in zip(weights, frame_lengths, token_lengths, strict=True):
        own[rows:] = own[:, columns:] = math.nan
    return weights, frame_lengths, token_lengths


def monotonic_by_dense_viterbi(weights, frame_lengths, token_lengths):
    scores, paths = [], torch.full(weights.shape[:2], -1)
    for i, (frames, tokens) in enumerate(zip(frame_lengths, token_lengths, strict=True)):
        score, paths[i, :frames] = _best_states(weights[i, :frames, :tokens], False, 0)
        scores.append(score)
    return torch.stack(scores), paths
