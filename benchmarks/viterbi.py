"""Viterbi decoding, beside the loop that one would write in PyTorch."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

import torch_tropical as tt
from benchmarks.check import check_equal
from benchmarks.contenders import OURS
from benchmarks.measure import Record
from benchmarks.sequence_case import LOOP, SequenceCase
from tests.support.code_paths import forcing

BAND = range(-11, 12)
MOST_STEPS_OF_LOOP = 10_000

CASES = [
    SequenceCase((64, 512, 32)),
    SequenceCase((64, 5120, 32)),
    SequenceCase((64, 512, 33)),
    SequenceCase((32, 256, 1024)),
    SequenceCase((1, 10000, 2)),
    SequenceCase((1, 100_000, 8)),
    SequenceCase((1, 1_000_000, 8)),
    SequenceCase((65536, 16, 5)),
    SequenceCase((64, 512, 48)),
    SequenceCase((1024, 32, 128)),
    SequenceCase((1, 32, 4096)),
    SequenceCase((32, 32, 1024), "transposed"),
    SequenceCase((32, 64, 256), "by batch"),
    SequenceCase((64, 512, 32), "by batch and time"),
    SequenceCase((64, 512, 32), dtype="float64"),
]


def plain_loop(emissions: Tensor, transitions: Tensor) -> tuple[Tensor, Tensor]:
    """Three operators a step forward and one back, for the whole batch, and no wait for the GPU."""
    batch, time, states = emissions.shape
    matrices = transitions.expand(batch, time - 1, states, states).unbind(1)
    alpha, *later = emissions.unbind(1)
    predecessors = []
    for matrix, emission in zip(matrices, later, strict=True):
        best, before = (alpha[:, :, None] + matrix).max(1)
        alpha = best + emission
        predecessors.append(before)
    scores, state = alpha.max(1)
    path = [state[:, None]]
    for before in reversed(predecessors):
        path.append(before.gather(1, path[-1]))
    return scores, torch.cat(path[::-1], 1)


def banded_loop(emissions: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Each state sees a window of the alphas, by rising source."""
    alpha, *later = emissions.unbind(1)
    into, predecessors = values.flip(0).T, []
    for emission in later:
        windows = pad(alpha, (BAND[-1], -BAND[0]), value=-torch.inf).unfold(1, len(BAND), 1)
        best, before = (windows + into).max(2)
        alpha = best + emission
        predecessors.append(before)
    scores, state = alpha.max(1)
    path = [state[:, None]]
    for before in reversed(predecessors):
        path.append(path[-1] + before.gather(1, path[-1]) - BAND[-1])
    return scores, torch.cat(path[::-1], 1)


def measure(case: SequenceCase, device: str) -> Record:
    tensors = case.tensors(device)
    calls = {OURS: lambda: tt.viterbi(*tensors), LOOP: lambda: plain_loop(*tensors)}
    if case.shape[1] > MOST_STEPS_OF_LOOP:
        del calls[LOOP]
        with forcing("cpu", {"split": "never"}):
            exact = tt.viterbi(*(x.cpu() for x in tensors))
    else:
        exact = plain_loop(*(x.double() for x in tensors))  # In float32 the loop drifts.
    for actual, expected in zip(calls[OURS](), exact, strict=True):
        check_equal(OURS, actual, expected.to(actual.dtype))
    return case.timed({"paths": calls}, device)


def measure_band(shape: tuple[int, int, int], device: str) -> Record:
    case = SequenceCase(shape, f"band of {len(BAND)}")
    emissions, transitions = case.tensors(device)
    values = transitions[: len(BAND)]
    band = tt.Banded(values, BAND)
    calls = {
        OURS: lambda: tt.viterbi(emissions, band),
        LOOP: lambda: banded_loop(emissions, values),
    }
    exact = banded_loop(emissions.double(), values.double())[0].float()
    scores, paths = calls[OURS]()
    check_equal(OURS, scores, exact)
    check_equal(OURS, tt.path_score(emissions, band, paths), exact)
    return case.timed({"paths": calls}, device)


def measure_k_best(case: SequenceCase, k: int, device: str) -> Record:
    tensors = case.tensors(device)
    scores, paths = tt.viterbi(*tensors, k=k)
    check_equal(OURS, paths[:, 0], tt.viterbi(*tensors).paths)
    check_equal(OURS, scores.T, tt.path_score(*tensors, paths.transpose(0, 1)))
    return case.timed({f"{k} best": {OURS: lambda: tt.viterbi(*tensors, k=k)}}, device)


def viterbi(device: str) -> Iterator[Record]:
    yield from (measure(case, device) for case in CASES)
    batch = 32 if device == "cuda" else 4
    yield from (measure_band((batch, time, 1440), device) for time in (1000, 10_000))
    yield measure_k_best(CASES[0], 10, device)
