// The geometry of the tiled kernel.
#pragma once

#include "../../problem.h"
#include "../hardware.h"

namespace tropical::cuda {

constexpr int kShortLoop = 16;  // The fewest words worth an iteration of a loop.

// A word holds one or more consecutive entries of a line: see words.cuh.
template <class T>
using WordOf = Either<(sizeof(T) >= sizeof(int)), T, int>;

TT_INLINE constexpr int word_bytes(Dtype dtype) {
  return greater<int>(size_of(dtype), sizeof(int));
}

TT_INLINE constexpr int lanes_in_word(Dtype dtype) {
  if (dtype == Dtype::kBool) return 32;
  return size_of(dtype) < word_bytes(dtype) ? 2 : 1;
}

// What is left of `length` after whole pieces, if a rim of `widest` can take it, and else 0.
template <class Count>
TT_INLINE constexpr int rim_of(Count length, int piece, int widest) {
  return widest > 0 && length > piece && length % piece <= widest ? static_cast<int>(length % piece)
                                                                  : 0;
}

template <class Count>
TT_INLINE constexpr Count pieces_of(Count length, int piece, int widest_rim) {
  return (length - rim_of(length, piece, widest_rim) + piece - 1) / piece;
}

// A block owns Side x Side outputs, and each thread ThreadRows x ThreadColumns of them. Operands
// pass through shared memory in slabs of Depth words, Stages slabs at a time. With Chunk > 0 the
// kernel also finds indices, by tracking which chunk of that many words won. For Rim, see rim.cuh.
template <class T, int Side, int ThreadRows, int ThreadColumns, int Depth, int Stages, int Chunk,
          int BlocksPerSm, int Rim = 0>
struct Tile {
  template <int Width>
  using WithRim =
      Tile<T, Side, ThreadRows, ThreadColumns, Depth, Stages, Chunk, BlocksPerSm, Width>;
  using Word = T;
  static constexpr int kSide = Side;
  static constexpr int kThreadRows = ThreadRows;
  static constexpr int kThreadColumns = ThreadColumns;
  static constexpr int kDepth = Depth;
  static constexpr int kStages = Stages;
  static constexpr bool kHasIndices = Chunk > 0;
  static constexpr int kChunk = kHasIndices ? Chunk : kShortLoop;
  // A rim takes more registers than the smallest tiles leave.
  static constexpr int kBlocksPerSm = Rim > 0 && BlocksPerSm > 4 ? BlocksPerSm - 2 : BlocksPerSm;
  static constexpr int kRim = Rim;
  // float32 is read in place. Every other dtype is packed first.
  static constexpr bool kAlwaysPacked = !kSame<T, float>;
  // A longer chunk would meet too many bank conflicts.
  static constexpr bool kSearchesShared = Chunk <= 8;

  static constexpr int kLaneRows = 4;
  static constexpr int kLaneColumns = kWarpSize / kLaneRows;
  static constexpr int kWarpRows = kLaneRows * ThreadRows;
  static constexpr int kWarpColumns = kLaneColumns * ThreadColumns;
  static constexpr int kThreads = Side / ThreadRows * (Side / ThreadColumns);

  // One vector of padding puts eight consecutive lines in different banks.
  static constexpr int kPitch = Depth + kVectorWidth<T>;
  // A stage holds the rows and their rim, then the columns and theirs.
  static constexpr int kFirstColumnSlot = (Side + Rim) * kPitch;
  static constexpr int kStageSize = 2 * kFirstColumnSlot;

  static_assert(Side % kWarpRows == 0 && Side % kWarpColumns == 0 && Depth % kChunk == 0);
};

}  // namespace tropical::cuda
