"""Forced and monotonic alignment."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import func

import torch_tropical as tt
from benchmarks.memory import scratch_bytes
from tests.support.alignments import (
    collapsed,
    forced_by_dense_viterbi,
    make_transcripts,
    make_weights,
    monotonic_by_dense_viterbi,
)
from tests.support.code_paths import OPS, forcing
from tests.support.layouts import LAYOUTS
from tests.support.sequences import assert_same

kinds = st.sampled_from(["normal", "ties", "forbidden"])
seeds = st.integers(0, 999)
# Within a chunk of steps and a strip of states, at their ends, and across several of both.
SIZES = [(3, 1, 1), (40, 9, 3), (3, 17, 8), (2, 66, 63), (3, 131, 64), (2, 150, 129), (2, 420, 260)]


def on(device, tensors):
    return [x.to(device) for x in tensors]


@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 6), st.integers(0, 4)),
    kind=kinds,
    blank=st.integers(0, 2),
    seed=seeds,
)
def test_forced_alignment_is_the_best_of_all_labelings(device, shape, kind, blank, seed):
    inputs = make_transcripts(shape, kind, torch.float64, seed, classes=3, blank=blank)
    labels, scores = on("cpu", tt.forced_align(*on(device, inputs), blank))
    for i, (log_probs, targets, frames, count) in enumerate(zip(*inputs, strict=True)):
        totals = {
            own: float(log_probs[range(frames), own].sum())
            for own in itertools.product(range(3), repeat=frames)
            if collapsed(own, blank) == targets[:count].tolist()
        }
        used = 0 if max(totals.values()) == -math.inf else frames
        assert (labels[i, used:] == -1).all()
        assert not scores[i, used:].any()
        if used:
            assert totals[tuple(labels[i, :used].tolist())] == pytest.approx(max(totals.values()))
            assert_same(scores[i, :used], log_probs[range(used), labels[i, :used]])


@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 8), st.integers(1, 5)), kind=kinds, seed=seeds
)
def test_monotonic_alignment_is_the_best_of_all_segmentations(device, shape, kind, seed):
    inputs = make_weights(shape, kind, torch.float64, seed)
    scores, paths = on("cpu", tt.monotonic_align(*on(device, inputs)))
    for i, (weights, frames, tokens) in enumerate(zip(*inputs, strict=True)):
        totals = {}
        for starts in itertools.combinations(range(1, frames), tokens - 1):
            path = tuple(sum(start <= frame for start in starts) for frame in range(frames))
            totals[path] = float(weights[range(frames), path].sum())
        assert scores[i].item() == pytest.approx(max(totals.values()))
        used = 0 if scores[i] == -math.inf else frames
        assert (paths[i, used:] == -1).all()
        assert not used or totals[tuple(paths[i, :used].tolist())] == pytest.approx(scores[i])


@pytest.mark.parametrize("shape", SIZES, ids=str)
def test_every_kernel_follows_viterbi_even_in_ties(device, dtype, shape):
    for kind in "normal", "ties":
        transcripts, weights = (
            make_transcripts(shape, kind, dtype),
            make_weights(shape, kind, dtype),
        )
        expected = forced_by_dense_viterbi(*transcripts), monotonic_by_dense_viterbi(*weights)
        for path in [{"isa": isa} for isa in OPS._cpu_isas()] if device == "cpu" else [{}]:
            with forcing(device, path):
                assert_same(tt.forced_align(*on(device, transcripts)), expected[0])
                scores, paths = tt.monotonic_align(*on(device, weights))
            assert_same(paths, expected[1][1])
            torch.testing.assert_close(scores.cpu(), expected[1][0])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(device, layout):
    for function, reference, inputs in [
        (tt.forced_align, forced_by_dense_viterbi, make_transcripts((3, 40, 9))),
        (tt.monotonic_align, monotonic_by_dense_viterbi, make_weights((3, 40, 19))),
    ]:
        scores = LAYOUTS[layout](inputs[0].nan_to_num().to(device))
        assert_same(function(scores, *inputs[1:]), reference(scores.cpu(), *inputs[1:]))


@pytest.mark.parametrize("shape", [(1, 30_000, 3000), (70_000, 3, 1), (600, 700, 300)], ids=str)
def test_long_recordings_and_huge_batches(device, shape):
    torch.manual_seed(0)
    batch, frames, count = shape
    targets = (torch.arange(count) % 4 + 1).expand(batch, -1)
    starts = torch.rand(batch, frames - 1).argsort(1)[:, : count - 1] + 1
    tokens = torch.zeros(batch, frames, dtype=torch.int64).scatter(1, starts, 1).cumsum(1)
    labels = targets.gather(1, tokens)
    log_probs = torch.nn.functional.one_hot(labels, 5).float().sub(1).to(device)

    def align():
        return tt.forced_align(log_probs, targets)

    assert_same(align().labels, labels)
    if batch == 1:  # A move takes two bits.
        assert scratch_bytes(align, device) < 0.3 * frames * 2 * count


def test_empty_targets_align_with_blanks(device):
    log_probs = torch.randn(2, 3, 4, device=device)
    for targets, lengths in ([[], []], None), ([[1], [3]], [0, 0]):
        labels, scores = tt.forced_align(log_probs, torch.tensor(targets).long(), None, lengths, 2)
        assert_same((labels, scores), (torch.full((2, 3), 2), log_probs[..., 2]))
    assert tt.forced_align(log_probs, [[], []]).labels.tolist() == [[0] * 3] * 2


def test_repeated_labels_need_a_blank_between_them(device):
    log_probs = torch.tensor([[[-9.0, 0]] * 3], device=device)
    assert tt.forced_align(log_probs, [[1, 1]]).labels.tolist() == [[1, 0, 1]]
    with pytest.raises(ValueError, match="sequence 0 has 2 frames, but needs 3 for its targets"):
        tt.forced_align(log_probs, [[1, 1]], [2])


def test_an_empty_batch(device):
    scores = torch.zeros(0, 3, 2, device=device)
    assert tt.forced_align(scores, torch.zeros(0, 1).long(), [], []).labels.shape == (0, 3)
    assert tt.monotonic_align(scores, [], []).paths.shape == (0, 3)


def test_labels_have_the_dtype_of_int32_targets(device):
    log_probs, targets, *lengths = on(device, make_transcripts((2, 9, 3)))
    expected = tt.forced_align(log_probs, targets, *lengths).labels.int()
    assert_same(tt.forced_align(log_probs, targets.int(), *lengths).labels, expected)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"targets": [[1, 2, 1, 2, 1]]}, ValueError, "has 4 frames, but needs 5"),
        ({"targets": [[1, 0]]}, ValueError, "targets holds 0, which is the blank"),
        ({"blank": 2}, ValueError, "targets holds 2, which is the blank"),
        ({"targets": [[1, 3]]}, ValueError, "targets holds 3, which is not from 0 to 2"),
        ({"targets": [[-1, 1]]}, ValueError, "targets holds -1, which is not from 0 to 2"),
        ({"targets": [1, 2]}, RuntimeError, r"targets has shape \[2\]"),
        ({"targets": [[1.5]]}, RuntimeError, "targets .* integer dtype"),
        ({"targets": [[1], [1, 2]]}, TypeError, "targets must hold integers"),
        ({"blank": 3}, ValueError, "blank is 3, but must be from 0 to 2"),
        ({"blank": 0.0}, TypeError, "blank"),
        ({"input_lengths": [0]}, ValueError, "input_lengths holds 0"),
        ({"target_lengths": [3]}, ValueError, "target_lengths holds 3"),
        ({"log_probs": torch.zeros(4, 3)}, RuntimeError, "must be .batch, frames, classes"),
    ],
)
def test_errors_of_forced_alignment(changes, error, message):
    with pytest.raises(error, match=message):
        tt.forced_align(**{"log_probs": torch.zeros(1, 4, 3), "targets": [[1, 2]]} | changes)


def test_more_tokens_than_frames(device):
    weights = torch.zeros(2, 3, 4, device=device)
    with pytest.raises(ValueError, match="sequence 0 has 3 frames, but needs 4 for its tokens"):
        tt.monotonic_align(weights)
    with pytest.raises(ValueError, match="sequence 1 has 2 frames, but needs 3"):
        tt.monotonic_align(weights, torch.tensor([3, 2], device=device), [3, 3])


def test_what_cannot_be_read_and_does_not_fit_gets_no_path(device):
    log_probs = torch.randn(1, 4, 3, device=device)
    rows = [[1, 2, 1], 3], [[1, 1, 1], 3], [[1, 0, 2], 3], [[1, 7, 2], 3], [[1, -1, 2], 3]
    rows += [[1, 2, 1], 4], [[1, 2, 1], -1]
    targets, counts = (torch.tensor(x, device=device)[:, None] for x in zip(*rows, strict=True))
    labels, _ = func.vmap(lambda x, y: tt.forced_align(log_probs, x, None, y))(targets, counts)
    assert_same(labels[0], tt.forced_align(log_probs, targets[0]).labels)
    assert (labels[1:] == -1).all()
    counts = torch.tensor([[2], [3], [0], [4]], device=device)
    _, paths = func.vmap(lambda x: tt.monotonic_align(log_probs, [2], x))(counts)
    assert paths[:, 0].tolist() == [[0, 1, -1, -1]] + [[-1] * 4] * 3


@pytest.mark.parametrize("special", [math.nan, math.inf])
def test_special_scores_give_a_true_alignment_or_nan_and_none(device, dtype, special):
    scores = torch.zeros(16, dtype=dtype).diag().fill_diagonal_(special).view(16, 4, 4).to(device)
    labels, of_frames = tt.forced_align(scores, [[1, 2]] * 16)
    totals, paths = tt.monotonic_align(scores[..., :3])
    for found, total in zip(labels.tolist(), of_frames.sum(1), strict=True):
        assert found == [-1] * 4 if total.isnan() else collapsed(found, 0) == [1, 2]
    legal = [0, 0, 1, 2], [0, 1, 1, 2], [0, 1, 2, 2]
    for found, total in zip(paths.tolist(), totals, strict=True):
        assert found == [-1] * 4 if total.isnan() else found in legal
    assert not of_frames[3::4].any()  # No state reads that class.
    assert not of_frames[0].sum().isfinite()
    assert not totals[0].isfinite()


def test_nan_keeps_the_path_in_range(device):
    for seed in range(4):
        transcripts = on(device, make_transcripts((3, 150, 70), "not_finite", seed=seed))
        weights = on(device, make_weights((3, 150, 140), "not_finite", seed=seed))
        labels, paths = tt.forced_align(*transcripts).labels, tt.monotonic_align(*weights).paths
        assert ((labels >= -1) & (labels < 4)).all()
        assert ((paths >= -1) & (paths < weights[2][:, None])).all()


def test_gradients_mark_the_path(device):
    def gradient(function, position, scores, *others):
        return func.grad(lambda x: function(x, *others)[position].square().sum())(scores)

    transcripts, weights = make_transcripts((3, 9, 3)), make_weights((3, 9, 4))
    for ours, reference, position, inputs in [
        (tt.forced_align, forced_by_dense_viterbi, 1, transcripts),
        (tt.monotonic_align, monotonic_by_dense_viterbi, 0, weights),
    ]:
        leaf = inputs[0].clone().requires_grad_()
        reference(leaf, *inputs[1:])[position].square().sum().backward()
        actual = gradient(ours, position, *on(device, inputs))
        torch.testing.assert_close(actual.cpu(), leaf.grad)
