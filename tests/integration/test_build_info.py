import dataclasses
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import torch_tropical as tt
from tests.support.code_paths import OPS, forcing
from tests.support.processes import ROOT, run_python
from torch_tropical import _build_info
from torch_tropical._build_info import match_kernels

DEFAULT = "7.5 8.0 9.0+PTX"


def test_it_describes_this_build():
    info = tt.build_info()
    assert info.version == tt.__version__
    assert re.match(r"\d+\.\d+\.\d+", info.torch_built_against)
    assert re.search(r"\d+\.\d+", info.compiler)
    assert f'"torch>={info.oldest_torch}"' in (ROOT / "pyproject.toml").read_text()
    assert info.cuda == bool(info.nvcc) == bool(info.cuda_architectures)


@pytest.mark.parametrize("isa", OPS._cpu_isas())
def test_it_names_the_instruction_set_in_use(isa):
    with forcing("cpu", {"isa": isa}):
        info = tt.build_info()
    assert info.cpu_isa == isa
    assert isa in info.cpu_isas
    assert f"CPU kernels     {isa} (" in str(info)


def test_different_builds_differ():
    info = tt.build_info()
    assert {info} == {tt.build_info()}
    assert info != replace(info, compiler="another")
    assert "CUDA kernels    not built" in str(replace(info, cuda=False))


def test_every_setting_that_the_libraries_read_is_reported(monkeypatch):
    sources = "".join(path.read_text("utf-8") for path in ROOT.glob("csrc/torch/*.cpp"))
    variables = set(re.findall(r'"(TORCH_TROPICAL_\w+)"', sources))
    tt.build_info()  # Has the library read the true values first.
    for variable in variables:
        monkeypatch.setenv(variable, "always")
    monkeypatch.setenv("TORCH_TROPICAL_CPU_ISA", "")
    info = tt.build_info()
    assert info.settings == dict.fromkeys(variables - {"TORCH_TROPICAL_CPU_ISA"}, "always")
    assert "TORCH_TROPICAL_PRUNING=always" in str(info)


@pytest.mark.parametrize(
    ("card", "built", "kernels", "reason"),
    [
        ((9, 0), DEFAULT, "native", "code for 9.0"),
        ((8, 9), DEFAULT, "native", "code for 8.0"),
        ((8, 9), "8.0 8.6 9.0", "native", "code for 8.6"),
        ((12, 0), DEFAULT, "ptx", "PTX for 9.0"),
        ((12, 0), "10.0+PTX 9.0+PTX", "ptx", "PTX for 10.0"),
        ((8, 0), "7.5+PTX 8.6+PTX", "ptx", "PTX for 7.5"),
        ((8, 0), "8.6+PTX", None, "only for 8.6+PTX. Set TORCH_CUDA_ARCH_LIST=8.0, then run `pip"),
        ((9, 0), "7.5 8.0", None, "TORCH_CUDA_ARCH_LIST=9.0"),
        ((9, 0), "9.0a", "native", "code for 9.0"),
        ((10, 3), "10.0a+PTX", None, "TORCH_CUDA_ARCH_LIST=10.3"),
        ((10, 3), "10.0f", "native", "code for 10.0"),
        ((12, 0), "10.0f+PTX", None, "TORCH_CUDA_ARCH_LIST=12.0"),
        ((8, 7), DEFAULT, None, "TORCH_CUDA_ARCH_LIST=8.7"),
        ((8, 7), "8.7", "native", "code for 8.7"),
        ((8, 9), "8.7+PTX", "ptx", "PTX for 8.7"),
        ((7, 0), DEFAULT, None, "need 7.5 or newer"),
    ],
)
def test_architectures(card, built, kernels, reason):
    match = match_kernels(card, built.split(), "13.0.88", driver=(13, 0))
    assert match[0] == kernels
    assert reason in match[1]


@pytest.mark.parametrize(
    ("card", "nvcc", "driver", "kernels", "reason"),
    [
        ((9, 0), "13.0.88", (12, 8), None, "runs CUDA 12.8, but nvcc was 13.0. Update the driver"),
        ((9, 0), "12.9.41", (12, 4), "native", "code for 9.0"),
        ((10, 0), "12.9.41", (12, 8), None, "only PTX fits, and the driver runs CUDA 12.8"),
        ((10, 0), "12.9.41", (13, 0), "ptx", "PTX for 9.0"),
        ((9, 0), None, (13, 0), None, "built without CUDA. Put nvcc on PATH"),
    ],
)
def test_drivers(card, nvcc, driver, kernels, reason):
    match = match_kernels(card, DEFAULT.split(), nvcc, driver)
    assert match[0] == kernels
    assert reason in match[1]


@pytest.fixture
def built_for_hopper():
    return dataclasses.replace(
        tt.build_info(), cuda=True, nvcc="13.0.88", cuda_architectures=("9.0",)
    )


@pytest.mark.parametrize(
    ("torch_cuda", "reason"), [(None, "this PyTorch has no CUDA"), ("13.0", "no driver or no card")]
)
def test_it_says_why_there_is_no_gpu(built_for_hopper, monkeypatch, torch_cuda, reason):
    monkeypatch.setattr(torch.version, "cuda", torch_cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert built_for_hopper.gpus == ()
    assert f"nvcc 13.0.88, for 9.0\nGPUs            none: {reason}\n" in str(built_for_hopper)


def test_it_prints_a_line_for_each_card(built_for_hopper, monkeypatch):
    cards = [
        SimpleNamespace(name="H100", major=9, minor=0),
        SimpleNamespace(name="T4", major=7, minor=5),
    ]
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", cards.__len__)
    monkeypatch.setattr(torch.cuda, "get_device_properties", cards.__getitem__)
    monkeypatch.setattr(_build_info, "_driver_version", lambda: (13, 0))
    text = str(built_for_hopper)
    assert "GPU 0           H100 (9.0): runs the native code for 9.0\n" in text
    assert "GPU 1           T4 (7.5): cannot run the kernels: built only for 9.0. Set " in text


@pytest.mark.cuda
def test_it_starts_the_driver_only_for_gpus_and_creates_no_context():
    code = """
import torch, torch_tropical as tt
info = tt.build_info()
print(torch.cuda.is_initialized(), bool(info.gpus[0].kernels), torch._C._cuda_hasPrimaryContext(0))
"""
    result = run_python("-c", code)
    assert result.stdout == "False True False\n", result.stderr
