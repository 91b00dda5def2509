"""Reads DIMACS graphs, MaxCut lists and Ising lists."""

import sys
import warnings
from collections import defaultdict
from fractions import Fraction

from torch_tropical.problems._builders import INDEPENDENT_SET, ISING, MAXCUT, build, simplified
from torch_tropical.problems._graph import Edge, Graph, graph_of
from torch_tropical.problems._graph_problem import Objective
from torch_tropical.problems._limits import MAX_ROWS, MAX_VARIABLES, MAX_WHOLE_SUM
from torch_tropical.problems._problem import Problem
from torch_tropical.problems._text import Lines, Number, unexpected, weight, whole

# Spins are only names, so their numbers may be far above the number of them.
_MAX_SPIN_NUMBER = 10**15
# The limit itself is checked on a rounded sum.
_SAFE_WHOLE_SUM = MAX_WHOLE_SUM - 2**32


def read_dimacs(lines: Lines) -> Problem:
    match header := next(lines, []):
        case ["p" | "P", kind, n, m] if kind.lower() in ("edge", "edges", "col"):
            vertices, promised = _counts(n, m)
        case _:
            raise unexpected("'p edge VERTICES EDGES'", *header)
    edges: list[Edge] = []
    weights: dict[int, Number] = {}
    for fields in lines:
        match fields:
            case ["e" | "E", u, v] | ["e" | "E", u, v, _]:
                if len(edges) == 2 * promised:
                    raise _miscounted(promised, "more")
                edges.append((_vertex(u, vertices), _vertex(v, vertices)))
            case ["n" | "N", v, w]:
                vertex = _vertex(v, vertices)
                if weights.setdefault(vertex, weight(w)) != weight(w):
                    raise ValueError(f"vertex {vertex + 1} already has another weight")
            case _:
                raise unexpected("'e VERTEX VERTEX' or 'n VERTEX WEIGHT'", *fields)
    _check_edge_count(edges, promised)
    graph = simplified(Graph(range(1, vertices + 1), edges))
    return _problem(INDEPENDENT_SET, graph, weights=[weights.get(v, 1) for v in range(vertices)])


def read_maxcut(lines: Lines) -> Problem:
    header = next(lines, [])
    if len(header) != 2:
        raise unexpected("'VERTICES EDGES'", *header)
    vertices, promised = _counts(*header)
    edges: list[Edge] = []
    weights = []
    for fields in lines:
        if len(fields) != 3:
            raise unexpected("'VERTEX VERTEX WEIGHT'", *fields)
        if len(edges) == promised:
            raise _miscounted(promised, "more")
        edges.append((_vertex(fields[0], vertices), _vertex(fields[1], vertices)))
        weights.append(weight(fields[2]))
    if len(edges) < promised:
        raise _miscounted(promised, f"only {len(edges):,}")
    return _problem(MAXCUT, Graph(range(1, vertices + 1), edges), weights=weights)


def read_ising(lines: Lines) -> Problem:
    spins: set[int] = set()
    edges, couplings = [], []
    fields: defaultdict[int, list[Number]] = defaultdict(list)
    for count, row in enumerate(lines, start=1):
        if len(row) != 3:
            raise unexpected("'SPIN SPIN COUPLING'", *row)
        i, j = (whole(field, "a spin", 0, _MAX_SPIN_NUMBER) for field in row[:2])
        spins.update((i, j))
        if count > MAX_ROWS or len(spins) > MAX_VARIABLES:
            raise ValueError(f"the limits are {MAX_VARIABLES:,} spins and {MAX_ROWS:,} rows")
        if i == j:
            fields[i].append(weight(row[2]))
        else:
            edges.append((i, j))
            couplings.append(weight(row[2]))
    if not spins:
        raise unexpected("'SPIN SPIN COUPLING'")
    ascending = sorted(spins)
    vectors = {"couplings": couplings}
    if fields:
        vectors["fields"] = [_field(spin, fields[spin]) for spin in ascending]
    return _problem(ISING, graph_of(ascending, edges), **vectors)


def _problem(objective: Objective, graph: Graph, **vectors: list[Number]) -> Problem:
    """Whole numbers such as 1e18 become integers if the sum fits, and else floats."""
    numbers = [x for vector in vectors.values() for x in vector]
    kinds = set(map(type, numbers))
    may_be_integers = Fraction in kinds and float not in kinds
    if may_be_integers and sum(abs(int(x)) for x in numbers) < _SAFE_WHOLE_SUM:
        vectors = {name: list(map(int, vector)) for name, vector in vectors.items()}
    return build(objective, graph, vectors)


def _field(spin: int, parts: list[Number]) -> Number:
    """Their sum as the file means it: 0.1 and 0.2 make 0.3."""
    if len(parts) < 2:
        return sum(parts)
    total = sum(Fraction(repr(x)) if isinstance(x, float) else x for x in parts)
    if not -sys.float_info.max <= total <= sys.float_info.max:
        raise ValueError(f"the sum of the fields of spin {spin} does not fit in float64")
    return float(total) if float in map(type, parts) else total


def _counts(vertices: str, edges: str) -> tuple[int, int]:
    return (
        whole(vertices, "a number of vertices", 0, MAX_VARIABLES),
        whole(edges, "a number of edges", 0, MAX_ROWS),
    )


def _vertex(field: str, vertices: int) -> int:
    return whole(field, "a vertex", 1, vertices) - 1


def _miscounted(promised: int, found: str) -> ValueError:
    return ValueError(f"the header promises {promised:,} edges, but the file has {found}")


def _check_edge_count(edges: list[Edge], promised: int) -> None:
    """The header and the lines may each count an edge once, or in both directions."""
    distinct = len({(min(edge), max(edge)) for edge in edges})
    if promised in (len(edges), distinct):
        return
    error = _miscounted(promised, f"{len(edges):,}")
    if not promised == 2 * len(edges) == 2 * distinct:
        raise error
    # A file that was cut in half looks the same.
    warnings.warn(f"{error}; assuming that it counts both directions", stacklevel=4)
