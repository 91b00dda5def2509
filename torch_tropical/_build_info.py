"""Reports how the package was built, and whether its kernels run on each GPU."""

import ctypes
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import torch

from torch_tropical._torch.library import CUDA_IS_BUILT

Version = tuple[int, int]
Kernels = Literal["native", "ptx"] | None

REBUILD = "`pip install --force-reinstall --no-deps .` in its source"
_OLDEST_GPU = 7, 5
_EMBEDDED_GPUS = {(8, 7), (10, 1)}  # These share no native code with others of their generation.
_RECORD = Path(__file__).with_name("build.json")  # setup.py writes it.
_SETTINGS = [
    "TORCH_TROPICAL_PRUNING",
    *(f"TORCH_TROPICAL_CPU_{x}" for x in ("ISA", "KERNEL", "SPLIT", "SUMS")),
    *(f"TORCH_TROPICAL_CUDA_{x}" for x in ("KERNEL", "SPLIT", "SUMS", "LOOP", "TILE", "PACKING")),
]


@dataclass(frozen=True)
class Gpu:
    """A visible GPU, which code it would run, and why."""

    name: str
    capability: Version
    kernels: Kernels
    reason: str


def visible_gpus(architectures: Sequence[str], nvcc: str | None) -> tuple[Gpu, ...]:
    if not (torch.version.cuda and torch.cuda.is_available()):
        return ()
    gpus = []
    for gpu in map(torch.cuda.get_device_properties, range(torch.cuda.device_count())):
        capability = gpu.major, gpu.minor
        match = match_kernels(capability, architectures, nvcc, _driver_version())
        gpus.append(Gpu(gpu.name, capability, *match))
    return tuple(gpus)


def match_kernels(
    gpu: Version, architectures: Sequence[str], nvcc: str | None, driver: Version
) -> tuple[Kernels, str]:
    """`architectures` are entries of TORCH_CUDA_ARCH_LIST; `driver` is the newest CUDA it runs."""
    if gpu < _OLDEST_GPU:
        return None, f"the kernels need {_dotted(_OLDEST_GPU)} or newer"
    if nvcc is None:
        return None, f"built without CUDA. Put nvcc on PATH or set CUDA_HOME, then run {REBUILD}"
    toolkit = _version(nvcc)
    old_driver = f"the driver runs CUDA {_dotted(driver)}, but nvcc was {_dotted(toolkit)}"
    if driver[0] < toolkit[0]:
        return None, f"{old_driver}. Update the driver, or rebuild with an older nvcc"
    if native := [name for name in architectures if _runs_natively(name, gpu)]:
        return "native", f"runs the native code for {_dotted(max(map(_version, native)))}"
    rebuild = f"Set TORCH_CUDA_ARCH_LIST={_dotted(gpu)}, then run {REBUILD}"
    portable = [name for name in architectures if _compiles_from_ptx(name, gpu)]
    if not portable:
        return None, f"built only for {' '.join(architectures)}. {rebuild}"
    if driver < toolkit:
        return None, f"only PTX fits, and {old_driver}. {rebuild}"
    return "ptx", f"the driver compiles the PTX for {_dotted(max(map(_version, portable)))}"


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))


def _runs_natively(architecture: str, gpu: Version) -> bool:
    built = _version(architecture)
    if "a" in architecture or {built, gpu} & _EMBEDDED_GPUS:
        return built == gpu
    return built[0] == gpu[0] and built <= gpu


def _compiles_from_ptx(architecture: str, gpu: Version) -> bool:
    # The PTX of 9.0a or 10.0f serves no GPU that its native code does not.
    return architecture.lstrip("0123456789.") == "+PTX" and _version(architecture) <= gpu


def _version(name: str) -> Version:
    major, minor, *_ = name.rstrip("af+PTX").split(".")
    return int(major), int(minor)


def _driver_version() -> Version:
    number = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    return number.value // 1000, number.value % 1000 // 10


@dataclass(frozen=True)
class BuildInfo:
    """What was built, and which kernels run. Printing it gives what a bug report needs."""

    cuda: bool
    cpu_isa: str
    version: str
    torch_built_against: str
    oldest_torch: str
    compiler: str
    nvcc: str | None
    cuda_architectures: tuple[str, ...]
    cpu_isas: tuple[str, ...]
    settings: dict[str, str] = field(hash=False)

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        """Lazy, because a process that has initialized CUDA cannot use it after a fork."""
        return visible_gpus(self.cuda_architectures, self.nvcc)

    def __str__(self) -> str:
        built = f"built against {self.torch_built_against}, for {self.oldest_torch} and later"
        cuda = f"nvcc {self.nvcc}, for {' '.join(self.cuda_architectures)}"
        gpus = {f"GPU {index}": _describe(gpu) for index, gpu in enumerate(self.gpus)}
        no_gpu = "no driver or no card" if torch.version.cuda else "this PyTorch has no CUDA"
        rows = {
            "torch_tropical": self.version,
            "PyTorch": f"{torch.__version__} ({built})",
            "compiler": self.compiler,
            "CPU kernels": f"{self.cpu_isa} (this processor runs {', '.join(self.cpu_isas)})",
            "CUDA kernels": cuda if self.cuda else "not built",
            **(gpus or {"GPUs": f"none: {no_gpu}"}),
            "settings": " ".join(map("=".join, self.settings.items())) or "none",
        }
        return "\n".join(f"{name:16}{text}" for name, text in rows.items())


def _describe(gpu: Gpu) -> str:
    verdict = "" if gpu.kernels else "cannot run the kernels: "
    return f"{gpu.name} ({_dotted(gpu.capability)}): {verdict}{gpu.reason}"


def build_info() -> BuildInfo:
    """Reports how the package was built, and which kernels it will use on this machine."""
    record = json.loads(_RECORD.read_text())
    return BuildInfo(
        cuda=CUDA_IS_BUILT,
        cpu_isa=torch.ops.torch_tropical._cpu_isa(),
        cpu_isas=tuple(torch.ops.torch_tropical._cpu_isas()),
        cuda_architectures=tuple(record.pop("cuda_architectures")),
        settings={name: os.environ[name] for name in _SETTINGS if os.environ.get(name)},
        **record,
    )
