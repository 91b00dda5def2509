// The tiles that are built, tuned on an H100.
//
// Larger tiles gain nothing: their unrolled loops overflow the instruction cache.
#pragma once

#include "arguments.h"

namespace tropical::cuda {

enum class TileShape : unsigned char {
  kSmall,    // For small matrices, and products with too few outputs to fill the card otherwise.
  kShallow,  // For short K: leaves the first, slower slab sooner, and searches a shorter chunk.
  kDeep,     // For long K: fewer barriers, and less tracking of chunks per term.
};

constexpr int kSmallSide = 32;
constexpr int kLargeSide = 64;
constexpr int kDeepestSlab = 32;
constexpr int kWidestRim = kVectorWidth<float>;
// Up to here the small and shallow tiles search for indices in shared memory.
constexpr int kLongestKInShared = 64 + kWidestRim;

TT_INLINE constexpr int tile_side(TileShape shape) {
  return shape == TileShape::kSmall ? kSmallSide : kLargeSide;
}

// For float32.
TT_INLINE constexpr int slab_depth(TileShape shape) {
  return shape == TileShape::kDeep ? kDeepestSlab : kShortLoop;
}

// In the order of TileShape.
template <bool WithIndices>
struct Float32Tiles;

// clang-format off
//       word    side        thread  depth stages chunk blocks/SM
template <> struct Float32Tiles<false> : TypeList<
    Tile<float,  kSmallSide, 4, 2,   16,   3,     0,    9>,
    Tile<float,  kLargeSide, 8, 4,   16,   3,     0,    4>,
    Tile<float,  kLargeSide, 8, 4,   32,   2,     0,    4>> {};
template <> struct Float32Tiles<true> : TypeList<
    Tile<float,  kSmallSide, 4, 2,   16,   4,     8,    7>,
    Tile<float,  kLargeSide, 8, 4,   16,   4,     8,    3>,
    Tile<float,  kLargeSide, 8, 4,   32,   2,     16,   3>> {};

// The other dtypes have one tile each. Products too small for it do not repay packing either.
template <class T, bool Indices>
using PackedTile = Either<sizeof(T) == 8,
    Tile<WordOf<T>, kLargeSide, 8, 4, 16, 2, Indices ? 16 : 0, 2>,
    Tile<WordOf<T>, kLargeSide, 8, 4, 32, 2, Indices ? (kSame<T, Bool> ? 4 : 16) : 0,
         Indices ? 3 : 4>>;
// clang-format on

}  // namespace tropical::cuda
