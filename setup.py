"""Builds two libraries against PyTorch's stable ABI: CPU always, CUDA where nvcc is found."""

import contextlib
import json
import os
import platform
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

TORCH = Path(torch.__file__).parent
OLDEST_TORCH = 2, 10
FLAGS = ["-std=c++20", "-DTORCH_TARGET_VERSION=0x{:02x}{:02x}000000000000".format(*OLDEST_TORCH)]
SHARED_FLAGS = runpy.run_path("torch_tropical/jit/_flags.py")
HOST_FLAGS, X86_FLAGS = SHARED_FLAGS["HOST_FLAGS"], SHARED_FLAGS["X86_FLAGS"]
# The level is that of the host's code, which only launches kernels.
NVCC_FLAGS = ["-O1", "-Xfatbin=-compress-all"]
SHARED_SOURCES = "steps/*.cpp", "sums/*.cpp", "pruning/*.cpp", "ops/*.cpp"
CUDA_TOOLKIT = runpy.run_path("tools/cuda_toolkit.py")


def files(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in Path("csrc").glob(pattern))


def units(library: Extension) -> list[tuple[str, ...]]:
    """The files that compile together. Each folder of operators reads LibTorch's headers once."""

    def name_of_unit(source: str) -> Path:
        return Path(source).parent if source.startswith("csrc/ops/") else Path(source)

    grouped = groupby(sorted(library.sources, key=name_of_unit), name_of_unit)
    return [tuple(sources) for _, sources in grouped]


def describe_build(version: str, toolkit: Any) -> dict[str, object]:
    """The fields of tt.BuildInfo that only the build knows."""
    return {
        "version": version,
        "torch_built_against": torch.__version__,
        "oldest_torch": "{}.{}".format(*OLDEST_TORCH),
        "compiler": subprocess.check_output([*CXX, "--version"], text=True).splitlines()[0],
        "nvcc": toolkit.version if toolkit else None,
        "cuda_architectures": toolkit.architectures if toolkit else [],
    }


def announce(message: str) -> None:
    """pip hides a build's output, so this also writes to the terminal, if there is one."""
    print(message)
    if not sys.stdout.isatty() and os.name == "posix":
        with contextlib.suppress(OSError):
            Path("/dev/tty").write_text(f"\n{message}\n")


class BuildLibraries(build_ext):
    """PyTorch's own CUDAExtension refuses to run under a CPU build of PyTorch."""

    def build_extensions(self) -> None:
        # The CUDA kernels take longest, so they start first.
        libraries = self.extensions[::-1]
        wanted = list(dict.fromkeys(unit for library in libraries for unit in units(library)))
        with ThreadPoolExecutor(int(os.environ.get("MAX_JOBS") or os.cpu_count() or 1)) as pool:
            objects = dict(zip(wanted, pool.map(self.compile, wanted), strict=True))
        for library in libraries:
            self.link(library, [objects[unit] for unit in units(library)])

    def link(self, extension: Extension, objects: list[str]) -> None:
        library = Path(self.get_ext_fullpath(extension.name))
        library.parent.mkdir(parents=True, exist_ok=True)
        link = ["-shared", *objects, "-o", str(library), f"-L{TORCH / 'lib'}", "-ltorch_cpu"]
        if extension is CUDA_LIBRARY:
            # libtorch brings in libtorch_cuda at run time. A CPU build has none to link against.
            self.spawn([*self.toolkit.command, "-Xlinker=--no-as-needed", *link, "-ltorch"])
        else:
            self.spawn([*CXX, *link])

    def compile(self, unit: tuple[str, ...]) -> str:
        *included, source = unit
        flags = [*FLAGS, "-isystem", str(TORCH / "include")]
        flags += [flag for name in included for flag in ("-include", name)]
        if source.endswith(".cu"):
            command = [*self.toolkit.command, *flags, *self.toolkit.gencode_flags, *NVCC_FLAGS]
            command.append(f"-Xcompiler={','.join(HOST_FLAGS)}")
        else:
            command = [*CXX, "-O3", *flags, *HOST_FLAGS, "-DUSE_CUDA"]
            command += X86_FLAGS.get(Path(source).stem, [])
        target = Path(self.build_temp, source + ".o")
        target.parent.mkdir(parents=True, exist_ok=True)
        command += ["-MMD", "-MF", f"{target}.d", "-c", source, "-o", str(target)]
        record = Path(f"{target}.command")
        if self.force or not is_current(target) or record.read_text() != str(command):
            record.write_text("")
            self.spawn(command)
            record.write_text(str(command))
        return str(target)

    def run(self) -> None:
        self.toolkit = CUDA_TOOLKIT["Toolkit"](NVCC, Path(self.build_temp)) if NVCC else None
        for folder in (self.build_lib, "."):
            for stale in Path(folder).glob("torch_tropical/_cuda.*"):
                stale.unlink()
        super().run()
        # Started in this folder, Python prefers it to an installed copy, so it must work too.
        self.copy_extensions_to_source()
        record = json.dumps(describe_build(self.distribution.get_version(), self.toolkit), indent=2)
        for folder in (self.build_lib, "."):
            copy_headers(Path(folder, "torch_tropical", "include"))
            Path(folder, "torch_tropical", "build.json").write_text(record)
        if NVCC:
            announce(
                f"torch_tropical: built for CPU and CUDA ({' '.join(self.toolkit.architectures)})"
            )
        else:
            announce("torch_tropical: built for CPU only (nvcc not found, or CUDA switched off)")


def copy_headers(target: Path) -> None:
    """Users' semirings are compiled at run time, with the headers that the libraries had."""
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(
        "csrc", target, ignore=shutil.ignore_patterns("*.cpp", "*.cu", "ops", "planner")
    )


def is_current(target: Path) -> bool:
    if not target.exists():
        return False
    inputs = map(
        Path, re.findall(r"csrc/\S+\.(?:h|cuh|cu|cpp)(?=\s)", Path(f"{target}.d").read_text())
    )
    return all(path.exists() and path.stat().st_mtime < target.stat().st_mtime for path in inputs)


CXX = shlex.split(os.environ.get("CXX", "c++"))
NVCC = CUDA_TOOLKIT["find_nvcc"]()
CPU_LIBRARY = Extension(
    "torch_tropical._cpu",
    [
        source
        for source in files("cpu/**/*.cpp", "planner/*.cpp", "ops/cpu/*.cpp", *SHARED_SOURCES)
        if platform.machine() == "x86_64" or Path(source).stem not in X86_FLAGS
    ],
    py_limited_api=True,
)
CUDA_LIBRARY = Extension(
    "torch_tropical._cuda",
    files("cuda/**/*.cu", "cuda/**/*.cpp", "ops/cuda/*.cpp", *SHARED_SOURCES),
    py_limited_api=True,
)

setup(
    ext_modules=[CPU_LIBRARY, CUDA_LIBRARY] if NVCC else [CPU_LIBRARY],
    cmdclass={"build_ext": BuildLibraries},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
