"""Reads UAI models and their evidence. Both are streams of tokens."""

import array
import decimal
import itertools
import math
import operator
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from torch_tropical._arguments import wrong_type
from torch_tropical.problems._limits import MAX_ENTRIES, MAX_ROWS, MAX_SCOPE_ENTRIES, MAX_VARIABLES
from torch_tropical.problems._model import GraphicalModel, Scope
from torch_tropical.problems._problem import Problem
from torch_tropical.problems._text import FilePath, Lines, lines_of, number_in, unexpected, whole

Tokens = Iterator[str]
# Each puts the variables of a BAYES table, whose child is listed last, from slowest to fastest.
LAYOUTS: dict[str, Callable[[Scope], Scope]] = {
    "standard": lambda scope: scope,
    "pgmpy": lambda scope: scope[::-1],
    "pyagrum": lambda scope: scope[-2::-1] + scope[-1:],
}
_DECIMALS = decimal.Context(prec=20, traps=[])
_NAME_OF_LOGS = re.compile(r"\.lg(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
_MAX_LOG = 1e300  # The sum of all tables stays finite.
_ROUNDED_SUM = 0.02  # How far from 1 probabilities may sum, if they are written to two places.


def read_uai(
    path: FilePath,
    evidence: FilePath | Mapping[int, int] | None = None,
    logs: bool | None = None,
    layout: str | None = None,
) -> Problem:
    if logs is None:
        logs = bool(_NAME_OF_LOGS.search(os.fsdecode(path)))
    with lines_of(path) as lines:
        tokens = itertools.chain.from_iterable(lines)
        header = list(itertools.islice(tokens, 1))
        if not header or header[0].upper() not in ("MARKOV", "BAYES"):
            raise unexpected("MARKOV or BAYES", *header)
        is_bayes = header[0].upper() == "BAYES"
        if not is_bayes and layout not in (None, "standard"):
            raise ValueError(f"the layout {layout!r} is for BAYES tables, but these are MARKOV")
        variables = _take(tokens, "a number of variables", 0, MAX_VARIABLES)
        sizes = [_take(tokens, "a number of states", 1, MAX_ENTRIES) for _ in range(variables)]
        scopes, lengths = _read_scopes(tokens, sizes)
        entries = _read_tables(tokens, lengths, _given_log if logs else _log)
        _expect_end(tokens, f"its {len(scopes):,} tables")
        if is_bayes and layout is None and _has_children_slowest(sizes, scopes, lengths, entries):
            raise ValueError(
                "the tables sum to 1 only if the child runs slowest, as pgmpy writes them. Pass "
                "layout='pgmpy' (--layout pgmpy) to read them so, or layout='standard' (--layout "
                "standard) if the last variable runs fastest"
            )
    if evidence is None or isinstance(evidence, Mapping):
        observed = _checked_evidence(evidence or {}, sizes)
    else:
        with lines_of(evidence) as lines:
            observed = _read_evidence(lines, sizes)
    scopes = list(map(LAYOUTS[layout or "standard"], scopes))
    return GraphicalModel(sizes, scopes, entries, observed)


def _has_children_slowest(
    sizes: list[int], scopes: list[Scope], lengths: list[int], logs: Tensor
) -> bool:
    """Whether every conditional table sums to 1 that way, and some much less well the other."""

    def miss(table: Tensor, dim: int) -> float:
        return (table.sum(dim) - 1).abs().max().item()

    slowest = fastest = 0.0
    for scope, length, end in zip(scopes, lengths, itertools.accumulate(lengths), strict=True):
        if len(scope) > 1:
            table, states = logs[end - length : end].exp(), sizes[scope[-1]]
            slowest = max(slowest, miss(table.view(states, -1), 0))
            if slowest > _ROUNDED_SUM:
                return False
            fastest = max(fastest, miss(table.view(-1, states), 1))
    return fastest > 3 * slowest + 1e-5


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
    scopes, lengths, total, listed = [], [], 0, 0
    for _ in range(_take(tokens, "a number of tables", 0, MAX_ROWS)):
        scope, length = [], 1
        count = _take(tokens, "a table's number of variables", 0, len(sizes))
        if (listed := listed + count) > MAX_SCOPE_ENTRIES:
            raise ValueError(f"the tables may list at most {MAX_SCOPE_ENTRIES:,} variables in all")
        for _ in range(count):
            scope.append(_take(tokens, "a variable", 0, len(sizes) - 1))
            length *= sizes[scope[-1]]
            if total + length > MAX_ENTRIES:
                raise ValueError(f"the tables may have at most {MAX_ENTRIES:,} entries in all")
        scopes.append(tuple(scope))
        lengths.append(length)
        total += length
    return scopes, lengths


def _read_tables(tokens: Tokens, lengths: list[int], log_of: Callable[[str], float]) -> Tensor:
    logs = array.array("d")
    for number, length in enumerate(lengths):
        stated = _take(tokens, "a table's number of entries", 1, MAX_ENTRIES)
        if stated != length:
            raise unexpected(f"{length:,} entries for the variables of table {number}", str(stated))
        end = len(logs) + length
        logs.extend(map(log_of, itertools.islice(tokens, length)))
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
        error = unexpected("a finite entry of at least 0, such as 0.25", token)
        advice = ". If the entries are logarithms, pass logs=True (--logs)" if number < 0 else ""
        raise ValueError(f"{error}{advice}")
    return log


def _given_log(token: str) -> float:
    try:
        log = float(token)
    except ValueError:
        log = math.nan
    if log <= -_MAX_LOG:
        return -math.inf
    if not log < _MAX_LOG:
        raise unexpected("a logarithm such as -0.25 or -inf", token)
    return log


def _checked_evidence(evidence: Mapping[Any, Any], sizes: list[int]) -> dict[int, int]:
    def checked(number: Any, what: str, count: int) -> int:
        try:
            position = operator.index(number)
        except TypeError:
            raise wrong_type(f"in evidence, {what}", number, "an integer") from None
        if not 0 <= position < count:
            raise ValueError(f"in evidence, {what} is {position}, but must be 0 to {count - 1}")
        return position

    observed = {}
    for key, state in evidence.items():
        variable = checked(key, "a variable", len(sizes))
        observed[variable] = checked(state, f"the state of variable {variable}", sizes[variable])
    return observed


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
