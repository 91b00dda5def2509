"""What the build makes of a machine, with scripts in the place of nvcc and nvidia-smi."""

import shutil
import subprocess

import pytest

from tools import toolchain
from tools.toolchain import Toolkit, find_nvcc, host_compiler

REAL_NVCC = shutil.which("nvcc")


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def clean(monkeypatch):
    for name in "CUDA_HOME", "CXX", "TORCH_CUDA_ARCH_LIST", "TORCH_TROPICAL_BUILD_CUDA":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def machine(clean, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(toolchain, "USUAL_HOME", str(tmp_path / "usual"))

    def toolkit(nvcc="12.6", cards=None, driver="12.8", listed="", compiling="true"):
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
        program = write_script(
            tmp_path / "bin/nvcc",
            f"""case $1 in
            --version) echo "Cuda compilation tools, release {nvcc}, V{nvcc}.1";;
            --list-gpu-code) printf 'sm_%s\\n' 70 75 80 86 89 90;;
            *) {compiling};; esac""",
        )
        if cards is not None:
            write_script(
                tmp_path / "bin/nvidia-smi",
                f"""case $1 in
                --query) echo "CUDA Version      : {driver}";;
                *) printf '%s\\n' {cards};; esac""",
            )
        return Toolkit(program, "c++")

    return toolkit


@pytest.mark.parametrize(
    ("options", "architectures"),
    [
        ({}, "7.5 8.0 9.0+PTX"),
        ({"cards": "'No devices were found'"}, "7.5 8.0 9.0+PTX"),
        ({"cards": "9.0 8.6 8.6 6.1"}, "8.6 9.0"),
        ({"cards": "12.0"}, "9.0+PTX"),
        ({"cards": "8.0", "nvcc": "12.9", "driver": "12.2"}, "8.0"),
        ({"cards": "8.0", "nvcc": "13.0", "listed": "7.0;9.0a 8.6+PTX"}, "8.6+PTX 9.0a"),
    ],
)
def test_architectures(machine, options, architectures):
    assert machine(**options).architectures == architectures.split()


def test_a_driver_that_fails_leaves_the_default_list(machine, tmp_path):
    write_script(tmp_path / "bin/nvidia-smi", "exit 9")
    assert machine().architectures == ["7.5", "8.0", "9.0+PTX"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nvcc": "12.4"}, "is CUDA 12.4.1, but 12.5 or later is needed"),
        ({"nvcc": "13.0", "cards": "9.0"}, "is CUDA 13.0.1, but the driver runs only CUDA 12.8"),
        ({"cards": "7.0"}, "need a card of 7.5 or newer, not 7.0"),
        ({"listed": "9.0 12.0"}, "holds 12.0, which this nvcc cannot compile for"),
        ({"listed": "Hopper"}, "holds 'Hopper', but takes entries like"),
        (
            {"compiling": "echo unsupported GNU version >&2; exit 1"},
            "GNU version\n.* host compiler",
        ),
    ],
)
def test_what_would_fail_later_is_refused(machine, options, message):
    with pytest.raises(SystemExit, match=message):
        machine(**options)


def test_where_nvcc_is_looked_for(machine, tmp_path, monkeypatch):
    assert find_nvcc() is None
    monkeypatch.setenv("TORCH_TROPICAL_BUILD_CUDA", "1")
    with pytest.raises(SystemExit, match="nvcc is not in CUDA_HOME, PATH or"):
        find_nvcc()
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "home"))
    for folder in "usual/bin", "bin", "home/bin":
        assert write_script(tmp_path / folder / "nvcc", "") == find_nvcc()
    monkeypatch.setenv("TORCH_TROPICAL_BUILD_CUDA", "0")
    assert find_nvcc() is None


@pytest.mark.skipif(REAL_NVCC is None, reason="needs nvcc")
@pytest.mark.parametrize("launcher", ["", "env A=1 "])
def test_cxx_reaches_nvcc(clean, tmp_path, monkeypatch, launcher):
    compiler = write_script(tmp_path / "own-c++", 'exec c++ -DBY_OWN_COMPILER=42 "$@"')
    monkeypatch.setenv("CXX", launcher + compiler)
    source = tmp_path / "source.cu"
    source.write_text("int answer = BY_OWN_COMPILER;")
    command = [REAL_NVCC, "-ccbin", host_compiler(tmp_path), "-E", source]
    assert "int answer = 42;" in subprocess.check_output(command, text=True)
