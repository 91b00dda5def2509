"""Median times of whole calls."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

ROUNDS = 5
MILLISECONDS_PER_ROUND = 100
MOST_CALLS_PER_ROUND = 20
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


def median_milliseconds(calls: Mapping[str, Call], device: str) -> dict[str, float]:
    """The calls take turns, so that a change in the machine's speed meets all of them alike."""
    measure = _on_cuda if device == "cuda" else _on_cpu
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            turn: list[float] = []
            while sum(turn) < MILLISECONDS_PER_ROUND and len(turn) < MOST_CALLS_PER_ROUND:
                turn.append(measure(call))
            samples[name] += turn
    return {name: statistics.median(times) for name, times in samples.items()}
