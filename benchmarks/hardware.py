"""What the benchmark runs on, and how fast it computes terms by a plain add and maximum."""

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

ISA_FLAGS = {"baseline": [], "avx2": ["-mavx2"], "avx512": ["-mavx512f", "-mavx512dq"]}
# An add and a maximum for each term, at four warp instructions a cycle.
TERMS_PER_MULTIPROCESSOR_CYCLE = 64
_POOL = ThreadPoolExecutor(os.cpu_count())


def describe(device: str) -> dict[str, object]:
    if device == "cuda":
        return {"name": torch.cuda.get_device_name(), "cuda": torch.version.cuda}
    return {
        "name": cpuinfo.get_cpu_info()["brand_raw"],
        "instruction_set": tt.build_info().cpu_isa,
        "threads": torch.get_num_threads(),
    }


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


def card_limit_milliseconds(terms: int) -> float:
    card = torch.cuda.get_device_properties()
    return terms / (card.multi_processor_count * TERMS_PER_MULTIPROCESSOR_CYCLE * card.clock_rate)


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
