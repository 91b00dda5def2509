"""The most memory that a call holds."""

import itertools
import os
from collections.abc import Callable

import torch

# Or the profiler announces each of its starts and stops.
os.environ.setdefault("KINETO_LOG_LEVEL", "6")


def _most_and_last(call: Callable[[], object], device: str) -> tuple[int, int]:
    if device == "cuda":
        torch.cuda.empty_cache()  # Or a cached block may be handed out that is too large.
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        _results = call()
        return torch.cuda.max_memory_allocated() - before, torch.cuda.memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        _results = call()
    changes = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes.sort(key=lambda event: event.start_ns())
    held = list(itertools.accumulate((event.nbytes() for event in changes), initial=0))
    return max(held), held[-1]


def peak_bytes(call: Callable[[], object], device: str) -> int:
    return _most_and_last(call, device)[0]


def scratch_bytes(call: Callable[[], object], device: str) -> int:
    """Beyond its results."""
    most, last = _most_and_last(call, device)
    return most - last
