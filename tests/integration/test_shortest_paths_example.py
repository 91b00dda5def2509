import bz2
import gzip
import itertools
import lzma
import os
import random
from pathlib import Path

import dimacs
import numpy as np
import pytest
import shortest_paths
import torch
from dimacs import Graph, read_graph
from scipy.sparse.csgraph import csgraph_from_dense, shortest_path

import torch_tropical as tt
from tests.support.graphs import assert_routes_are_right
from tests.support.processes import run_python

DATA = Path(os.environ.get("TORCH_TROPICAL_TEST_DATA", ""))
CLEAN = "c a triangle\np sp 3 3\na 1 2 5\na 2 3 0\na 3 1 7\n"


def run_demo(*arguments):
    result = run_python("examples/shortest_paths.py", *arguments)
    assert result.returncode == 0, result.stderr
    return dict(line.split(": ") for line in result.stdout.splitlines())


def route_length(graph, vertices):
    assert len(set(vertices)) == len(vertices)
    return sum(graph.lengths[arc] for arc in itertools.pairwise(vertices))


def by_scipy(graph):
    dense = np.full((graph.vertices, graph.vertices), np.inf)
    for arc, length in graph.lengths.items():
        dense[arc] = length
    return shortest_path(csgraph_from_dense(dense, null_value=np.inf))


@pytest.mark.parametrize(
    "lengths", [[0, 0, 1, 2], [0.25, 1.5], [2**23 + 1, 2**22 + 3], [2**30 + 1]]
)
def test_distances_and_routes(device, lengths):
    generator = random.Random(0)
    arcs = [(generator.randrange(60), generator.randrange(60)) for _ in range(70)]
    graph = Graph(60, {})
    for tail, head in arcs:
        graph.lengths[tail, head] = graph.lengths[head, tail] = generator.choice(lengths)
    expected = by_scipy(graph)
    (distances, predecessors), _ = shortest_paths.solve(graph, torch.device(device))
    assert distances.tolist() == expected.tolist()
    for target in np.flatnonzero(np.isfinite(expected[arcs[0][0]])).tolist():
        route = shortest_paths.route(predecessors, arcs[0][0], target)
        assert route_length(graph, route) == expected[arcs[0][0], target]


def test_negative_arcs_work_and_negative_cycles_are_refused():
    graph = Graph(3, {(0, 1): -2, (1, 2): -3, (2, 0): 5})
    paths, _ = shortest_paths.solve(graph, torch.device("cpu"))
    assert paths.distances.tolist() == by_scipy(graph).tolist()
    graph.lengths[2, 0] = 4
    with pytest.raises(ValueError, match="cycle of negative length"):
        shortest_paths.solve(graph, torch.device("cpu"))


def test_the_default_graph():
    printed, graph = run_demo(), shortest_paths.street_grid()
    expected = by_scipy(graph)
    assert printed["sum of the finite distances"] == f"{expected.sum():,.0f}"
    assert route_length(graph, [int(v) - 1 for v in printed["route"].split()]) == expected[0, -1]


@pytest.mark.skipif(not (DATA / "minnesota.gr").exists(), reason="needs minnesota.gr")
def test_the_minnesota_road_network(device):
    printed = run_demo(DATA / "minnesota.gr", "--device", device)
    assert printed["ordered pairs with no route"] == "10,560"
    assert printed["sum of the finite distances"] == "1,655,642,807,778"
    assert printed["longest distance"] == "846,412"
    assert printed["distance from 1 to 2642"] == "753,584"
    route = [int(vertex) - 1 for vertex in printed["route"].split()]
    assert (route[0], route[-1]) == (0, 2641)
    assert route_length(read_graph(DATA / "minnesota.gr"), route) == 753_584


@pytest.mark.skipif(not (DATA / "minnesota.gr").exists(), reason="needs minnesota.gr")
def test_every_route_in_minnesota(device):
    graph = read_graph(DATA / "minnesota.gr")
    lengths = shortest_paths.length_matrix(graph, torch.float32, device)
    paths = tt.shortest_paths(lengths)
    assert np.array_equal(paths.distances.cpu(), by_scipy(graph))
    assert_routes_are_right(lengths, *paths)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r").encode(),
        *(pytest.param(x.compress(CLEAN.encode()), id=x.__name__) for x in (gzip, bz2, lzma)),
        CLEAN.replace("c a", "% a").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(" ", "\t").replace("\n", " \n\n").upper().encode(),
        CLEAN.replace("triangle", "tri\xe1ngulo").encode("latin-1"),
        CLEAN.replace("5\n", "5.0 # a remark\nc another\n").rstrip().encode(),
        (CLEAN.replace("3 3", "3 4") + "a 1 2 9\n").encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "graph.gr").write_bytes(content)
    assert read_graph(tmp_path / "graph.gr") == Graph(3, {(0, 1): 5, (1, 2): 0, (2, 0): 7})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no line 'p sp"),
        ("a 1 2 3\n", "line 1: expected 'p sp"),
        ("p sp 1000000000 1\n", "line 1: expected 1 to 10000 vertices"),
        ("p sp 2 1\na 1 3 1\n", "line 2: expected vertices from 1 to 2"),
        ("p sp 2 1\na 0 1 1\n", "line 2: expected vertices from 1 to 2"),
        ("p sp 2 1\na 1 2\n", "line 2: expected 'a TAIL HEAD LENGTH'"),
        ("p sp 2 1\na 1 2 1,5\n", "line 2: expected a length"),
        ("p sp 2 1\na 1 2 nan\n", "line 2: expected a length"),
        ("p sp 2 1\na 1 2 1e308\n", r"line 2: .* at most 1e\+11"),
        (f"p sp 2 1\na 1 {'9' * 5000} 1\n", "line 2: expected 'a TAIL HEAD LENGTH'"),
        ("p\0 \0s\0p\0", "line 1: .* found bytes that are not UTF-8 text"),
        ("p sp 2 2\na 1 2 1\n", "promises 2 arcs, but the file has 1"),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "graph.gr").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_graph(tmp_path / "graph.gr")


def test_a_compressed_file_that_is_cut_short_or_too_long(tmp_path, monkeypatch):
    (file := tmp_path / "graph.gr").write_bytes(gzip.compress(CLEAN.encode())[:-9])
    with pytest.raises(ValueError, match="damaged or cut short"):
        read_graph(file)
    file.write_bytes(gzip.compress(b"\n" * (dimacs.MAX_LINES + 1)))
    with pytest.raises(ValueError, match="at most 200,000,000 bytes and 10,000,000 lines"):
        read_graph(file)
    monkeypatch.setattr(dimacs, "MAX_BYTES", 10)
    file.write_text(CLEAN)
    with pytest.raises(ValueError, match="at most 10 bytes"):
        read_graph(file)


def test_a_missing_file_gets_one_line():
    result = run_python("examples/shortest_paths.py", "missing.gr")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("missing.gr: ")
    assert "Traceback" not in result.stderr
