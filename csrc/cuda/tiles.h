// The tiles that are built, tuned on an H100.
//
// Larger tiles gain nothing: their unrolled loops overflow the instruction cache.
#pragma once

#include "tile.h"

namespace tropical::cuda {

enum class TileShape : unsigned char {
  kSmall,    // For small matrices, and products with too few outputs to fill the card otherwise.
  kShallow,  // For short K: leaves the first, slower slab sooner, and searches a shorter chunk.
  kDeep,     // For long K: fewer barriers, and less tracking of chunks per term.
};

constexpr int kSmallSide = 32;
constexpr int kLargeSide = 64;

// One list for each dtype, in the order of TileShape. float64 has one large tile for any K.
template <class T, bool WithIndices>
struct Tiles;

// clang-format off
//          dtype   tile                    thread  depth stages chunk blocks/SM
template <> struct Tiles<float, false> : TypeList<
    Tile<float,  kSmallSide, kSmallSide, 4, 4,   16,   3,     0,    8>,
    Tile<float,  kLargeSide, kLargeSide, 8, 4,   16,   3,     0,    4>,
    Tile<float,  kLargeSide, kLargeSide, 8, 4,   32,   2,     0,    4>> {};
template <> struct Tiles<float, true> : TypeList<
    Tile<float,  kSmallSide, kSmallSide, 4, 4,   16,   3,     8,    8>,
    Tile<float,  kLargeSide, kLargeSide, 8, 4,   16,   3,     8,    3>,
    Tile<float,  kLargeSide, kLargeSide, 8, 4,   32,   2,     16,   3>> {};
template <> struct Tiles<double, false> : TypeList<
    Tile<double, kSmallSide, kSmallSide, 4, 2,   16,   2,     0,    4>,
    Tile<double, kLargeSide, kLargeSide, 4, 4,   16,   2,     0,    2>,
    Tile<double, kLargeSide, kLargeSide, 4, 4,   16,   2,     0,    2>> {};
template <> struct Tiles<double, true> : TypeList<
    Tile<double, kSmallSide, kSmallSide, 4, 2,   16,   2,     8,    4>,
    Tile<double, kLargeSide, kLargeSide, 4, 4,   16,   2,     8,    2>,
    Tile<double, kLargeSide, kLargeSide, 4, 4,   16,   2,     8,    2>> {};
// clang-format on

}  // namespace tropical::cuda
