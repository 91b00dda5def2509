"""Compiles and loads one CPU kernel."""

import ctypes
import json
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from torch_tropical.jit._headers import INCLUDE

# The libraries are built with these too.
_FLAGS = json.loads(Path(__file__).with_name("flags.json").read_text())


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
        # Asking for its version would start a process.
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
