"""The max-plus network, the random field and the LibTorch program in examples/."""

import os
import shlex
import subprocess
from importlib.util import find_spec
from pathlib import Path

import torch

from tests.processes import ROOT, run_python


def test_the_network_tells_the_spirals_apart(device):
    result = run_python("examples/max_plus_network.py", "--steps", 300, "--device", device)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split()[-1].removesuffix("%")) >= 97


def test_the_random_field_beats_each_point_alone(device):
    result = run_python("examples/crf.py", "--steps", 100, "--device", device)
    assert result.returncode == 0, result.stderr
    alone, field = (float(line.split()[-1][:-1]) for line in result.stdout.splitlines())
    assert alone < 70 < 85 < field


def test_the_cpp_program_runs_without_python(tmp_path):
    libtorch, program = Path(torch.__file__).parent, tmp_path / "libtorch"
    build = [
        *shlex.split(os.environ.get("CXX", "c++")),
        *("-std=c++20", ROOT / "examples/libtorch.cpp", "-o", program),
        *("-isystem", libtorch / "include", f"-L{libtorch}/lib", f"-Wl,-rpath,{libtorch}/lib"),
        *("-ltorch_cpu", "-lc10", "-ldl"),
    ]
    for command in build, [program, find_spec("torch_tropical._cpu").origin]:
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == ["0 1 3", "6 0 2", "4 5 0"]
