import pytest
import torch

import torch_tropical as tt
from benchmarks import paths, report
from tests.support.graphs import random_graph


def test_a_graph_is_checked_and_then_timed(monkeypatch):
    w = random_graph((20,), "min_max").abs()
    assert "SciPy floyd_warshall" in report.describe(paths.compare("small", w, "cpu"))
    wrong = tt.shortest_paths(torch.ones_like(w))
    monkeypatch.setattr(tt, "shortest_paths", lambda _: wrong)
    with pytest.raises(AssertionError, match="torch_tropical gave a wrong result"):
        paths.compare("small", w, "cpu")


@pytest.mark.parametrize("maps", [1, 3])
def test_grids_are_checked_and_then_timed(monkeypatch, maps):
    assert "SciPy dijkstra" in report.describe(paths.compare_grids(maps, 5, "cpu"))
    wrong = tt.shortest_paths(torch.ones(maps, 25, 25), [0])
    monkeypatch.setattr(tt, "shortest_paths", lambda *_, **__: wrong)
    with pytest.raises(AssertionError, match="torch_tropical gave a wrong result"):
        paths.compare_grids(maps, 5, "cpu")
