"""The lines and numbers of a problem file, and errors that say where in it they arose."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from typing import TextIO

from torch_tropical.problems._limits import MAX_LINE_LENGTH

FilePath = str | os.PathLike[str]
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
    number = _number(field)
    if not isinstance(number, int) or not lowest <= number <= highest:
        raise unexpected(f"{what} from {lowest:,} to {highest:,}", field)
    return number


def weight(field: str) -> float:
    """An int if it is whole, so that sums stay exact."""
    number = _number(field)
    if not abs(number) < math.inf:
        raise unexpected("a finite weight such as -3 or 0.25", field)
    return number


def _number(field: str) -> float:
    """NaN if it is none. NumPy and spreadsheets write whole numbers as 3.0 or 3e+00."""
    try:
        number = float(field)
    except ValueError:
        return math.nan
    if abs(number) < 2**53:
        return int(number) if number.is_integer() else number
    return int(field) if math.isfinite(number) and field.lstrip("+-").isdecimal() else number
