"""Reports how the package was built, and which kernels it will use."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

import torch

from torch_tropical._gpus import Gpu, dotted, visible_gpus
from torch_tropical._library import CUDA_IS_BUILT

_RECORD = Path(__file__).with_name("build.json")  # setup.py writes it.
_SETTINGS = [
    "TORCH_TROPICAL_PRUNING",
    *(f"TORCH_TROPICAL_CPU_{x}" for x in ("ISA", "KERNEL", "SPLIT", "SUMS")),
    *(f"TORCH_TROPICAL_CUDA_{x}" for x in ("KERNEL", "SPLIT", "SUMS", "LOOP", "TILE", "PACKING")),
]


@dataclass(frozen=True)
class BuildInfo:
    """What was built, and which kernels run. Printing it gives what a bug report needs."""

    cuda: bool
    cpu_isa: str
    # Programs compare with BuildInfo(cuda, cpu_isa), so the details take no part in that.
    version: str = field(default="", compare=False)
    torch_built_against: str = field(default="", compare=False)
    oldest_torch: str = field(default="", compare=False)
    compiler: str = field(default="", compare=False)
    nvcc: str | None = field(default=None, compare=False)
    cuda_architectures: tuple[str, ...] = field(default=(), compare=False)
    cpu_isas: tuple[str, ...] = field(default=(), compare=False)
    settings: dict[str, str] = field(default_factory=dict, compare=False)

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        """Asked for only here, because a process that starts the driver cannot fork and use it."""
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
    return f"{gpu.name} ({dotted(gpu.capability)}): {verdict}{gpu.reason}"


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
