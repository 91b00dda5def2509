// How the kernel shares out the rows, so that no team has much more work than another.
//
// The entries are cut into nodes of one length, whatever their rows, and these nodes are grouped
// into the nodes of further levels. A launch for each level reduces the nodes that lie within one
// row. The last launch reduces each row from the largest nodes inside it, and the entries beside
// them. That needs neither atomics nor the host, and always adds in the same order.
#pragma once

#include "sparse/terms.h"

namespace tropical::sparse {

constexpr int kRowThreads = 128;

struct Sharing {
  // A team lies within a warp. Its threads go across a slice of the lanes, and then along the
  // entries.
  int lanes_each;
  int across_bits;
  int along_bits;

  int node_bits;  // The entries in a node of level 0.
  int fan_bits;   // The nodes in one of the next level.
  int levels;

  TT_INLINE int team_bits() const { return across_bits + along_bits; }
  TT_INLINE Size slice_width() const { return Size{lanes_each} << across_bits; }
  TT_INLINE int entry_bits(int level) const { return node_bits + level * fan_bits; }

  // In one batch. Nodes are numbered level by level.
  TT_INLINE Size nodes_below(int level, Size entries) const {
    Size count = 0;
    for (int lower = 0; lower < level; ++lower) count += entries >> entry_bits(lower);
    return count;
  }
};

// Returns what lies outside the whole groups of 2^bits, and turns `numbers` into those groups.
TT_INLINE Ends split_off_groups(Interval& numbers, int bits) {
  const Interval all = numbers;
  numbers = {((all.begin - 1) >> bits) + 1, all.end >> bits};
  const Size gap = numbers.count() << bits;
  return {all.begin, (numbers.begin << bits) - all.begin, gap, all.count() - gap};
}

}  // namespace tropical::sparse
