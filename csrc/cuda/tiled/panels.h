// How an operand's lines are dealt out to the tiles, and how a block's threads share the reading of
// them. The host works this out, because a small tile would spend a third of its time on it.
#pragma once

#include "tile.h"

namespace tropical::cuda {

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

struct Panels {
  using Bytes = unsigned long long;

  Access access;
  bool in_patterns;  // Whether whole slabs can be copied without checks.
  int lines;         // Of a panel, without its rim.
  unsigned last;     // The number of the last panel.
  // That one moves back inside the operand, where it fits, and so needs no bounds checks.
  int last_overlap;
  int last_rim;
  Bytes line_bytes;
  Bytes k_bytes;
  Bytes step_bytes;    // Across the direction of the pattern.
  Bytes matrix_bytes;  // For a batch of at most one dimension.

  template <class Tile>
  static TT_INLINE Panels of(const Operand& operand, Access access) {
    constexpr Bytes kWord = sizeof(typename Tile::Word);
    const Size last = pieces_of(operand.lines, Tile::kSide, Tile::kRim) - 1;
    const int lines = static_cast<int>(lesser<Size>(operand.lines, Tile::kSide));
    const int rim = rim_of(operand.lines, Tile::kSide, Tile::kRim);
    Size step = 0;
    with_pattern<Tile>(access, [&]<class P>(P) {
      step = P::kAlongK ? operand.offset(P::kLinesAtOnce, 0) : operand.offset(0, P::kKAtOnce);
    });
    return {.access = access,
            .in_patterns = access != Access::kStrided && lines == Tile::kSide,
            .lines = lines,
            .last = static_cast<unsigned>(last),
            .last_overlap = static_cast<int>(last * Tile::kSide + lines + rim - operand.lines),
            .last_rim = rim,
            .line_bytes = operand.line_stride * kWord,
            .k_bytes = operand.k_stride * kWord,
            .step_bytes = step * kWord,
            .matrix_bytes = operand.batch.offset(1) * kWord};
  }
};

}  // namespace tropical::cuda
