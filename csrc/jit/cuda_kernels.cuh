// The CUDA kernels, as a user's semiring instantiates them. It is included after the generated
// source, which defines UserOperation and UserScoring.
#pragma once

#include "contract/cuda/kernels.cuh"
#include "conv/cuda/tiles.cuh"
#include "conv/windows.h"
#include "jit/reductions.h"
#include "matmul/cuda/backward.cuh"
#include "matmul/cuda/direct.cuh"
#include "matmul/cuda/staged.cuh"
#include "matmul/cuda/tiled/kernel.cuh"
#include "matmul/split.h"
#include "network/cuda/fused_kernel.cuh"
#include "network/cuda/narrow_kernel.cuh"
#include "network/cuda/small_kernel.cuh"
#include "sparse/cuda/row_kernel.cuh"
#include "sparse/entry_lanes.h"
#include "structured/cuda/box_kernel.cuh"

namespace tropical::cuda {

using UserWords = Words<UserScoring, Words<UserScoring>::kInPlace && UserOperation::kMinimizes>;

template <int Shape, class Small, class Shallow, class Deep>
auto tile_of_shape(TypeList<Small, Shallow, Deep>)
    -> conditional_t<Shape == 0, Small, conditional_t<Shape == 1, Shallow, Deep>>;

template <bool WithIndices, int Shape>
using UserTile =
    conditional_t<UserWords::kInPlace, decltype(tile_of_shape<Shape>(Float32Tiles<WithIndices>{})),
                  PackedTile<UserScoring::Entry, WithIndices>>;

}  // namespace tropical::cuda

using namespace tropical;
using namespace tropical::cuda;
