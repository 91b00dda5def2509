import gzip
import itertools
import json
import math
import sys
from pathlib import Path

import pytest
import torch

import torch_tropical as tt
from tests.support.processes import run_python
from torch_tropical._build_info import Gpu
from torch_tropical._command import main
from torch_tropical.problems import _instance

PATH = "p edge 3 3\ne 1 2\ne 2 3\ne 3 3\n"


def complete_graph(n):
    edges = [f"{i} {j} 1" for i, j in itertools.combinations(range(1, n + 1), 2)]
    return "\n".join([f"{n} {len(edges)}", *edges])


def test_the_module_prints_one_object_and_does_not_import_the_compiler(tmp_path):
    (file := tmp_path / "a b;é.col").write_text(PATH)
    command = "-m", "torch_tropical", "solve", file, "--problem", "mis", "--task", "best", "--json"
    result = run_python("-X", "importtime", *command)
    assert (result.returncode, result.stdout) == (0, '{"value": 2, "assignment": [1, 0, 1]}\n')
    assert "torch._dynamo" not in result.stderr
    assert "networkx" not in result.stderr


def test_warnings_and_the_cost_go_to_standard_error(solve, device):
    status, out, (warning, cost) = solve(PATH, "mis", "--device", device)
    assert (status, out) == (0, "value: 2\nassignment: 1 0 1\n")
    assert warning == "torch-tropical: warning: dropped the self-loop of vertex 3"
    assert cost.startswith(f"torch-tropical: 3 variables on {device}")
    assert "width" in cost


@pytest.mark.parametrize(("field", "printed"), [("0.5", "-1"), ("0.25", "-0.75")])
def test_a_whole_value_is_printed_as_an_integer(solve, field, printed):
    _, out, _ = solve(f"1 2 0.5\n1 1 {field}\n", "ising", "--json")
    assert out == f'{{"value": {printed}, "assignment": [-1, 1]}}\n'


def test_probability_zero_is_an_error(solve):
    Path("evidence").write_text("1 0 1")
    status, out, err = solve("MARKOV 1 2 1 1 0 2 1 0", "uai", "--evidence", "evidence", "--json")
    assert (status, out) == (1, "")
    assert err[-1] == "torch-tropical: error: the evidence has probability zero"
    status, _, err = solve("MARKOV 1 2 1 1 0 2 0 0", "uai")
    assert status == 1
    assert err[-1].endswith("every assignment of the model has probability zero")


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("MARKOV\n2\n2", [], "file, line 3: expected a number of states, but the file ends"),
        ("MARKOV 0 0", ["--evidence", "missing"], "missing: No such file or directory"),
        ("MARKOV 0 0", ["--evidence", "."], ".: Is a directory"),
    ],
)
def test_a_bad_file_gets_one_line(solve, text, flags, message):
    assert solve(text, "uai", *flags) == (1, "", [f"torch-tropical: error: {message}"])


def test_a_wide_problem_is_refused_with_the_way_to_go_on(solve):
    status, out, err = solve(complete_graph(70), "maxcut", "--method", "contract")
    assert (status, out) == (1, "")
    assert "width" in err[-1]
    assert err[-1].endswith("pass --max-terms inf")
    assert solve(complete_graph(8), "maxcut", "--max-terms", "10")[0] == 1
    assert solve(complete_graph(8), "maxcut", "--max-terms", "inf")[1].startswith("value: 16\n")


@pytest.mark.parametrize(
    ("text", "limit"),
    [("8GiB", 8 << 30), ("500MB", 500_000_000), ("1.5 gib", 3 << 29), ("90000000", 90_000_000)],
)
def test_the_memory_limit_reaches_the_plan(solve, monkeypatch, text, limit):
    limits, plan = set(), _instance.stacked_plan
    monkeypatch.setattr(_instance, "stacked_plan", lambda *x: limits.add(x[4].memory) or plan(*x))
    _, out, _ = solve(PATH, "mis", "--memory-limit", text, "--json")
    assert (json.loads(out)["value"], limits) == (2, {limit})


def test_a_memory_limit_that_cannot_be_met(solve):
    status, _, err = solve(complete_graph(8), "maxcut", "--memory-limit", "1")
    assert status == 1
    assert "--memory-limit is 1 B, but" in err[-1]


@pytest.mark.parametrize(
    "flag",
    [
        *(f"--memory-limit={x}" for x in ("lots", "0", "-1GB", "GiB", "inf", "8PB", "")),
        *(f"--max-terms={x}" for x in ("nan", "0", "many")),
        *(f"--device={x}" for x in ("gpu", "meta", "cuda:99")),
        *(f"--beta={x}" for x in ("inf", "nan", "cold")),
        "--task=worst",
    ],
)
def test_a_bad_flag_is_named(solve, capsys, flag):
    with pytest.raises(SystemExit, match="2"):
        solve(PATH, "mis", flag)
    assert f"argument {flag.partition('=')[0]}" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [["--beta", "-1e-3"], ["--beta=-1e-3"], ["--beta", "-.001"]])
def test_beta_may_be_negative(solve, flags):
    _, out, _ = solve("1 2 500\n2 2 1000\n", "ising", *flags, "--task", "logz", "--json")
    assert json.loads(out)["log_z"] == pytest.approx(math.log(4 * math.cosh(0.5) * math.cosh(1)))


@pytest.mark.parametrize("encode", [str.encode, lambda x: gzip.compress(x.encode("utf-16"))])
def test_a_dash_is_standard_input(tmp_path, monkeypatch, capsys, encode):
    for text, status in (PATH, 0), ("p edge", 1):
        (tmp_path / "input").write_bytes(encode(text))
        with (tmp_path / "input").open() as file:
            monkeypatch.setattr(sys, "stdin", file)
            assert main(["solve", "-", "--problem", "mis"]) == status
    out, err = capsys.readouterr()
    assert out == "value: 2\nassignment: 1 0 1\n"
    assert "error: standard input, line 1: expected 'p edge" in err


def test_a_gpu_that_cannot_run_the_kernels_is_passed_over(solve, monkeypatch, capsys):
    old, new = Gpu("old", (6, 1), None, "too old"), Gpu("new", (9, 0), "native", "")
    monkeypatch.setattr(tt.BuildInfo, "gpus", (old,))
    status, _, err = solve(PATH, "mis")
    assert status == 0
    assert "3 variables on cpu" in err[-1]
    with pytest.raises(SystemExit, match="2"):
        solve(PATH, "mis", "--device", "cuda")
    assert "cuda cannot run the kernels: too old" in capsys.readouterr().err
    for gpus, default in ((old, new), "cuda:1"), ((new, old), "cuda"):
        monkeypatch.setattr(tt.BuildInfo, "gpus", gpus)
        assert tt._command._default_device() == default


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("failure", "expected", "message"),
    [
        (lambda _: interrupt(), 130, "interrupted"),
        (lambda _: bytearray(2**60), 1, "out of memory"),
        (lambda device: torch.empty(2**58, device=device), 1, "out of memory"),
    ],
)
def test_a_run_that_is_cut_short_has_no_traceback(
    solve, monkeypatch, device, failure, expected, message
):
    monkeypatch.setattr(tt.problems.Problem, "solve", lambda *_, **__: failure(device))
    status, out, err = solve(PATH, "mis")
    assert (status, out) == (expected, "")
    assert "width" in err[-2]
    assert message in err[-1]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_long_marginals_are_written_in_pieces(solve, monkeypatch, flags):
    monkeypatch.setattr(tt._command, "_NUMBERS_PER_WRITE", 3)
    _, out, _ = solve("MARKOV 2 4 1 0", "uai", "--task", "marginals", *flags)
    as_json = json.dumps({"marginals": [[0.25] * 4, [1.0]]})
    assert out == (f"{as_json}\n" if flags else "0: 0.25 0.25 0.25 0.25\n1: 1.0\n")
