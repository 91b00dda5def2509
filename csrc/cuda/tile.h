// The geometry of the tiled kernel, and what the host tells it about a launch.
#pragma once

#include "../problem.h"

namespace tropical::cuda {

constexpr int kWarpSize = 32;
constexpr unsigned kWholeWarp = 0xffffffff;
constexpr int kVectorBytes = 16;
constexpr int kShortLoop = 16;             // The fewest terms worth an iteration of a loop.
constexpr Size kLongestK = Size{1} << 33;  // Chunks are numbered in 31 bits.

template <class T>
constexpr int kVectorWidth = kVectorBytes / sizeof(T);

// A block owns Rows x Columns outputs, and each thread ThreadRows x ThreadColumns of them. Operands
// pass through shared memory in slabs of Depth terms, Stages slabs at a time. With Chunk > 0 the
// kernel also finds indices, by tracking which chunk of that many terms won.
template <class T, int Rows, int Columns, int ThreadRows, int ThreadColumns, int Depth, int Stages,
          int Chunk, int BlocksPerSm>
struct Tile {
  using Scalar = T;
  static constexpr int kRows = Rows;
  static constexpr int kColumns = Columns;
  static constexpr int kThreadRows = ThreadRows;
  static constexpr int kThreadColumns = ThreadColumns;
  static constexpr int kDepth = Depth;
  static constexpr int kStages = Stages;
  static constexpr bool kHasIndices = Chunk > 0;
  static constexpr int kChunk = kHasIndices ? Chunk : kShortLoop;
  static constexpr int kBlocksPerSm = BlocksPerSm;

  static constexpr int kLaneRows = 4;
  static constexpr int kLaneColumns = kWarpSize / kLaneRows;
  static constexpr int kWarpRows = kLaneRows * ThreadRows;
  static constexpr int kWarpColumns = kLaneColumns * ThreadColumns;
  static constexpr int kThreads = Rows / ThreadRows * (Columns / ThreadColumns);

  // One vector of padding puts eight consecutive lines in different banks.
  static constexpr int kPitch = Depth + kVectorWidth<T>;
  static constexpr int kStageSize = (Rows + Columns) * kPitch;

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
  Product product;
  Access a_access;
  Access b_access;
  bool integer_loops;
  bool vector_search;  // Both operands can be read in vectors, at 32-bit offsets inside a tile.
  unsigned tiles_down;
  unsigned tiles_across;
  Size first_batch;  // A product may have more tiles than a grid has blocks.
};

}  // namespace tropical::cuda
