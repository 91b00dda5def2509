// The geometry of the tiled kernel, and what the host tells it about a launch.
#pragma once

#include "../hardware.h"
#include "../pass.h"
#include "order.h"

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

// The patch that one block packs.
constexpr int kPackLines = 64;
TT_INLINE constexpr int pack_terms(int lanes) { return lanes > 2 ? 256 : 64 * lanes; }

// The range of a packed operand's scores: see extent.cuh.
struct Extent {
  unsigned long long least;
  unsigned long long most;
  unsigned long long special;
};

struct PackLaunch {
  Operand source;  // Without its broadcast dimensions.
  void* target;
  Extent* extent;  // Starts as zeros.
  int k;
  int pitch;  // In words.
  Size patches;
  bool swap_pairs;
  bool minimizes;
  const int* wanted;  // If this points to 0, nothing is packed.
};

TT_INLINE constexpr bool needs_extents(Dtype dtype) {
  return dtype == Dtype::kFloat64 || (!is_float(dtype) && dtype != Dtype::kBool);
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

// A block owns Rows x Columns outputs, and each thread ThreadRows x ThreadColumns of them. Operands
// pass through shared memory in slabs of Depth words, Stages slabs at a time. With Chunk > 0 the
// kernel also finds indices, by tracking which chunk of that many words won. For Rim, see rim.cuh.
template <class T, int Rows, int Columns, int ThreadRows, int ThreadColumns, int Depth, int Stages,
          int Chunk, int BlocksPerSm, int Rim = 0>
struct Tile {
  template <int Width>
  using WithRim =
      Tile<T, Rows, Columns, ThreadRows, ThreadColumns, Depth, Stages, Chunk, BlocksPerSm, Width>;
  using Word = T;
  static constexpr int kRows = Rows;
  static constexpr int kColumns = Columns;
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
  static constexpr int kThreads = Rows / ThreadRows * (Columns / ThreadColumns);

  // One vector of padding puts eight consecutive lines in different banks.
  static constexpr int kPitch = Depth + kVectorWidth<T>;
  static constexpr int kStageSize = (Rows + Columns + 2 * Rim) * kPitch;

  static_assert(Rows % kWarpRows == 0 && Columns % kWarpColumns == 0 && Depth % kChunk == 0);
};

// How an operand lies in memory, which decides how threads share the reading of it.
enum class Access : unsigned char {
  kVectors,     // Lines are contiguous and aligned, and b's pairs already swapped: see pack.cuh.
  kAlongK,      // Consecutive k are adjacent.
  kAlongLines,  // Consecutive lines are adjacent.
  kStrided,
};

struct TiledLaunch {
  Pass pass;
  Access a_access;
  Access b_access;
  bool quick_loops;
  bool vector_search;     // Both operands can be read in vectors, at 32-bit offsets inside a tile.
  const Extent* extents;  // Of a, then of b.
  int one = 1;
  TileOrder order;
  Size first_batch;  // A product may have more tiles than a grid has blocks.
};

}  // namespace tropical::cuda
