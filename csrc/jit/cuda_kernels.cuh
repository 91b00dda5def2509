// The CUDA kernels, as a user's semiring instantiates them. This follows the generated source,
// which defines UserOperation and UserScoring.
#pragma once

#include "../cuda/backward/both.cuh"
#include "../cuda/backward/in_global.cuh"
#include "../cuda/backward/in_shared.cuh"
#include "../cuda/direct/kernel.cuh"
#include "../cuda/folds/best_term.cuh"
#include "../cuda/merge_splits.cuh"
#include "../cuda/staged/kernel.cuh"
#include "../cuda/steps/convoy.cuh"
#include "../cuda/steps/narrow.cuh"
#include "../cuda/tiled/kernel.cuh"
#include "../cuda/tiled/tiles.h"

namespace tropical::cuda {

using UserWords = Words<UserScoring, Words<UserScoring>::kInPlace && UserOperation::kMinimizes>;

template <int Shape, class Small, class Shallow, class Deep>
auto tile_of_shape(TypeList<Small, Shallow, Deep>)
    -> Either<Shape == 0, Small, Either<Shape == 1, Shallow, Deep>>;

template <bool WithIndices, int Shape>
using UserTile =
    Either<UserWords::kInPlace, decltype(tile_of_shape<Shape>(Float32Tiles<WithIndices>{})),
           PackedTile<UserScoring::Entry, WithIndices>>;

}  // namespace tropical::cuda

using namespace tropical;
using namespace tropical::cuda;
