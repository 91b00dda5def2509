"""Compiles and loads one kernel, with the host's compiler or with PyTorch's NVRTC."""

import ctypes
import json
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from torch_tropical._semiring.jit.cache import INCLUDE

# The libraries are built with these too.
_FLAGS = json.loads(Path(__file__).with_name("flags.json").read_text())
# The driver may read a binary as late as the kernel's first launch on each device.
_LOADED: list[bytes] = []


class HostCompiler:
    header = "cpu_kernels.h"

    def __init__(self, instruction_set: str) -> None:
        name, *options = shlex.split(os.environ.get("CXX", "")) or ["c++"]
        program = shutil.which(name)
        if program is None:
            raise RuntimeError(
                f"a semiring from define_semiring needs a C++ compiler on the CPU, but {name!r} "
                "was not found. Install g++ or clang++, or name a compiler in CXX"
            )
        flags = ["-std=c++20", "-O3", "-fno-math-errno", "-shared", *_FLAGS["host"].split()]
        self._command = [program, *options, *flags, *_FLAGS[instruction_set].split()]
        # The compiler's size and date identify it, since asking for its version starts a process.
        file = Path(program).resolve()
        status = file.stat()
        made = f"{file} {status.st_size} {status.st_mtime_ns}"
        self.identity = [platform.machine(), made, *self._command[1:]]

    def compile(self, source: str, kernel: str) -> bytes:
        visible = '__attribute__((visibility("default")))'
        source += f'extern "C" {visible} void* const kernel = (void*)+{kernel};\n'
        with tempfile.TemporaryDirectory() as folder:
            code, library = Path(folder, "kernel.cpp"), Path(folder, "kernel.so")
            code.write_text(source)
            command = [*self._command, f"-I{INCLUDE}", str(code), "-o", str(library)]
            run = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if run.returncode != 0 or not library.exists():
                raise RuntimeError(
                    f"the compiler {command[0]} failed on a semiring's kernel, which needs C++20. "
                    f"Name another in CXX. It said:\n{run.stderr[:4000]}"
                )
            return library.read_bytes()

    @staticmethod
    def load(binary: bytes) -> int:
        # From a copy, because a library that is overwritten while in use crashes the process.
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "kernel.so")
            library.write_bytes(binary)
            try:
                loaded = ctypes.CDLL(str(library))
            except OSError as error:
                raise RuntimeError(
                    f"a semiring's kernel could not be loaded: {error}. If programs may not run "
                    "from there, name another folder in TMPDIR"
                ) from error
            return ctypes.c_size_t.in_dll(loaded, "kernel").value


def _result(status: Any, *values: Any) -> Any:
    if status != 0:
        raise RuntimeError(f"a semiring's CUDA kernel could not be made: {status.name}")
    return values[0] if len(values) == 1 else values


class Nvrtc:
    header = "cuda_kernels.cuh"

    def __init__(self, architecture: str) -> None:
        try:
            from cuda.bindings import nvrtc

            version = _result(*nvrtc.nvrtcVersion())
            known = _result(*nvrtc.nvrtcGetSupportedArchs())
        except (ImportError, OSError, RuntimeError) as error:
            raise RuntimeError(
                "a semiring from define_semiring needs the compiler NVRTC on CUDA, but it was not "
                f"found: {error}. Install cuda-bindings for PyTorch's version of CUDA"
            ) from error
        self._nvrtc = nvrtc
        # A fused multiply-add would round differently from PyTorch, and from one loop to the next.
        self._flags = ["-std=c++20", "-default-device", "-device-int128", "-fmad=false"]
        # For a GPU that this NVRTC does not know, the driver compiles the PTX of an earlier one.
        capability = int(architecture.removeprefix("sm_"))
        earlier = [x for x in known if x < capability]
        self._makes_ptx = capability not in known and bool(earlier)
        self._flags.append(
            f"-arch=compute_{max(earlier)}" if self._makes_ptx else f"-arch=sm_{capability}"
        )
        self.identity = [f"NVRTC {version}", *self._flags]

    def compile(self, source: str, kernel: str) -> bytes:
        nvrtc = self._nvrtc
        program = _result(*nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
        try:
            _result(*nvrtc.nvrtcAddNameExpression(program, kernel.encode()))
            options = [os.fsencode(flag) for flag in (*self._flags, f"-I{INCLUDE}")]
            if nvrtc.nvrtcCompileProgram(program, len(options), options)[0] != 0:
                log = bytearray(_result(*nvrtc.nvrtcGetProgramLogSize(program)))
                nvrtc.nvrtcGetProgramLog(program, log)
                said = log[:-1][:4000].decode(errors="replace")
                raise RuntimeError(f"NVRTC failed on a semiring's kernel. It said:\n{said}")
            if self._makes_ptx:  # Its size counts the final NUL, which the driver needs.
                get_size, get = nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX
            else:
                get_size, get = nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN
            binary = bytearray(_result(*get_size(program)))
            _result(*get(program, binary))
            return bytes(binary)
        finally:
            nvrtc.nvrtcDestroyProgram(program)

    @staticmethod
    def load(binary: bytes) -> int:
        """The handle of the one kernel in a cubin or PTX, for every GPU of that architecture."""
        # cuda.bindings.driver first looks up every function, which compute-sanitizer reports.
        driver, library, kernel = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_size_t()
        _LOADED.append(binary)
        no_options = None, None, 0
        status = driver.cuLibraryLoadData(ctypes.byref(library), binary, *no_options, *no_options)
        if status := status or driver.cuLibraryEnumerateKernels(ctypes.byref(kernel), 1, library):
            raise RuntimeError(
                f"a semiring's kernel could not be loaded: CUDA driver error {status}"
            )
        return kernel.value
