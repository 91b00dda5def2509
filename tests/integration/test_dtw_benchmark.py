import pytest
import torch

import torch_tropical as tt
from benchmarks import dtw, report
from tests.support.warping import make_cost, textbook


@pytest.mark.parametrize("temperature", [0, 1])
def test_the_loop_is_right(temperature):
    cost = make_cost((2, 7, 5), dtype=torch.float64).requires_grad_()
    distances = dtw.plain_loop(cost, temperature)
    results = distances, *torch.autograd.grad(distances.sum(), cost)
    torch.testing.assert_close(results, textbook(cost, temperature=temperature))


def test_a_case_is_checked_and_then_timed(monkeypatch):
    case = dtw.WarpingCase((1, 9, 8), 1, band=2)
    assert "band of 2" in report.describe(dtw.measure(case, "cpu"))
    right = tt.dtw
    monkeypatch.setattr(tt, "dtw", lambda cost, **options: right(2 * cost, **options))
    with pytest.raises(AssertionError, match="not close"):
        dtw.measure(case, "cpu")
