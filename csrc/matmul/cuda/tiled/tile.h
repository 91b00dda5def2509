// The tiled kernel's geometry, the tiles that are built, and what the host tells it of a launch.
#pragma once

#include "core/index_space.h"
#include "matmul/cuda/pass.h"
#include "platform/cuda/device.h"

namespace tropical::cuda {

constexpr int kShortLoop = 16;  // The fewest words worth an iteration of a loop.

// A word holds one or more consecutive entries of a line: see words.cuh.
template <class T>
using WordOf = conditional_t<(sizeof(T) >= sizeof(int)), T, int>;

TT_INLINE constexpr int lanes_in_word(Dtype dtype) {
  if (dtype == Dtype::kBool) return 32;
  return size_of(dtype) < widened_size(dtype) ? 2 : 1;
}

// What is left of `length` after whole pieces, if a fringe of `widest` can take it, and else 0.
template <class Count>
TT_INLINE constexpr int fringe_of(Count length, int piece, int widest) {
  return widest > 0 && length > piece && length % piece <= widest ? static_cast<int>(length % piece)
                                                                  : 0;
}

template <class Count>
TT_INLINE constexpr Count pieces_of(Count length, int piece, int widest_fringe) {
  return (length - fringe_of(length, piece, widest_fringe) + piece - 1) / piece;
}

// A block owns Side x Side outputs, and each thread ThreadRows x ThreadColumns of them. Operands
// pass through shared memory in slabs of Depth words, Stages slabs at a time. With Chunk > 0 the
// kernel also finds indices, by tracking which chunk of that many words won. For Fringe, see
// fringe.cuh.
template <class T, int Side, int ThreadRows, int ThreadColumns, int Depth, int Stages, int Chunk,
          int BlocksPerSm, int Fringe = 0>
struct Tile {
  template <int Width>
  using WithFringe =
      Tile<T, Side, ThreadRows, ThreadColumns, Depth, Stages, Chunk, BlocksPerSm, Width>;
  using Word = T;
  static constexpr int kSide = Side;
  static constexpr int kThreadRows = ThreadRows;
  static constexpr int kThreadColumns = ThreadColumns;
  static constexpr int kDepth = Depth;
  static constexpr int kStages = Stages;
  static constexpr bool kHasIndices = Chunk > 0;
  static constexpr int kChunk = kHasIndices ? Chunk : kShortLoop;
  // A fringe takes more registers than the smallest tiles leave.
  static constexpr int kBlocksPerSm = Fringe > 0 && BlocksPerSm > 4 ? BlocksPerSm - 2 : BlocksPerSm;
  static constexpr int kFringe = Fringe;
  // float32 is read in place. Every other dtype is packed first.
  static constexpr bool kAlwaysPacked = !is_same_v<T, float>;
  // A longer chunk would meet too many bank conflicts.
  static constexpr bool kSearchesShared = Chunk <= 8;

  static constexpr int kLaneRows = 4;
  static constexpr int kLaneColumns = kWarpSize / kLaneRows;
  static constexpr int kWarpRows = kLaneRows * ThreadRows;
  static constexpr int kWarpColumns = kLaneColumns * ThreadColumns;
  static constexpr int kThreads = Side / ThreadRows * (Side / ThreadColumns);

  // One vector of padding puts eight consecutive lines in different banks.
  static constexpr int kPitch = Depth + kVectorWidth<T>;
  // A stage holds the rows and their fringe, then the columns and theirs.
  static constexpr int kFirstColumnSlot = (Side + Fringe) * kPitch;
  static constexpr int kStageSize = 2 * kFirstColumnSlot;

  static_assert(Side % kWarpRows == 0 && Side % kWarpColumns == 0 && Depth % kChunk == 0);
};

struct TileNumber {
  Size batch;
  unsigned down;
  unsigned across;
};

// Tiles run down bands of rows, so that the blocks resident at one time cover a roughly square
// region and share their operands in L2.
class TileOrder {
 public:
  TileOrder() = default;

  TT_INLINE TileOrder(Size down, Size across)
      : in_matrix_(static_cast<unsigned>(down * across)),
        in_band_(static_cast<unsigned>(min<Size>(down, kBand) * across)),
        heights_{BasicDivisor<unsigned>(kBand), BasicDivisor<unsigned>((down - 1) % kBand + 1)},
        last_band_((down - 1) / kBand) {}

  TT_INLINE TileNumber tile(Size first_batch, unsigned block) const {
    const auto [batch, in_matrix] = in_matrix_.divide(block);
    const auto [band, in_band] = in_band_.divide(in_matrix);
    const auto [across, down] = heights_[band == last_band_ ? 1 : 0].divide(in_band);
    return {first_batch + batch, band * kBand + down, across};
  }

 private:
  static constexpr unsigned kBand = 16;

  BasicDivisor<unsigned> in_matrix_;
  BasicDivisor<unsigned> in_band_;
  BasicDivisor<unsigned> heights_[2];  // Of a whole band, and of the last.
  unsigned last_band_ = 0;
};

// How an operand lies in memory.
enum class Access : unsigned char {
  kVectors,     // Lines are contiguous and aligned, and b's pairs already swapped: see pack.cuh.
  kAlongK,      // Consecutive k are adjacent.
  kAlongLines,  // Consecutive lines are adjacent.
  kStrided,
};

// The block covers a patch of KAtOnce k by kLinesAtOnce lines, Entries entries a thread, with
// neighbouring threads on adjacent memory. Steps along that direction are constant offsets.
template <class Tile, int KAtOnce, int Entries, bool AlongK>
struct Pattern {
  static constexpr int kEntries = Entries;
  static constexpr int kKAtOnce = KAtOnce;
  static constexpr int kLanes = KAtOnce / Entries;
  static constexpr int kLinesAtOnce = Tile::kThreads / kLanes;
  static constexpr bool kAlongK = AlongK;
  static_assert(Tile::kSide % kLinesAtOnce == 0 && Tile::kDepth % KAtOnce == 0);

  static TT_INLINE unsigned line(unsigned thread) {
    return AlongK ? thread / kLanes : thread % kLinesAtOnce;
  }
  static TT_INLINE unsigned k(unsigned thread) {
    return AlongK ? thread % kLanes * Entries : thread / kLinesAtOnce;
  }
};

// Half a warp on adjacent entries is the best trade of cache lines against bank conflicts.
template <class Tile, class Body>
TT_INLINE void with_pattern(Access access, const Body& body) {
  if (Tile::kAlwaysPacked || access == Access::kVectors) {
    return body(Pattern<Tile, Tile::kDepth, kVectorWidth<typename Tile::Word>, true>{});
  }
  if (access == Access::kAlongK) return body(Pattern<Tile, 16, 1, true>{});
  body(Pattern<Tile, 8, 1, false>{});
}

// How an operand's lines are cut into panels, one for each row or column of tiles. The host works
// this out, because a small tile would spend a third of its time on it.
struct Panels {
  using Bytes = unsigned long long;

  Access access;
  bool in_patterns;  // Whether whole slabs can be copied without checks.
  int lines;         // Of a panel, without its fringe.
  unsigned last;     // The number of the last panel.
  // The last panel moves back inside the operand, where it fits, and so needs no bounds checks.
  int last_overlap;
  int last_fringe;
  Bytes line_bytes;
  Bytes k_bytes;
  Bytes step_bytes;    // Across the direction of the pattern.
  Bytes matrix_bytes;  // For a batch of at most one dimension.

  template <class Tile>
  static TT_INLINE Panels of(const Operand& operand, Access access) {
    constexpr Bytes kWord = sizeof(typename Tile::Word);
    const Size last = pieces_of(operand.lines, Tile::kSide, Tile::kFringe) - 1;
    const int lines = static_cast<int>(min<Size>(operand.lines, Tile::kSide));
    const int fringe = fringe_of(operand.lines, Tile::kSide, Tile::kFringe);
    Size step = 0;
    with_pattern<Tile>(access, [&]<class P>(P) {
      step = P::kAlongK ? operand.offset(P::kLinesAtOnce, 0) : operand.offset(0, P::kKAtOnce);
    });
    return {.access = access,
            .in_patterns = access != Access::kStrided && lines == Tile::kSide,
            .lines = lines,
            .last = static_cast<unsigned>(last),
            .last_overlap = static_cast<int>(last * Tile::kSide + lines + fringe - operand.lines),
            .last_fringe = fringe,
            .line_bytes = operand.line_stride * kWord,
            .k_bytes = operand.k_stride * kWord,
            .step_bytes = step * kWord,
            .matrix_bytes = operand.batch.offset(1) * kWord};
  }
};

// The patch that one block packs.
constexpr int kPackLines = 64;
TT_INLINE constexpr int pack_terms(int lanes) { return lanes > 2 ? 256 : 64 * lanes; }

// The range of a packed operand's scores: see ExtentFinder in words.cuh.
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

// A few tiles more than the multiprocessors can share evenly would keep most of them waiting for a
// whole tile's time. So a second launch takes those in quarters, as small tiles, beside the first.
// The first is not a dependent launch, so the inputs of both are ready when it starts.
struct Tail {
  unsigned tiles;  // The last ones in the order. May be 0.
  unsigned first_tile;
  bool is_this_launch;
  int shared_percent;  // Kernels share a multiprocessor only if they divide its cache alike.
};

struct TiledLaunch {
  Pass pass;
  Panels a;
  Panels b;
  bool quick_loops;
  bool vector_search;     // Both operands can be read in vectors, at 32-bit offsets inside a tile.
  const Extent* extents;  // Of a, then of b.
  int one = 1;            // See PlainLoop.
  TileOrder order;
  Size first_batch;  // A product may have more tiles than a grid has blocks.
  Tail tail;
};

// Tuned on an H100. Larger tiles gain nothing: their unrolled loops overflow the instruction cache.
enum class TileShape : unsigned char {
  kSmall,    // For small matrices, and products with too few outputs to fill the device otherwise.
  kShallow,  // For short K: leaves the first, slower slab sooner, and searches a shorter chunk.
  kDeep,     // For long K: fewer barriers, and less tracking of chunks per term.
};

constexpr int kSmallSide = 32;
constexpr int kLargeSide = 64;
constexpr int kDeepestSlab = 32;
constexpr int kWidestFringe = kVectorWidth<float>;
// Up to here the small and shallow tiles search for indices in shared memory.
constexpr int kLongestKInShared = 64 + kWidestFringe;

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
using PackedTile = conditional_t<sizeof(T) == 8,
    Tile<WordOf<T>, kLargeSide, 8, 4, 16, 2, Indices ? 16 : 0, 2>,
    Tile<WordOf<T>, kLargeSide, 8, 4, 32, 2, Indices ? (is_same_v<T, Bool> ? 4 : 16) : 0,
         Indices ? 3 : 4>>;
// clang-format on

}  // namespace tropical::cuda
