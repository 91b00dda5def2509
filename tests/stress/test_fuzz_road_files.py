"""The demo reads a damaged .gr file as what it now says, or gives the cause."""

import re
from decimal import Decimal

from dimacs import Graph, read_graph

from tests.stress.mutations import assert_names_a_cause, damaged, seeded, write_anew

VALID = "c roads\np sp 4 5\na 1 2 5\na 2 3 0\na 3 1 7.5\na 1 2 3\na 4 4 -2\n"


def graph_in(lines):
    rows = [line.split("#")[0].lower().split() for line in lines]
    (_, _, vertices, count), *arcs = [row for row in rows if row and row[0] in ("p", "a")]
    assert len(arcs) == Decimal(count)
    arcs.sort(key=lambda arc: -float(arc[3]))
    lengths = {(Decimal(u) - 1, Decimal(v) - 1): float(length) for _, u, v, length in arcs}
    assert all(0 <= vertex < Decimal(vertices) for arc in lengths for vertex in arc)
    return Graph(int(Decimal(vertices)), lengths)


def test_a_damaged_file_is_read_rightly_or_refused(full, tmp_path):
    file, read = tmp_path / "graph.gr", 0
    for dice in seeded(cases := 10_000 if full else 1000):
        write_anew(file, damaged(dice, VALID, ("p", "sp", "A", "c", "#")))
        lines = file.read_text("utf-8-sig", "replace").split("\n")
        try:
            graph = read_graph(file)
        except ValueError as error:
            assert_names_a_cause(message := str(error))
            line = re.match(r"line (\d+): |there is no line|the 'p' line promises", message)[1]
            assert line is None or lines[int(line) - 1].strip()
            continue
        assert graph == graph_in(lines)
        read += 1
    assert read > cases / 20
