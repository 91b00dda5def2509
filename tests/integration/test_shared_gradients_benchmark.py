import pytest

from benchmarks import report, shared_gradients

pytestmark = pytest.mark.usefixtures("few_repeats")


@pytest.mark.parametrize("t", shared_gradients.TEMPERATURES)
def test_each_temperature_is_shown(t):
    record = shared_gradients.tempered(t, (1, 9, 10, 11), "cpu")
    assert "with gradients torch_tropical" in report.describe(record)


def test_a_wrong_result_is_not_timed(monkeypatch):
    monkeypatch.setattr(shared_gradients.tt, "matmul", lambda a, b, *_, **__: a @ b)
    with pytest.raises(AssertionError, match="gave a wrong result"):
        shared_gradients.tempered(0.5, (1, 9, 10, 11), "cpu")
