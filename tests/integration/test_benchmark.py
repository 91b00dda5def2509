import json
import math

import pytest
import torch

import torch_tropical as tt
from benchmarks import (
    cases,
    contraction,
    log_semiring,
    measure,
    memory,
    plot,
    report,
    sweep,
)
from benchmarks.case import Case
from benchmarks.contenders import EAGER, OURS

pytestmark = pytest.mark.usefixtures("few_repeats")


def test_parts_are_merged_and_drawn(tmp_path):
    dense = measure.forward(Case((1, 20, 21, 22), peers=(EAGER,)), "cpu")
    backward = measure.backward(Case((2, 5, 6, 3), layout="broadcast weight"), "cpu")
    report.save("dense", report.shown([dense]), "cpu", tmp_path)
    parts = json.loads(report.save("backward", [backward], "cpu", tmp_path).read_text())["parts"]
    assert parts["backward"]["versions"]["torch_tropical"] == tt.__version__
    times = parts["dense"]["results"][0]["milliseconds"]["indices"]
    assert {OURS, EAGER, "torch.mm", "limit", "memory limit"} == set(times)
    assert EAGER in plot.draw(tmp_path).read_text()


def test_every_kind_of_case_can_be_made():
    for part in [cases.data, cases.cliffs, cases.dtypes, cases.layouts, cases.backward]:
        for kind in {(x.semiring, x.data, x.dtype, x.layout) for x in part("cuda")}:
            case = Case((2, 3, 4, 5), *kind)
            a, b = case.operands("cpu")
            values = tt.matmul(a, b, case.semiring)
            assert a.nbytes + b.nbytes + values.nbytes == case.tensor_bytes(False)


@pytest.mark.parametrize(
    ("function", "run"), [("matmul", measure.forward), ("addmm", measure.addmm)]
)
def test_a_wrong_result_is_not_timed(monkeypatch, function, run):
    monkeypatch.setattr(tt, function, lambda *_: torch.zeros(1, 4, 4))
    with pytest.raises(AssertionError, match="torch_tropical gave a wrong result"):
        run(Case((1, 4, 4, 4)), "cpu")


def test_scratch_memory_leaves_out_the_results(device):
    x = torch.ones(1024, device=device)
    assert memory.scratch_bytes(lambda: x.cos().sin(), device) == x.nbytes


def test_the_sweep_is_seeded_and_has_sides_of_one():
    drawn = sweep.random_cases("cuda", sweep.SHAPES)
    assert drawn == sweep.random_cases("cuda", sweep.SHAPES)
    for sizes in zip(*(case.shape for case in drawn), strict=True):
        assert min(sizes) == 1
        assert max(sizes) > 2**16


def test_the_sweep_lists_the_worst_mode_of_each_shape():
    def record(*ratios):
        times = {"values": {OURS: 0.1}, "indices": {OURS: 0.3}}
        return {"milliseconds": times, "times the limit": dict(zip(times, ratios, strict=True))}

    first, second = record(9, 2), record(1, 5)
    assert sweep.furthest([second, first], 0) == [(first, "values"), (second, "indices")]
    assert sweep.furthest([first, second], 0.2) == [(second, "indices"), (first, "indices")]
    assert sweep.furthest([first, second], math.inf) == []


def test_a_network_is_checked_and_then_timed(monkeypatch):
    instance = contraction.independent_set(20, "cpu")
    record = contraction.compare(instance, "cpu")
    assert set(record["milliseconds"]) == {"solve", "contract", "permute and matmul"}
    solve = tt.Plan.solve
    monkeypatch.setattr(tt.Plan, "solve", lambda *xs: solve(*xs)._replace(value=torch.tensor(99)))
    with pytest.raises(AssertionError, match="does not have the value"):
        contraction.compare(instance, "cpu")


def test_the_log_semiring_is_checked_and_then_timed(monkeypatch):
    case = Case((2, 9, 10, 11), "log", "scaled by 1000")
    assert all(OURS in x for x in log_semiring.product(case, "cpu")["milliseconds"].values())
    monkeypatch.setattr(tt, "matmul", lambda a, b, _: a @ b)
    with pytest.raises(AssertionError, match="torch_tropical gave a wrong result"):
        log_semiring.product(case, "cpu")
