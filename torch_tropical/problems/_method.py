"""Chooses between contraction and the bounded search.

A contraction's cost is known beforehand, and a search's is not. So the search goes first, for a
share of that cost. Both are estimated from counts of work, and not by the clock.
"""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import torch

from torch_tropical._torch import modes
from torch_tropical._torch.internals import is_jit_tracing
from torch_tropical.network._caches import cached
from torch_tropical.network._contraction import Limits
from torch_tropical.network._executor import MACHINES, kind_of
from torch_tropical.network._network import Network
from torch_tropical.network._operands import Stacks
from torch_tropical.network._order import SECONDS_PER_MOVE, Candidate, forecast
from torch_tropical.network._refusals import TooCostlyError, UnprovedError, format_width
from torch_tropical.network._stacked_plan import StackedPlan
from torch_tropical.problems._bound import Allowance, Findings, Goal, Outcome
from torch_tropical.problems._search import Search
from torch_tropical.problems._task import Task

_Answer = TypeVar("_Answer")

_SHARE = 0.3  # Of a contraction's time, which the search may spend first.
_QUICK_SECONDS = 0.015  # No search could save much of that.
_LEAST_SECONDS = 0.03  # Added to a share, since most models that a bound suits need about that.
_USUAL_GAIN, _MOST_GAIN = 7, 14  # How much lower than the first path's a plan's score is.
_LONG_SECONDS = 10  # Of a contraction that is worth a search with any new weights.
# The time in Python to plan an operand, to run one, and to start a search.
_SECONDS_PER_PLANNED_OPERAND = 2e-5
_SECONDS_PER_OPERAND = 3e-6
_SECONDS_PER_SEARCH = 3e-3


@dataclass
class History:
    """What earlier calls have shown of a structure. A loop over weights so comes to contract."""

    network: Network
    device: str
    planned_terms: float | None = None
    has_lost: bool = False  # A search did not end within its share.
    searched: float = 0  # The seconds of all searches, and of the latest.
    latest: float = 0

    @cached_property
    def first_path(self) -> tuple[Candidate, int]:
        return modes.untraced(forecast)(self.network, self.device)

    @property
    def terms(self) -> float:
        return self.planned_terms or 2.0 ** min(self.first_path[0].score, 1000)

    def planning_seconds(self) -> float:
        if self.planned_terms is not None:
            return 0
        annealing = self.first_path[1] * SECONDS_PER_MOVE * 2 / (1 + torch.get_num_threads())
        return float(annealing + len(self.network.inputs) * _SECONDS_PER_PLANNED_OPERAND)

    def running_seconds(self, goal: Goal) -> float:
        machine = MACHINES[self.device]
        speed = machine.summed_terms_per_second if goal.of_levels else machine.terms_per_second
        levels = min(goal.wanted, 100) if goal.of_levels else 1
        return levels * (self.terms / speed + len(self.network.inputs) * _SECONDS_PER_OPERAND)

    def share(self, goal: Goal) -> float:
        """The work that a search may take before the next step towards contraction."""
        planning, running = self.planning_seconds(), self.running_seconds(goal)
        gain = 0 if self.planned_terms else _MOST_GAIN
        if self.terms > Limits(None, None).terms_on(self.device) * 2**gain:
            return math.inf
        repays = self.searched >= planning and running < self.latest
        has_lost = self.has_lost and running < _LONG_SECONDS
        if has_lost or repays or planning + running < _QUICK_SECONDS:
            return 0
        if planning:  # The plan of a wide network runs far quicker than its first path.
            running = max(min(running, planning), running / 2**_USUAL_GAIN)
        return _LEAST_SECONDS + _SHARE * (planning + running)


@cached(lambda _, network, __: network.items)
def history_of(network: Network, device: str) -> History:
    return History(network, device)


def answered(
    search: Search,
    goal: Goal,
    contract: Callable[[StackedPlan, Stacks], _Answer],
    of_findings: Callable[[list[Findings]], _Answer],
) -> _Answer:
    """By the method of the task's settings."""
    task, settings = search.task, search.task.settings
    deadline = time.monotonic() + settings.seconds
    if settings.method == "bound":
        return of_findings(_proved(search, search.run(goal, Allowance(deadline))))
    if not _may_choose(task, goal):
        return contract(*task.planned)
    history = history_of(task.layout.network, kind_of(task.device))
    findings: list[Findings] | None = None
    allowed = 0.0

    def proves(work: float) -> bool:
        """Whether there is a proof, after a search with that much work if one is worth it.

        A search starts afresh, so a further one needs much more work than the last had.
        """
        nonlocal findings, allowed
        is_open = findings is None or not (_are_proved(findings) or time.monotonic() > deadline)
        # A contraction can be sliced, so too little memory is an error only in the last resort.
        if (
            is_open
            and work > 3 * allowed
            and (work == math.inf or search.has_room_for(goal.listed))
        ):
            later, allowed = search.run(goal, Allowance(deadline, work)), work
            findings = list(map(Findings.after, later, findings or later))
            history.latest = sum(x.work for x in later) + _SECONDS_PER_SEARCH
            history.searched += history.latest
        return findings is not None and _are_proved(findings)

    def has_time_for(seconds: float) -> bool:
        """Only a time limit that the user gave keeps a contraction from starting."""
        return settings.time_limit is None or time.monotonic() + seconds < deadline

    if not proves(history.share(goal)):
        if history.planned_terms is None and has_time_for(2 * history.planning_seconds()):
            history.planned_terms = task.planned[0].unsliced_terms
        can_end = history.planned_terms is not None and has_time_for(history.running_seconds(goal))
        if can_end and not proves(history.share(goal)):
            with contextlib.suppress(TooCostlyError):
                answer = contract(*task.planned)
                history.has_lost = history.has_lost or findings is not None
                return answer
    proves(math.inf)
    assert findings is not None
    return of_findings(_proved(search, findings, history))


def _may_choose(task: Task, goal: Goal) -> bool:
    reading = task.reading
    if not task.settings.may_search or reading.batch or not goal.wanted:
        return False
    weights = next(iter(reading.weights.values()))
    return modes.can_read(weights, task.device) and not is_jit_tracing()


def _are_proved(findings: list[Findings]) -> bool:
    return all(x.outcome is Outcome.PROVED for x in findings)


def _proved(
    search: Search, findings: list[Findings], history: History | None = None
) -> list[Findings]:
    """Raises unless they are. There is a history if a contraction was considered."""
    if _are_proved(findings):
        return findings
    best, width, terms = search.result(findings), math.nan, math.nan
    is_full = any(x.outcome is Outcome.OUT_OF_MEMORY for x in findings)
    limit = "its memory" if is_full else f"{search.task.settings.seconds:g} s"
    summary = f"the bound proved no answer within {limit}"
    if history is not None:
        width, terms = history.first_path[0].width, history.terms
        summary = (
            f"the network is too costly to contract, with {format_width(width)}, and {summary}"
        )
    if len(findings) == 1:
        value, bound = best.value.item(), best.bound.item()
        summary += f": the best value is {value:.10g}, and the bound {bound:.10g}"
    advice = f"Raise {'memory_limit' if is_full else 'time_limit'}, or take this error's best"
    error = UnprovedError(width, terms, summary, advice)
    error.best = best
    raise error
