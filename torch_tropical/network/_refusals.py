"""The errors for contractions that would take too long, or too much memory."""

from decimal import Decimal
from typing import Any

from tqdm import tqdm

_SPANS = ("years", 31_557_600), ("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1)


class TooCostlyError(RuntimeError):
    """A contraction has more terms than ``max_terms`` allows, and no bound proved the answer.

    Attributes:
        width: log₂ of the entries of the largest intermediate, before slicing. It is an upper
            bound on the network's width, since a better order may exist.
        terms: The terms of all slices together. Both are NaN with ``method="bound"``, which plans
            no contraction.
        summary: The message, without the advice on how to go on.
        best: If a problem's bound was tried, what ``Problem.search`` gives for it; else None.
    """

    best: Any = None

    def __init__(
        self, width: float, terms: float, seconds: float, device: str, remark: str = ""
    ) -> None:
        self._arguments: tuple[Any, ...] = width, terms, seconds, device, remark
        self.width, self.terms = width, terms
        unit, length = next((span for span in _SPANS if seconds >= 2 * span[1]), _SPANS[-1])
        self.summary = (
            f"the network is too costly to contract: it has {format_width(width)} and takes "
            f"{format_count(terms)} terms, an estimated "
            f"{format_count(seconds / length)} {unit} on {device}{remark}"
        )
        super().__init__(f"{self.summary}. To go on regardless, pass max_terms=math.inf")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments, self.__dict__


class UnprovedError(TooCostlyError):
    """The bounded search reached a limit."""

    def __init__(self, width: float, terms: float, summary: str, advice: str) -> None:
        RuntimeError.__init__(self, f"{summary}. {advice}")
        self._arguments = width, terms, summary, advice
        self.width, self.terms, self.summary = width, terms, summary


def format_count(count: float) -> str:
    return f"{count:.3g}" if count < 1e300 else "more than 1e+300"


def format_bytes(size: float) -> str:
    if not 1000 <= size < 2**70:
        return f"{format_count(size)} B"
    number = tqdm.format_sizeof(size, divisor=1024)
    return f"{number[:-1]} {number[-1].upper()}iB"


def format_width(width: float) -> str:
    """Of a network that is too costly. The planner gives such a one little effort."""
    return f"width {width:.4g} (an upper bound)"


def check_room(subject: str, needed: float, limit: int, advice: str = "") -> None:
    """Refuses results that cannot fit, before any slicing is tried."""
    if needed > max(limit, 2**16):
        raise ValueError(
            f"memory_limit is {format_bytes(limit)}, but {subject} would take "
            f"{format_bytes(min(needed, 1e300))}{advice and '. '}{advice}"
        )


def format_integer(number: int) -> str:
    """Python refuses to print more than 4,300 digits."""
    return f"{number:,}" if number < 10**40 else f"{Decimal(number):.6e}"


def too_little_memory(limit: int, needed: float, is_default: bool) -> ValueError:
    advice = ". That default follows the free memory: free some, or pass a limit"
    return ValueError(
        f"memory_limit is {format_bytes(limit)}, but this task needs {format_bytes(needed)} with "
        f"its results and any widened operands, however it is sliced{advice if is_default else ''}"
    )
