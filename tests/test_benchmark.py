import json

import pytest

import torch_tropical as tt
from benchmarks import plot
from benchmarks.__main__ import run
from benchmarks.cases import Case
from benchmarks.measure import measure


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_small_run_is_saved_and_drawn(tmp_path):
    cases = [Case((1, 20, 21, 22), with_peers=True), Case((2, 5, 6, 3), "min_plus", "half zero")]
    report = json.loads(run(cases, "cpu", tmp_path).read_text())
    assert report["versions"]["torch_tropical"] == tt.__version__
    times = report["results"][0]["milliseconds"]["indices"]
    assert {"torch_tropical", "torch.compile", "eager PyTorch", "torch.mm", "limit"} <= set(times)
    assert "torch.compile" in plot.draw(tmp_path).read_text()


def test_a_wrong_result_is_not_timed(monkeypatch):
    monkeypatch.setattr(tt, "matmul", lambda a, b, semiring: a @ b)
    with pytest.raises(AssertionError, match="torch_tropical gave a wrong result"):
        measure(Case((1, 4, 4, 4)), "cpu")
