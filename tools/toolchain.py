"""Finds the compilers and the architectures to build, and refuses early what would fail late.

setup.py runs this. It never asks PyTorch: pip builds with a copy that may not suit the driver.
"""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

Version = tuple[int, int]

DEFAULT_ARCHITECTURES = ["7.5", "8.0", "9.0+PTX"]
OLDEST_CARD = 7, 5
OLDEST_NVCC = 12, 5
USUAL_HOME = "/usr/local/cuda"


def host_compiler(build_folder: Path) -> str:
    """nvcc takes one program, while CXX may be a command such as `ccache g++`."""
    words = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if len(words) == 1:
        return shutil.which(words[0]) or words[0]
    text = f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n'
    # With the hash in its name, another command rebuilds the objects.
    script = build_folder / f"c++-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(text)
    script.chmod(0o755)
    return str(script)


def find_nvcc() -> str | None:
    wanted = os.environ.get("TORCH_TROPICAL_BUILD_CUDA")
    if wanted == "0":
        return None
    home = os.environ.get("CUDA_HOME")
    places = [*([f"{home}/bin/nvcc"] if home else []), "nvcc", f"{USUAL_HOME}/bin/nvcc"]
    nvcc = next(filter(None, map(shutil.which, places)), None)
    if nvcc is None and wanted == "1":
        sys.exit(
            f"TORCH_TROPICAL_BUILD_CUDA is 1, but nvcc is not in CUDA_HOME, PATH or {USUAL_HOME}"
        )
    return nvcc


class Toolkit:
    """An nvcc that can build for this machine, or for the cards in TORCH_CUDA_ARCH_LIST."""

    def __init__(self, nvcc: str, host_compiler: str) -> None:
        self.nvcc = nvcc
        self.version = re.findall(r", V([\d.]+)", _output_of(nvcc, "--version"))[0]
        if _version(self.version) < OLDEST_NVCC:
            _refuse(f"{nvcc} is CUDA {self.version}, but {_dotted(OLDEST_NVCC)} or later is needed")
        codes = re.findall(r"sm_(\d+)(\d)", _output_of(nvcc, "--list-gpu-code"))
        known = {(int(major), int(minor)) for major, minor in codes}
        if listed := os.environ.get("TORCH_CUDA_ARCH_LIST"):
            self.architectures = _listed_architectures(listed, known)
        else:
            _check_driver(nvcc, self.version)
            self.architectures = _architectures_of_cards(known) or DEFAULT_ARCHITECTURES
        trial = [nvcc, "-ccbin", host_compiler, "-std=c++20", "-E", "-x", "cu", os.devnull]
        if (result := subprocess.run(trial, capture_output=True, text=True)).returncode != 0:
            _refuse(f"{result.stderr}{nvcc} rejects the host compiler, which CXX can change")

    @property
    def gencode_flags(self) -> list[str]:
        flags = []
        for name in self.architectures:
            number = name.removesuffix("+PTX").replace(".", "")
            kinds = ["sm", "compute"] if name.endswith("+PTX") else ["sm"]
            flags += [f"-gencode=arch=compute_{number},code={kind}_{number}" for kind in kinds]
        return flags


def _listed_architectures(listed: str, known: set[Version]) -> list[str]:
    names = set(listed.replace(";", " ").split())
    for name in names:
        if not re.fullmatch(r"\d+\.\d[af]?(\+PTX)?", name):
            sys.exit(f"TORCH_CUDA_ARCH_LIST holds '{name}', but takes entries like 8.6 or 9.0+PTX")
    # Lists made for PyTorch itself often name older cards too.
    supported = [name for name in sorted(names) if _version(name) >= OLDEST_CARD]
    if not supported:
        _refuse(f"the kernels need a card of {_dotted(OLDEST_CARD)} or newer, not {listed}")
    if unknown := [name for name in supported if _version(name) not in known]:
        _refuse(f"TORCH_CUDA_ARCH_LIST holds {unknown[0]}, which this nvcc cannot compile for")
    return sorted(supported, key=_version)


def _architectures_of_cards(known: set[Version]) -> list[str]:
    report = _ask_driver("--query-gpu=compute_cap", "--format=csv,noheader")
    names = []
    for card in map(_version, re.findall(r"^\d+\.\d$", report, re.MULTILINE)):
        # The driver compiles PTX for a card that is newer than nvcc.
        nearest = max((x for x in known if x <= card), default=card)
        names.append(_dotted(card) if nearest == card else f"{_dotted(nearest)}+PTX")
    return _listed_architectures(" ".join(names), known) if names else []


def _check_driver(nvcc: str, version: str) -> None:
    for newest in re.findall(r"CUDA[\w ]* Version *: *(\d+\.\d+)", _ask_driver("--query")):
        if _version(newest)[0] < _version(version)[0]:
            _refuse(
                f"{nvcc} is CUDA {version}, but the driver runs only CUDA {newest}. To build for "
                "other machines, name their cards in TORCH_CUDA_ARCH_LIST"
            )


def _ask_driver(*options: str) -> str:
    try:
        return _output_of("nvidia-smi", *options)
    except (OSError, subprocess.CalledProcessError):
        return ""


def _output_of(*command: str) -> str:
    return subprocess.check_output(command, text=True)


def _refuse(cause: str) -> NoReturn:
    sys.exit(
        f"{cause}. CUDA_HOME picks another toolkit, and TORCH_TROPICAL_BUILD_CUDA=0 omits CUDA"
    )


def _version(name: str) -> Version:
    major, minor = re.findall(r"\d+", name)[:2]
    return int(major), int(minor)


def _dotted(version: Version) -> str:
    return "{}.{}".format(*version)
