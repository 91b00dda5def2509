// How the kernel shares out the rows, so that no warp has much more work than another.
//
// A team, which lies within a warp, takes a short row. The whole warp then takes each of its teams'
// longer rows in turn. For the longest, the entries are cut into nodes of one length, whatever
// their rows, and these are grouped into the nodes of further levels. A launch for each level
// reduces the nodes that lie within one row. The last reduces each row from the largest nodes
// inside it, and the entries beside them. That needs neither atomics nor the host, and always adds
// in the same order.
#pragma once

#include "platform/cuda/device.h"
#include "sparse/rows.h"

namespace tropical::sparse {

constexpr int kRowThreads = 64;
constexpr int kWarpBits = cuda::floor_log2(cuda::kWarpSize);
constexpr int kEntriesInFlight = 4;
constexpr int kMostLevels = 4;

struct Sharing {
  // Threads go across a slice of the lanes, and then along the entries.
  int lanes_each;
  int across_bits;
  int team_bits;
  int longest_for_team;

  int node_bits;  // The entries in a node of level 0.
  int fan_bits;   // The nodes in one of the next level.
  int levels;
  int first_nodes[kMostLevels + 1];  // Those of a batch are numbered level by level.

  TT_INLINE Size slice_width() const { return Size{lanes_each} << across_bits; }
  TT_INLINE int entry_bits(int level) const { return node_bits + level * fan_bits; }

  // The nodes of a level. Past the last, the rows.
  TT_INLINE Size items(int level, const Pattern& pattern) const {
    return level < levels ? pattern.entries >> entry_bits(level) : pattern.rows;
  }
};

// Entries, or the nodes of one level.
struct Numbers {
  int begin;
  int end;
};

// Calls take(numbers) for what lies before and after the whole groups of 2^bits, and returns those.
template <class Take>
TT_INLINE Numbers split_off_groups(Numbers numbers, int bits, const Take& take) {
  const auto [begin, end] = numbers;
  const Numbers groups{((begin - 1) >> bits) + 1, end >> bits};
  const bool has_groups = groups.begin < groups.end;
  TT_KEEP_ROLLED
  for (int part = 0; part <= int{has_groups}; ++part) {
    take(part == 0 ? Numbers{begin, has_groups ? groups.begin << bits : end}
                   : Numbers{groups.end << bits, end});
  }
  return groups;
}

}  // namespace tropical::sparse
