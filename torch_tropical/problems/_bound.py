"""Runs the bounded search of csrc/bound on a network, with a progress bar and Ctrl-C."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from enum import Enum
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from torch_tropical._torch.library import OPERATORS
from torch_tropical.network import _free_memory
from torch_tropical.network._driver import SECONDS_BEFORE_PROGRESS
from torch_tropical.network._plan_record import as_limits, as_seed
from torch_tropical.problems._precision import has_exact_sums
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

    @property
    def listed(self) -> int:
        """The assignments that a result has in any case."""
        return 1 if self.of_levels else self.wanted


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
    taken_bytes: int = 0  # Of the host's memory limit.


def bounded_search(
    network: Tensor,
    entries: Tensor,
    goal: Goal,
    allowance: Allowance,
    device: torch.device,
    settings: Settings,
    shown: Callable[[int, float], float],
) -> list[Findings]:
    """Each row of `entries` holds all tables of the encoded network, in 64 bits on the CPU.

    The rows share the time. `shown` turns a row's score into a value. After Ctrl-C the findings are
    cut short, and say so.
    """
    status = entries.new_tensor([0, -math.inf, math.inf, 0], dtype=torch.float64)
    place = entries.new_empty(0, device=device), network
    are_rounded = entries.is_floating_point() and not has_exact_sums([entries.T])
    question = goal.of_levels, min(max(goal.wanted, 1), ALL), min(goal.most_listed, ALL)
    options = are_rounded, as_seed(settings.seed)
    on_device = 0 if device == entries.device else _room_on(device, settings)
    on_host = _room_on(entries.device, settings) - allowance.taken_bytes
    findings: list[Findings] = []

    def run() -> None:
        nonlocal on_host
        for row in entries:
            seconds = (allowance.deadline - time.monotonic()) / (len(entries) - len(findings))
            seconds *= 1 - _SHARE_FOR_ENDING
            limits = seconds, allowance.work, max(on_host, 0), on_device, FORCED_ENTRIES
            found = OPERATORS._search(*place, row, status, *question, *options, *limits)
            findings.append(_findings(found, status[_WORK].item()))
            on_host -= findings[-1].assignments.nbytes
            if status[_STOP]:
                return

    if not settings.progress and threading.current_thread() is not threading.main_thread():
        run()  # There is nothing to watch for.
        return findings
    start, done = time.monotonic(), Future[None]()
    seconds = max(allowance.deadline - start, 0)
    bar = tqdm(
        total=seconds, bar_format=_BAR, delay=SECONDS_BEFORE_PROGRESS, disable=not settings.progress
    )
    # The operator releases the GIL, which leaves this thread free to see Ctrl-C.
    worker = threading.Thread(target=_run_into, args=(done, run))
    worker.start()
    try:
        while not wait([done], _SECONDS_PER_LOOK).done:
            row = min(len(findings), len(entries) - 1)
            best, bound = (shown(row, x) for x in status[_BEST:_WORK].tolist())
            bar.set_postfix_str(f"value {best:.10g}, bound {bound:.10g}", refresh=False)
            bar.update(min(time.monotonic() - start, seconds) - bar.n)
    except KeyboardInterrupt:
        status[_STOP] = 1
        done.result()
        return [x._replace(outcome=Outcome.INTERRUPTED) for x in findings]
    finally:
        status[_STOP] = 1
        worker.join()
        bar.close()
    done.result()
    return findings


def _run_into(future: Future[None], run: Callable[[], None]) -> None:
    """A ThreadPoolExecutor refuses work once the main thread has ended."""
    try:
        run()
        future.set_result(None)
    except BaseException as error:
        future.set_exception(error)


def _room_on(device: torch.device, settings: Settings) -> int:
    limits = as_limits(settings.memory_limit, None)
    most = limits.memory_on(device)
    return most if limits.memory else _free_memory.affordable(most, most, device)


def _findings(found: tuple[Tensor, Tensor, Tensor, int], work: float) -> Findings:
    assignments, scores, digits, outcome = found
    best, bound, *levels = scores.tolist()
    texts = (b"".join(x.to_bytes(4, "little") for x in row.tolist()) for row in digits)
    counts = [int.from_bytes(text, "little") for text in texts]
    return Findings(Outcome(outcome), best, bound, assignments, levels, counts, work)
