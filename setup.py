"""Builds the libraries with CMake: for the CPU always, and for CUDA where nvcc is found."""

import contextlib
import json
import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

import torch
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

OLDEST_TORCH = 2, 10
BUILD = Path("build/cmake").resolve()
TOOLCHAIN = runpy.run_path("tools/toolchain.py")


def program(name: str) -> str:
    """pip installs it beside the interpreter, which need not be on the PATH."""
    found = shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)
    return found or sys.exit(f"the build needs {name}. Run: pip install cmake ninja")


def announce(message: str) -> None:
    """pip hides a build's output, so this also writes to the terminal, if there is one."""
    print(message)
    if not sys.stdout.isatty() and os.name == "posix":
        with contextlib.suppress(OSError):
            Path("/dev/tty").write_text(f"\n{message}\n")


def configure(compiler: str, toolkit: Any) -> None:
    compilers = {"CMAKE_CXX_COMPILER": compiler}
    if toolkit:
        compilers["CMAKE_CUDA_COMPILER"] = toolkit.nvcc
        compilers["CMAKE_CUDA_HOST_COMPILER"] = compiler
    options = compilers | {
        "CMAKE_MAKE_PROGRAM": program("ninja"),
        "TORCH_ROOT": Path(torch.__file__).parent,
        "TORCH_TARGET_VERSION": "0x{:02x}{:02x}000000000000".format(*OLDEST_TORCH),
        "GENCODE_FLAGS": ";".join(toolkit.gencode_flags if toolkit else []),
        # ccache cannot tell what a script runs.
        "USE_CCACHE": not Path(compiler).is_relative_to(BUILD),
    }
    # CMake's cache cannot change its compilers or its folder. Starting it afresh keeps the objects.
    record, fixed = BUILD / "compilers.txt", f"{BUILD} {compilers}"
    fresh = [] if record.exists() and record.read_text() == fixed else ["--fresh"]
    definitions = [f"-D{name}={value}" for name, value in options.items()]
    command = [program("cmake"), "-S.", f"-B{BUILD}", "-GNinja", "--log-level=WARNING"]
    subprocess.run([*command, *fresh, *definitions], check=True)
    record.write_text(fixed)


class BuildWithCMake(build_ext):
    def run(self) -> None:
        compiler, nvcc = TOOLCHAIN["host_compiler"](BUILD), TOOLCHAIN["find_nvcc"]()
        toolkit = TOOLCHAIN["Toolkit"](nvcc, compiler) if nvcc else None
        configure(compiler, toolkit)
        jobs = os.environ.get("MAX_JOBS") or os.cpu_count() or 1
        subprocess.run([program("cmake"), "--build", BUILD, f"-j{jobs}"], check=True)

        record = {  # The fields of tt.BuildInfo that only the build knows.
            "version": self.distribution.get_version(),
            "torch_built_against": torch.__version__,
            "oldest_torch": "{}.{}".format(*OLDEST_TORCH),
            "compiler": subprocess.check_output([compiler, "--version"], text=True).splitlines()[0],
            "nvcc": toolkit.version if toolkit else None,
            "cuda_architectures": toolkit.architectures if toolkit else [],
        }
        # Started in this folder, Python prefers it to an installed copy, so it must work too.
        for package in Path(self.build_lib, "torch_tropical"), Path("torch_tropical"):
            shutil.rmtree(package / "include", ignore_errors=True)
            for stale in package.glob("*.abi3.so"):
                stale.unlink()
            install = [program("cmake"), "--install", BUILD, "--prefix", package]
            subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
            (package / "build.json").write_text(json.dumps(record, indent=2))
        if toolkit:
            announce(f"torch_tropical: built for CPU and CUDA ({' '.join(toolkit.architectures)})")
        else:
            announce("torch_tropical: built for CPU only (nvcc not found, or CUDA switched off)")


setup(
    # Naming a library makes the wheel specific to the platform.
    ext_modules=[Extension("torch_tropical._cpu", [], py_limited_api=True)],
    cmdclass={"build_ext": BuildWithCMake},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
