"""Forced and monotonic alignment, beside torchaudio and plain loops."""

import functools
from collections.abc import Callable, Iterator
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

import torch_tropical as tt
from benchmarks.contenders import OURS
from benchmarks.measure import Record
from benchmarks.sequence_case import LOOP, SequenceCase, check_all_agree, one_thread
from tests.support.alignments import ctc_states

COMPILED_LOOP = "Numba loop"
CLASSES = 32
# The frames grow tenfold in each second shape.
FORCED = {
    "cuda": [(1, 3000, 900), (1, 30000, 900), (32, 1500, 300), (32, 15000, 300), (1, 30000, 9000)],
    "cpu": [(1, 3000, 900), (1, 30000, 900)],
}
MONOTONIC = {
    "cuda": [(16, 2048, 512), (16, 20480, 512), (16, 8192, 2048)],
    "cpu": [(1, 2048, 512), (1, 20480, 512)],
}


def forced_loop(log_probs: np.ndarray, labels: np.ndarray, may_skip: np.ndarray) -> np.ndarray:
    frames, states = len(log_probs), len(labels)
    moves = np.empty((frames, states), np.int8)
    before, after = np.full((2, states + 2), -np.inf, log_probs.dtype)
    before[2:4] = log_probs[0][labels[:2]]
    for t in range(1, frames):
        for j in range(states):
            best, move = before[j + 2], 0
            if before[j + 1] >= best:
                best, move = before[j + 1], 1
            if may_skip[j] and before[j] >= best:
                best, move = before[j], 2
            after[j + 2], moves[t, j] = best + log_probs[t, labels[j]], move
        before, after = after, before
    found, state = np.empty(frames, np.int64), states - 2 + before[-2:].argmax()
    for t in range(frames - 1, -1, -1):
        found[t] = labels[state]
        state -= moves[t, state]
    return found


def monotonic_loop(weights: np.ndarray) -> np.ndarray:
    frames, tokens = weights.shape
    moves = np.empty((frames, tokens), np.bool_)
    before, after = np.full((2, tokens + 1), -np.inf, weights.dtype)
    before[1] = weights[0, 0]
    for t in range(1, frames):
        for j in range(tokens):
            moves[t, j] = before[j] >= before[j + 1]
            after[j + 1] = max(before[j], before[j + 1]) + weights[t, j]
        before, after = after, before
    path, token = np.empty(frames, np.int64), tokens - 1
    for t in range(frames - 1, -1, -1):
        path[t] = token
        token -= moves[t, token]
    return path


def monotonic_scores(weights: Tensor) -> Tensor:
    """It finds no path."""
    first, *later = weights.unbind(1)
    alpha = pad(first[:, :1], (0, first.shape[1] - 1), value=-torch.inf)
    for row in later:
        alpha = torch.maximum(alpha, pad(alpha[:, :-1], (1, 0), value=-torch.inf)) + row
    return alpha[:, -1]


@functools.cache
def _compiled(loop: Callable[..., np.ndarray]) -> Callable[..., Tensor]:
    """For a batch of one."""
    from numba import njit

    kernel = njit(loop)
    return lambda *batches: torch.from_numpy(kernel(*(x[0].numpy() for x in batches)))[None]


def _timed(case: SequenceCase, aligners: dict[str, Callable], scores: Tensor) -> Record:
    """The check is in float64, since the peers drift in float32."""
    check_all_agree(
        {name: functools.partial(f, scores.double()) for name, f in aligners.items()}, 0
    )
    calls = {name: functools.partial(f, scores) for name, f in aligners.items()}
    for call in calls.values():
        call()  # The first may compile it.
    return case.timed({"paths": calls}, scores.device.type)


def forced(shape: tuple[int, int, int], device: str) -> Record:
    torch.manual_seed(0)
    batch, frames, count = shape
    log_probs = torch.randn(batch, frames, CLASSES, device=device).log_softmax(2)
    targets = torch.randint(1, CLASSES, (batch, count), device=device)
    aligners = {OURS: lambda x: tt.forced_align(x, targets).labels}
    if find_spec("torchaudio"):
        from torchaudio.functional import forced_align

        aligners["torchaudio"] = lambda x: torch.cat(
            [forced_align(*one)[0] for one in zip(x[:, None], targets[:, None], strict=True)]
        )
    if device == "cpu" and find_spec("numba"):
        aligners[COMPILED_LOOP] = lambda x: _compiled(forced_loop)(x, *ctc_states(targets))
    return _timed(SequenceCase(shape, "forced"), aligners, log_probs)


def monotonic(shape: tuple[int, int, int], device: str) -> Record:
    case = SequenceCase(shape, "monotonic")
    weights = case.tensors(device)[0]
    if device == "cpu" and find_spec("numba"):
        aligners = {
            OURS: lambda x: tt.monotonic_align(x).paths,
            COMPILED_LOOP: _compiled(monotonic_loop),
        }
    else:
        aligners = {OURS: lambda x: tt.monotonic_align(x).scores, LOOP: monotonic_scores}
    return _timed(case, aligners, weights)


def alignment(device: str) -> Iterator[Record]:
    with one_thread():
        yield from (forced(shape, device) for shape in FORCED[device])
        yield from (monotonic(shape, device) for shape in MONOTONIC[device])
