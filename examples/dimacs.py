"""Reads graphs in the DIMACS shortest-path format (.gr)."""

import io
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import webencodings
from xopen import xopen

# The distances are a dense matrix, and several are alive at once.
MAX_VERTICES = 10_000
# Whole lengths up to this add up exactly in float64.
MAX_LENGTH = 1e11
# Of a vertex or a count. Python refuses to convert thousands.
MAX_DIGITS = 100
# Once decompressed. Every arc is held as a Python object, so this is gigabytes of memory.
MAX_BYTES = 200_000_000
MAX_LINES = 10_000_000


@dataclass
class Graph:
    vertices: int
    lengths: dict[tuple[int, int], float]  # By (tail, head), counting from 0.


def read_graph(path: Path) -> Graph:
    """Raises ValueError with the line and the cause. Of parallel arcs, keeps the shortest.

    The file may be compressed, and `-` is standard input.
    """
    with xopen(str(path), "rb", threads=0) as file:
        try:
            data = file.read(MAX_BYTES + 1)
        except Exception as error:  # Each decompressor has classes of its own.
            raise ValueError(f"the file is damaged or cut short ({error})") from None
    if len(data) > MAX_BYTES or max(map(data.count, b"\r\n")) > MAX_LINES:
        raise ValueError(f"a file may have at most {MAX_BYTES:,} bytes and {MAX_LINES:,} lines")
    return _parse(io.StringIO(webencodings.decode(data, "utf-8")[0], newline=None))


def _parse(lines: Iterable[str]) -> Graph:
    graph, promised_arcs, arcs = None, 0, 0
    for number, line in enumerate(lines, start=1):
        fields = line.partition("#")[0].lower().split()
        if not fields or fields[0].startswith(("c", "%")):
            continue
        try:
            if graph is None:
                graph, promised_arcs = _parse_header(fields)
            else:
                _add_arc(graph, fields)
                arcs += 1
        except ValueError as error:
            is_text = "\0" not in line and "\ufffd" not in line
            found = repr(line.strip()[:60]) if is_text else "bytes that are not UTF-8 text"
            raise ValueError(f"line {number}: {error}, but found {found}") from None
    if graph is None:
        raise ValueError("there is no line 'p sp VERTICES ARCS'")
    if arcs != promised_arcs:
        raise ValueError(f"the 'p' line promises {promised_arcs} arcs, but the file has {arcs}")
    return graph


def _parse_header(fields: list[str]) -> tuple[Graph, int]:
    match fields:
        case ["p", "sp", vertices, arcs] if _are_counts(vertices, arcs):
            if not 1 <= int(vertices) <= MAX_VERTICES:
                raise ValueError(f"expected 1 to {MAX_VERTICES} vertices")
            return Graph(int(vertices), {}), int(arcs)
    raise ValueError("expected 'p sp VERTICES ARCS'")


def _add_arc(graph: Graph, fields: list[str]) -> None:
    match fields:
        case ["a", tail, head, length] if _are_counts(tail, head):
            arc = int(tail) - 1, int(head) - 1
            if not all(0 <= vertex < graph.vertices for vertex in arc):
                raise ValueError(f"expected vertices from 1 to {graph.vertices}")
            graph.lengths[arc] = min(_parse_length(length), graph.lengths.get(arc, math.inf))
        case _:
            raise ValueError("expected 'a TAIL HEAD LENGTH'")


def _are_counts(*fields: str) -> bool:
    return all(field.isdecimal() and len(field) <= MAX_DIGITS for field in fields)


def _parse_length(text: str) -> float:
    try:
        length = float(text)
    except ValueError:
        length = math.nan
    if not abs(length) <= MAX_LENGTH:
        raise ValueError(f"expected a length such as 12 or 0.5, at most {MAX_LENGTH:g} in size")
    return length
