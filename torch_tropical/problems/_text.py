"""The lines and numbers of a problem file, and errors that say where in it they arose."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import TextIO

from torch_tropical.problems._limits import MAX_LINE_LENGTH, MAX_WHOLE_SUM

FilePath = str | os.PathLike[str]
Number = float | Fraction
_COMMENT_LINE = re.compile(r"\s*(%|c\b)", re.IGNORECASE)


class Lines(Iterator[list[str]]):
    """The fields of each line that has any, comments aside."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.number = 0

    def __next__(self) -> list[str]:
        while line := self._file.readline(MAX_LINE_LENGTH + 1):
            self.number += 1
            if "\0" in line:
                raise ValueError("expected UTF-8 text, but found binary, compressed or UTF-16 data")
            if len(line) > MAX_LINE_LENGTH:
                raise ValueError(f"a line may have at most {MAX_LINE_LENGTH:,} characters")
            if not _COMMENT_LINE.match(line) and (fields := line.partition("#")[0].split()):
                return fields
        raise StopIteration


@contextlib.contextmanager
def lines_of(path: FilePath) -> Iterator[Lines]:
    """Puts the path and the current line in front of what the block finds wrong."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        lines = Lines(file)
        try:
            yield lines
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{os.fspath(path)}, line {max(lines.number, 1)}: {error}") from None


def unexpected(expected: str, *fields: str) -> ValueError:
    if not fields:
        return ValueError(f"expected {expected}, but the file ends")
    found = " ".join(fields[:20])
    if "\ufffd" in found:
        return ValueError(f"expected {expected}, but found bytes that are not UTF-8 text")
    return ValueError(f"expected {expected}, but found {found[:60]!r}")


def whole(field: str, what: str, lowest: int, highest: int) -> int:
    number = number_in(field)
    if not isinstance(number, int) or not lowest <= number <= highest:
        raise unexpected(f"{what} from {lowest:,} to {highest:,}", field)
    return number


def weight(field: str) -> Number:
    number = number_in(field)
    if not -math.inf < number < math.inf:
        raise unexpected("a finite weight such as -3 or 0.25", field)
    return number


def number_in(field: str) -> Number:
    """NaN if it is none, and an int if it is whole, so that sums stay exact.

    NumPy and spreadsheets write whole numbers as 3.0 or 3e+00. One that is written so, and has more
    digits than a float holds, is a Fraction: an integer only if the sum of all weights allows it.
    """
    try:
        number = float(field)
    except ValueError:
        return math.nan
    if not number.is_integer():
        return number
    if abs(number) < 2**53:
        return int(number)
    exact = Decimal(field)  # Unlike int, it takes any number of leading zeros.
    if field.lstrip("+-").isdecimal():
        return int(exact)
    return Fraction(int(exact)) if abs(number) < MAX_WHOLE_SUM and exact == int(exact) else number
