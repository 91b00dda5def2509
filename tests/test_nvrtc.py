"""The kernel headers need no standard library, so they can be compiled at run time."""

import pytest

from tests.processes import ROOT

nvrtc = pytest.importorskip("cuda.bindings.nvrtc")

SOURCE = b"""
#include "cuda/pack.cuh"
#include "cuda/scatter_by_block.cuh"
#include "cuda/scatter_by_warp.cuh"
#include "cuda/tiled_product.cuh"
using namespace tropical;
using namespace tropical::cuda;
"""
KERNELS = [
    b"tiled_product<MinPlus, Tile<float, 32, 32, 4, 4, 16, 3, 8, 8>>",
    b"pack<double>",
    b"scatter_by_block<MaxPlus, double>",
    b"scatter_by_line<MaxTimes, float>",
]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_kernels_compile(architecture):
    _, program = nvrtc.nvrtcCreateProgram(SOURCE, b"kernels.cu", 0, [], [])
    for kernel in KERNELS:
        nvrtc.nvrtcAddNameExpression(program, kernel)
    flags = ["-std=c++20", "-default-device", f"-arch={architecture}", f"-I{ROOT / 'csrc'}"]
    options = [flag.encode() for flag in flags]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0
