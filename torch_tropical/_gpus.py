"""Whether the built CUDA kernels run on a card, by NVIDIA's rules of compatibility."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch

Version = tuple[int, int]
Kernels = Literal["native", "ptx"] | None

REBUILD = "`pip install --force-reinstall --no-deps .` in its source"
_OLDEST_CARD = 7, 5
_EMBEDDED_CARDS = {(8, 7), (10, 1)}  # These share no native code with others of their generation.


@dataclass(frozen=True)
class Gpu:
    """A visible card, which code it would run, and why."""

    name: str
    capability: Version
    kernels: Kernels
    reason: str


def visible_gpus(architectures: Sequence[str], nvcc: str | None) -> tuple[Gpu, ...]:
    if not (torch.version.cuda and torch.cuda.is_available()):
        return ()
    gpus = []
    for card in map(torch.cuda.get_device_properties, range(torch.cuda.device_count())):
        capability = card.major, card.minor
        match = match_kernels(capability, architectures, nvcc, _driver_version())
        gpus.append(Gpu(card.name, capability, *match))
    return tuple(gpus)


def match_kernels(
    card: Version, architectures: Sequence[str], nvcc: str | None, driver: Version
) -> tuple[Kernels, str]:
    """`architectures` are entries of TORCH_CUDA_ARCH_LIST; `driver` is the newest CUDA it runs."""
    if card < _OLDEST_CARD:
        return None, f"the kernels need {dotted(_OLDEST_CARD)} or newer"
    if nvcc is None:
        return None, f"built without CUDA. Put nvcc on PATH or set CUDA_HOME, then run {REBUILD}"
    toolkit = _version(nvcc)
    old_driver = f"the driver runs CUDA {dotted(driver)}, but nvcc was {dotted(toolkit)}"
    if driver[0] < toolkit[0]:
        return None, f"{old_driver}. Update the driver, or rebuild with an older nvcc"
    if native := [name for name in architectures if _runs_natively(name, card)]:
        return "native", f"runs the native code for {dotted(max(map(_version, native)))}"
    rebuild = f"Set TORCH_CUDA_ARCH_LIST={dotted(card)}, then run {REBUILD}"
    portable = [name for name in architectures if _compiles_from_ptx(name, card)]
    if not portable:
        return None, f"built only for {' '.join(architectures)}. {rebuild}"
    if driver < toolkit:
        return None, f"only PTX fits, and {old_driver}. {rebuild}"
    return "ptx", f"the driver compiles the PTX for {dotted(max(map(_version, portable)))}"


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def _runs_natively(architecture: str, card: Version) -> bool:
    built = _version(architecture)
    if "a" in architecture or {built, card} & _EMBEDDED_CARDS:
        return built == card
    return built[0] == card[0] and built <= card


def _compiles_from_ptx(architecture: str, card: Version) -> bool:
    # The PTX of 9.0a or 10.0f serves no card that its native code does not.
    return architecture.lstrip("0123456789.") == "+PTX" and _version(architecture) <= card


def _version(name: str) -> Version:
    major, minor, *_ = name.rstrip("af+PTX").split(".")
    return int(major), int(minor)


def _driver_version() -> Version:
    number = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    return number.value // 1000, number.value % 1000 // 10
