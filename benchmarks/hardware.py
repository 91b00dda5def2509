"""What the benchmark runs on, and its limits: of a plain add and maximum, and of memory."""

import ctypes
import functools
import os
import platform
import shlex
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import cpuinfo
import torch

import torch_tropical as tt
from benchmarks.timing import median_milliseconds

ISA_FLAGS = {"baseline": [], "avx2": ["-mavx2"], "avx512": ["-mavx512f", "-mavx512dq"]}
# An add and a maximum for each term, at four warp instructions a cycle.
TERMS_PER_MULTIPROCESSOR_CYCLE = 64
COPIED_BYTES = {"cuda": 2**30, "cpu": 2**27}
_POOL = ThreadPoolExecutor(os.cpu_count())


@functools.cache
def describe(device: str) -> dict[str, object]:
    if device == "cuda":
        return {"name": torch.cuda.get_device_name(), "cuda": torch.version.cuda}
    return {
        "name": cpuinfo.get_cpu_info()["brand_raw"],
        "instruction_set": tt.build_info().cpu_isa,
        "threads": torch.get_num_threads(),
    }


@functools.cache
def versions() -> dict[str, str]:
    installed = {
        package.name.replace("_", "-"): package.version for package in metadata.distributions()
    }
    peers = {name: installed[name] for name in ("triton", "tropical-gemm") if name in installed}
    return {
        "torch_tropical": tt.__version__,
        "torch": torch.__version__,
        "python": platform.python_version(),
        **peers,
    }


def compute_limit(terms: int, device: str) -> float:
    """In milliseconds."""
    if device == "cpu":
        return terms * _register_loop_milliseconds_per_term()
    card = torch.cuda.get_device_properties()
    return terms / (card.multi_processor_count * TERMS_PER_MULTIPROCESSOR_CYCLE * card.clock_rate)


def memory_limit(moved_bytes: int, device: str) -> float:
    """The milliseconds in which a copy reads and writes that many bytes together."""
    return moved_bytes * _copy_milliseconds_per_byte(device)


@functools.cache
def _copy_milliseconds_per_byte(device: str) -> float:
    source, target = torch.ones(2, COPIED_BYTES[device] // 4, device=device)
    times = median_milliseconds({"copy": lambda: target.copy_(source)}, device)
    return times["copy"] / (2 * source.nbytes)


@functools.cache
def _register_loop_milliseconds_per_term() -> float:
    terms = 2**30
    run_register_loop(terms)  # The first call compiles it.
    return median_milliseconds({"loop": lambda: run_register_loop(terms)}, "cpu")["loop"] / terms


@functools.cache
def _register_loop() -> ctypes.CDLL:
    source = Path(__file__).with_name("register_loop.cpp")
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/register_loop.so"
        flags = ["-std=c++20", "-O3", "-shared", "-fPIC", *ISA_FLAGS[tt.build_info().cpu_isa]]
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        subprocess.run([*compiler, *flags, source, "-o", library], check=True)
        return ctypes.CDLL(library)


def run_register_loop(terms: int) -> None:
    """Computes that many terms in registers alone, on as many threads as PyTorch uses."""
    threads = torch.get_num_threads()
    list(_POOL.map(_register_loop().compute_terms, [ctypes.c_int64(terms // threads)] * threads))
