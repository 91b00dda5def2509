"""Median times of whole calls."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

ROUNDS = 5
MILLISECONDS_PER_CONTENDER = {"cuda": 100, "cpu": 400}
MOST_MILLISECONDS = {"cuda": 300, "cpu": 2000}
MOST_CALLS_PER_ROUND = 10
CACHE_FLUSH_BYTES = 2**29

Call = Callable[[], object]


def _on_cpu(call: Call) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3


def _on_cuda(call: Call) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # Empties the L2 cache, and keeps the card busy while the host queues the call.
    torch.zeros(CACHE_FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    start.record()
    call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


def median_milliseconds(
    calls: Mapping[str, Call], device: str, budget: float | None = None
) -> dict[str, float]:
    """The calls take turns, so that a change in the machine's speed meets all of them alike.

    Each gets about `budget` milliseconds. A slow one drops out of the later rounds.
    """
    measure = _on_cuda if device == "cuda" else _on_cpu
    budget = budget or MILLISECONDS_PER_CONTENDER[device]
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            if sum(samples[name]) > MOST_MILLISECONDS[device]:
                continue
            turn: list[float] = []
            while sum(turn) < budget / ROUNDS and len(turn) < MOST_CALLS_PER_ROUND:
                turn.append(measure(call))
            samples[name] += turn
    return {name: statistics.median(times) for name, times in samples.items()}
