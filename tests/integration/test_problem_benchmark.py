import shutil

import pytest

from benchmarks import solvers
from torch_tropical.problems._model import GraphicalModel


@pytest.fixture
def model(tmp_path):
    (tmp_path / "image.uai").write_text(solvers.noisy_image(5))
    return tmp_path / "image.uai"


def test_a_file_is_checked_and_then_timed(model, monkeypatch):
    assert {"read", "plan", "solve"} <= set(
        solvers.compare(model, "uai", None, "cpu")["milliseconds"]
    )
    monkeypatch.setattr(GraphicalModel, "_answer", lambda _, value, states: (value, 1 - states))
    with pytest.raises(AssertionError, match="torch_tropical gave a wrong result"):
        solvers.compare(model, "uai", None, "cpu")


@pytest.mark.skipif(not shutil.which("toulbar2"), reason="needs toulbar2")
def test_toulbar2_must_agree(model, monkeypatch):
    optimum, _ = solvers.toulbar2(model, None)
    assert optimum == pytest.approx(solvers.compare(model, "uai", None, "cpu")["value"])
    monkeypatch.setattr(solvers, "toulbar2", lambda *_: (optimum + 1, 0))
    with pytest.raises(AssertionError, match="toulbar2 gave a wrong result"):
        solvers.compare(model, "uai", None, "cpu")
