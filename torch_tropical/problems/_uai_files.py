"""Reads UAI models and their evidence. Both are streams of tokens."""

import array
import decimal
import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from torch_tropical.problems._limits import MAX_ENTRIES, MAX_ROWS, MAX_VARIABLES
from torch_tropical.problems._model import GraphicalModel, Scope
from torch_tropical.problems._problem import Problem
from torch_tropical.problems._text import FilePath, Lines, lines_of, number_in, unexpected, whole

Tokens = Iterator[str]
_DECIMALS = decimal.Context(prec=20, traps=[])


def read_uai(path: FilePath, evidence: FilePath | None) -> Problem:
    with lines_of(path) as lines:
        tokens = itertools.chain.from_iterable(lines)
        header = list(itertools.islice(tokens, 1))
        if not header or header[0].upper() not in ("MARKOV", "BAYES"):
            raise unexpected("MARKOV or BAYES", *header)
        variables = _take(tokens, "a number of variables", 0, MAX_VARIABLES)
        sizes = [_take(tokens, "a number of states", 1, MAX_ENTRIES) for _ in range(variables)]
        scopes, lengths = _read_scopes(tokens, sizes)
        logs = _read_tables(tokens, lengths)
        _expect_end(tokens, f"its {len(scopes):,} tables")
    if evidence is None:
        return GraphicalModel(sizes, scopes, logs, {})
    with lines_of(evidence) as lines:
        observed = _read_evidence(lines, sizes)
    return GraphicalModel(sizes, scopes, logs, observed)


def _take(tokens: Tokens, what: str, lowest: int, highest: int) -> int:
    token = next(tokens, None)
    if token is None:
        raise unexpected(what)
    return whole(token, what, lowest, highest)


def _expect_end(tokens: Tokens, after: str) -> None:
    if (token := next(tokens, None)) is not None:
        raise unexpected(f"the file to end after {after}", token)


def _read_scopes(tokens: Tokens, sizes: list[int]) -> tuple[list[Scope], list[int]]:
    """The variables of each table, and the number of its entries."""
    scopes, lengths, total = [], [], 0
    for _ in range(_take(tokens, "a number of tables", 0, MAX_ROWS)):
        scope, length = [], 1
        for _ in range(_take(tokens, "a table's number of variables", 0, len(sizes))):
            scope.append(_take(tokens, "a variable", 0, len(sizes) - 1))
            length *= sizes[scope[-1]]
            if total + length > MAX_ENTRIES:
                raise ValueError(f"the tables may have at most {MAX_ENTRIES:,} entries in all")
        scopes.append(tuple(scope))
        lengths.append(length)
        total += length
    return scopes, lengths


def _read_tables(tokens: Tokens, lengths: list[int]) -> Tensor:
    logs = array.array("d")
    for number, length in enumerate(lengths):
        stated = _take(tokens, "a table's number of entries", 1, MAX_ENTRIES)
        if stated != length:
            raise unexpected(f"{length:,} entries for the variables of table {number}", str(stated))
        end = len(logs) + length
        logs.extend(map(_log, itertools.islice(tokens, length)))
        if len(logs) < end:
            raise unexpected(f"{length:,} entries in table {number}")
    if not logs:
        return torch.empty(0, dtype=torch.float64, device="cpu")
    return torch.frombuffer(logs, dtype=torch.float64)


def _log(token: str) -> float:
    try:
        number = float(token)
    except ValueError:
        number = math.nan
    if 1e-300 < number < 1e300:
        return math.log(number)
    # A float would round 1e-400 to zero. Negative numbers give NaN.
    log = float(_DECIMALS.ln(decimal.Decimal(token, _DECIMALS)))
    if not log < math.inf:
        raise unexpected("a finite entry of at least 0, such as 0.25", token)
    return log


def _read_evidence(lines: Lines, sizes: list[int]) -> dict[int, int]:
    most = 2 * MAX_VARIABLES + 2
    numbered = ((lines.number, token) for fields in lines for token in fields)
    held = list(itertools.islice(numbered, most + 1))

    def replayed() -> Tokens:
        for lines.number, token in held:
            yield token

    tokens = replayed()
    # The older layout has a count of samples in front, which makes the number of tokens even.
    if held and len(held) % 2 == 0 and number_in(first := next(tokens)) != 1:
        raise unexpected(
            "a count and that many whole pairs 'VARIABLE STATE', or one such sample after a 1",
            first,
            f"and {len(held) - 1:,} more fields",
        )
    evidence: dict[int, int] = {}
    count = _take(tokens, "a number of observed variables", 0, MAX_VARIABLES)
    for _ in range(count):
        variable = _take(tokens, "a variable", 0, len(sizes) - 1)
        state = _take(tokens, f"a state of variable {variable}", 0, sizes[variable] - 1)
        if evidence.setdefault(variable, state) != state:
            raise ValueError(f"variable {variable} was already observed in another state")
    _expect_end(tokens, f"one sample of {count:,} observed variables")
    return evidence
