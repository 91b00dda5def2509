"""Runs the bounded search of csrc/bound on a network, with a progress bar and Ctrl-C."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from enum import Enum
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from torch_tropical._torch.library import OPERATORS
from torch_tropical.network import _free_memory
from torch_tropical.network._driver import SECONDS_BEFORE_PROGRESS
from torch_tropical.network._network import Network
from torch_tropical.network._plan_record import as_limits, as_seed
from torch_tropical.problems._settings import Settings

ALL = 2**63 - 1
# Tests keep regions to so many entries, and then use the GPU however small they are.
FORCED_ENTRIES = 0
_STOP, _BEST, _BOUND, _WORK = range(4)  # Status in csrc/torch/bound.h.
_SHARE_FOR_ENDING = 0.04  # Of the time. A search sees the clock between steps, which grow with it.
_SECONDS_PER_LOOK = 0.1
_BAR = "{l_bar}{bar}| {n:.0f}/{total:.0f} s{postfix}"


class Goal(NamedTuple):
    """So many best assignments or levels. A level comes with its assignments, up to a limit."""

    wanted: int = 1
    of_levels: bool = False
    most_listed: int = 0


class Outcome(Enum):
    PROVED, STOPPED, OUT_OF_MEMORY, INTERRUPTED = range(4)


class Findings(NamedTuple):
    """Its numbers are scores. Unless it is proved there is at most one assignment, and no level."""

    outcome: Outcome
    best: float
    bound: float
    assignments: Tensor  # A row of states for each.
    levels: list[int]
    counts: list[int]
    work: float  # An estimate of one core's seconds, which is the same in every run.

    def after(self, earlier: "Findings") -> "Findings":
        """With what an earlier search of the same network did better."""
        if self.outcome is Outcome.PROVED:
            return self
        better = earlier if earlier.best > self.best else self
        bound = min(self.bound, earlier.bound)
        return self._replace(best=better.best, assignments=better.assignments, bound=bound)


class Allowance(NamedTuple):
    deadline: float  # By time.monotonic.
    work: float = math.inf


def bounded_search(
    network: Network,
    entries: Tensor,
    goal: Goal,
    allowance: Allowance,
    device: torch.device,
    settings: Settings,
    shown: Callable[[float], float],
) -> Findings:
    """`entries` holds all tables in 64 bits, on the CPU. `shown` turns a score into a value."""
    limits = as_limits(settings.memory_limit, None)

    def room_on(own: torch.device) -> int:
        most = limits.memory_on(own)
        return most if limits.memory else _free_memory.affordable(most, most, own)

    status = entries.new_tensor([0, -math.inf, math.inf, 0], dtype=torch.float64)
    are_rounded = entries.is_floating_point() and not has_exact_sums(entries)
    arguments = entries.new_empty(0, device=device), network.encoded, entries, status
    question = (
        goal.of_levels,
        min(max(goal.wanted, 1), ALL),
        min(goal.most_listed, ALL),
        are_rounded,
    )
    rooms = room_on(entries.device), 0 if device == entries.device else room_on(device)
    seconds = max(allowance.deadline - time.monotonic(), 0)
    spans = as_seed(settings.seed), seconds * (1 - _SHARE_FOR_ENDING), allowance.work
    is_interrupted, start = False, time.monotonic()
    bar = tqdm(
        total=seconds, bar_format=_BAR, delay=SECONDS_BEFORE_PROGRESS, disable=not settings.progress
    )
    # The operator releases the GIL, which leaves this thread free to see Ctrl-C.
    with ThreadPoolExecutor(1) as pool, bar:
        try:
            run = pool.submit(
                OPERATORS._search, *arguments, *question, *spans, *rooms, FORCED_ENTRIES
            )
            while not wait([run], _SECONDS_PER_LOOK).done:
                best, bound = map(shown, status[_BEST:_WORK].tolist())
                bar.set_postfix_str(f"value {best:.10g}, bound {bound:.10g}", refresh=False)
                bar.update(min(time.monotonic() - start, seconds) - bar.n)
        except KeyboardInterrupt:
            is_interrupted = True
        finally:
            status[_STOP] = 1
    assignments, scores, digits, outcome = run.result()
    best, bound, *levels = scores.tolist()
    counts = [
        int.from_bytes(b"".join(x.to_bytes(4, "little") for x in row), "little")
        for row in digits.tolist()
    ]
    outcome = Outcome.INTERRUPTED if is_interrupted else Outcome(outcome)
    return Findings(outcome, best, bound, assignments, levels, counts, status[_WORK].item())


def has_exact_sums(entries: Tensor) -> bool:
    """Whether float64 holds every sum of these, with any signs."""
    finite = entries.nan_to_num(neginf=0)
    exponent = max(math.frexp(finite.abs().sum().item())[1], -900)
    scaled = finite * 2.0 ** (51 - exponent)
    return not (scaled.frac().any() or ((scaled == 0) & (finite != 0)).any())
