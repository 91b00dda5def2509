"""The kernel headers need no standard library, so they can be compiled at run time."""

from dataclasses import replace

import pytest
import torch

from tests.support.processes import ROOT
from tests.support.user_semirings import (
    BENT,
    BITS,
    CAPPED,
    LOPSIDED,
    MANHATTAN,
    SOFT,
    assert_is_as_written,
    whole_numbers,
)
from torch_tropical._semiring.definition import Definition
from torch_tropical._semiring.jit.compilers import Nvrtc
from torch_tropical._semiring.jit.source import OperandOrder, source_of

nvrtc = pytest.importorskip("cuda.bindings.nvrtc")

SOURCE = b"""
#include "contract/cuda/kernels.cuh"
#include "contract/cuda/real_product.cuh"
#include "contract/cuda/sifted_kernel.cuh"
#include "matmul/cuda/backward.cuh"
#include "matmul/cuda/direct.cuh"
#include "matmul/cuda/pruned/kernel.cuh"
#include "matmul/cuda/pruned/probe.cuh"
#include "matmul/cuda/pruned/select.cuh"
#include "matmul/cuda/staged.cuh"
#include "matmul/cuda/tiled/kernel.cuh"
#include "matmul/cuda/tiled/pack.cuh"
#include "matmul/split.h"
#include "network/cuda/fused_kernel.cuh"
#include "network/cuda/narrow_kernel.cuh"
#include "network/cuda/small_kernel.cuh"
using namespace tropical;
using namespace tropical::cuda;
"""
USER_MERGE = "merge_splits<SplitPass<SplitProduct<UserSum, UserScoring>>>"
USER_PRODUCT = "structured::Product<UserReducerOf<UserScoring>>"
USER_WEIGHTS = "structured::Weights<contract::UserOntoOperand<UserScoring>>"
KERNELS = [
    b"tiled_product<Words<Scoring<Plus, float>, true>, Tile<float, 32, 4, 2, 16, 4, 8, 7>>",
    b"tiled_product<Words<Scoring<Times, float>>, Tile<float, 32, 4, 2, 16, 4, 8, 7, 4>>",
    b"tiled_product<Words<Scoring<Plus, BFloat16>>, Tile<int, 32, 4, 2, 16, 2, 0, 4>>",
    b"pack<Words<Scoring<Plus, short>>>",
    b"direct_product<BestWithIndex<Scoring<Times, long long>>, Patch::kStrip>",
    b"direct_product<LogSumExp<Scoring<Plus, double>>, Patch::kStack>",
    b"merge_splits<SplitProduct<LogSumExp, Scoring<Plus, float>>>",
    b"staged_product<Best<Scoring<Min, Float16>>>",
    b"staged_product<LogSumExp<Scoring<Plus, BFloat16>>>",
    b"find_offsets<Scoring<Plus, int>>",
    b"probe_outputs<Scoring<Plus, Float16>>",
    b"select_candidates<Scoring<Times, double>>",
    b"pruned_product<Scoring<Plus, float>>",
    b"narrow_step<Scoring<Plus, float>, 2, true>",
    b"small_jobs<network::SmallReduction<BestWithIndex<Scoring<Times, short>>>>",
    b"fused_steps<ReducingTile<Best<Scoring<Plus, float>>>>",
    b"merge_splits<SplitPass<SplitProduct<BestWithIndex, Scoring<Min, Bool>>>>",
    b"scatter_in_shared<Scoring<Plus, double>, true>",
    b"scatter_both<Scoring<Min, float>, short>",
    b"scatter_by_line<Scoring<Times, float>>",
    b"reduce_strided<contract::ProductReduction<Count<int>>>",
    b"reduce_short<contract::LogReduction<float>>",
    b"reduce_in_tiles<contract::OntoOperand<double>>",
    b"visit_entries<contract::FinishValues<float, float>>",
    b"multiply_panels<PanelTile<float>>",
    b"multiply_panels<TensorCoreTile<contract::ShortDouble>>",
    b"reduce_sifted<contract::OntoOperand<float>, float>",
]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_kernels_compile(architecture):
    _, program = nvrtc.nvrtcCreateProgram(SOURCE, b"kernels.cu", 0, [], [])
    for kernel in KERNELS:
        nvrtc.nvrtcAddNameExpression(program, kernel)
    flags = [
        "-std=c++20",
        "-default-device",
        "-device-int128",
        f"-arch={architecture}",
        f"-I{ROOT / 'csrc'}",
    ]
    options = [flag.encode() for flag in flags]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0


@pytest.mark.parametrize(
    ("written", "dtype", "architecture", "kernel"),
    [
        (LOPSIDED, torch.float32, "sm_90", "tiled_product<UserWords, UserTile<1, 0>>"),
        (LOPSIDED, torch.int8, "sm_75", "tiled_product<UserWords, UserTile<0, 2>>"),
        (LOPSIDED, torch.float64, "sm_80", "direct_product<ReducerOf<UserScoring, 1>, Patch(0)>"),
        (LOPSIDED, torch.float16, "sm_75", "scatter_both<UserScoring, Signed<2>>"),
        (CAPPED, torch.float32, "sm_75", "narrow_step<UserScoring, 2, 1>"),
        (MANHATTAN, torch.bfloat16, "sm_75", "tiled_product<UserWords, UserTile<0, 2>>"),
        (MANHATTAN, torch.int64, "sm_80", "staged_product<ReducerOf<UserScoring, 0>>"),
        (MANHATTAN, torch.float16, "sm_90", USER_MERGE),
        (
            BITS,
            torch.int16,
            "sm_90",
            "small_jobs<network::SmallReduction<ReducerOf<UserScoring, 1>>>",
        ),
        (CAPPED, torch.float32, "sm_75", "fused_steps<ReducingTile<ReducerOf<UserScoring, 1>>>"),
        (BENT, torch.float16, "sm_90", "tiled_product<UserWords, UserTile<0, 2>>"),
        (BENT, torch.float32, "sm_90", "reduce_in_tiles<contract::UserOntoOperand<UserScoring>>"),
        (BENT, torch.float64, "sm_75", "reduce_short<contract::UserOntoOutputs<UserScoring>>"),
        (SOFT, torch.float16, "sm_90", "reduce_short<contract::UserLogReduction<UserScoring>>"),
        (SOFT, torch.float64, "sm_80", "reduce_in_tiles<contract::UserOntoOutputs<UserScoring>>"),
        (SOFT, torch.float32, "sm_75", "reduce_strided<contract::UserOntoOperand<UserScoring>>"),
        (
            LOPSIDED,
            torch.float32,
            "sm_75",
            "conv::convolve_tiles<UserReducerOf<UserScoring, 1>, 8, 1>",
        ),
        (SOFT, torch.float16, "sm_90", "conv::convolve_tiles<UserReducerOf<UserScoring>, 1, 2>"),
        (BITS, torch.int64, "sm_90", f"reduce_boxes<{USER_PRODUCT}, conv::OutputWindows>"),
        (BENT, torch.float32, "sm_75", f"sparse::reduce_rows<{USER_PRODUCT}, 0, 4>"),
        (SOFT, torch.float64, "sm_90", f"sparse::reduce_rows<{USER_WEIGHTS}, 1, 1>"),
        (
            BENT,
            torch.float32,
            "sm_90",
            f"merge_splits<SplitBoxes<{USER_WEIGHTS}, sparse::EntryLanes>>",
        ),
    ],
    ids=lambda x: getattr(x, "name", str(x)),
)
def test_users_kernels_compile(written, dtype, architecture, kernel):
    compiler, definition = Nvrtc(architecture), Definition.parse(written.semiring.definition)
    source = source_of(definition, dtype, OperandOrder.AS_WRITTEN, compiler.header)
    assert kernel.partition("<")[0].rpartition(":")[2].encode() in compiler.compile(source, kernel)


def know_only(monkeypatch, architectures):
    """As an older NVRTC would."""
    status = nvrtc.nvrtcResult.NVRTC_SUCCESS
    monkeypatch.setattr(nvrtc, "nvrtcGetSupportedArchs", lambda: (status, architectures))


@pytest.mark.parametrize(("card", "target"), [("sm_990", 90), ("sm_89", 80)])
def test_a_card_that_nvrtc_does_not_know_gets_ptx(monkeypatch, card, target):
    know_only(monkeypatch, [75, 80, 90])
    compiler, definition = Nvrtc(card), Definition.parse(MANHATTAN.semiring.definition)
    source = source_of(definition, torch.float32, OperandOrder.AS_WRITTEN, compiler.header)
    ptx = compiler.compile(source, USER_MERGE)
    assert f".target sm_{target}\n".encode() in ptx
    assert (ptx.count(b".entry"), ptx[-1]) == (1, 0)


@pytest.mark.cuda
@pytest.mark.parametrize("written", [LOPSIDED, MANHATTAN], ids=lambda x: x.name)
def test_the_driver_runs_that_ptx(monkeypatch, written):
    if torch.cuda.get_device_capability() <= (8, 0):
        pytest.skip("needs a card that is newer than sm_80")
    know_only(monkeypatch, [75, 80])
    loaded, load = [], Nvrtc.load
    monkeypatch.setattr(Nvrtc, "load", staticmethod(lambda x: loaded.append(x) or load(x)))
    written = replace(written, name="from PTX")  # Kernels that are loaded are found by this too.
    for m, k, n in (300, 333, 270), (2, 9001, 1):
        a, b = whole_numbers(m, k, device="cuda"), whole_numbers(k, n, device="cuda")
        assert_is_as_written(written, a, b)
    assert loaded
    assert all(b".target sm_80" in x for x in loaded)
