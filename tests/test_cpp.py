"""Compiles and runs the unit tests of the pure C++ functions, in tests/cpp."""

import os
import shlex
import subprocess

import pytest

from tests.processes import ROOT

LINKED_WITH = {
    "cpu_plan_test": ["cpu/plan.cpp", "cpu/pruned/plan.cpp", "pruning/*.cpp"],
    "cuda_plan_test": [
        "cuda/**/plan.cpp",
        "cuda/*/estimate.cpp",
        "sums/layout.cpp",
        "pruning/*.cpp",
    ],
    "spread_test": ["cuda/sums/plan.cpp", "sums/layout.cpp"],
    "patches_test": ["cuda/steps/plan.cpp"],
}


@pytest.mark.parametrize(
    "source", sorted(ROOT.glob("tests/cpp/*_test.cpp")), ids=lambda source: source.stem
)
def test_program_passes(source, tmp_path):
    patterns = LINKED_WITH.get(source.stem, [])
    linked = [path for pattern in patterns for path in (ROOT / "csrc").glob(pattern)]
    compiler, program = shlex.split(os.environ.get("CXX", "c++")), tmp_path / source.stem
    for command in ([*compiler, "-std=c++20", source, *linked, "-o", program], [program]):
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
