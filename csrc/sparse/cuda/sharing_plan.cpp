#include "sparse/cuda/sharing_plan.h"

#include <cstdlib>

namespace tropical::sparse {
static Size tune(const char* name, Size otherwise) {  // TUNE
  const char* value = std::getenv(name);              // TUNE
  return value ? std::atoll(value) : otherwise;       // TUNE
}  // TUNE

Sharing choose_sharing(const Layout& layout, int entry_bytes, bool takes_several_lanes,
                       std::optional<When> split, const cuda::Device& device) {
  using cuda::ceil_log2;
  using cuda::floor_log2;
  constexpr int kWarpBits = floor_log2(cuda::kWarpSize);
  constexpr Size kEntriesEach = 4;
  const Pattern& pattern = layout.pattern;

  Sharing sharing{.lanes_each = takes_several_lanes && layout.width >= tune("TT_SEVERAL", 32)
                                    ? kMostLanesEach
                                    : 1};
  sharing.across_bits = min(ceil_log2(ceil_div(layout.width, sharing.lanes_each)), kWarpBits);
  // Slices run one after the other. A narrower one may keep its dense entries in the L2 cache.
  constexpr Size kCachedBytes = 16 << 20;
  constexpr Size kLeastSliceBytes = 128;
  if (pattern.columns * kLeastSliceBytes <= kCachedBytes) {
    while (pattern.columns * sharing.slice_width() * entry_bytes > kCachedBytes)
      --sharing.across_bits;
  }
  sharing.across_bits = tune("TT_ACROSS", sharing.across_bits);
  const Size mean = pattern.entries / pattern.rows;
  sharing.along_bits =
      tune("TT_ALONG", min(floor_log2(mean / kEntriesEach), kWarpBits - sharing.across_bits));

  if (split == When::kAlways) {
    sharing.node_bits = sharing.fan_bits = 2;
  } else {
    // Nodes are longer than usual rows, unless the rows are too few to fill the device.
    const double teams = real(Size{device.multiprocessors} * 2048 >> sharing.team_bits());
    const double slices = real(layout.batches * ceil_div(layout.width, sharing.slice_width()));
    const auto share = static_cast<Size>(real(pattern.entries) * slices / teams);
    sharing.node_bits = tune("TT_NODE", max(ceil_log2(min(4 * mean, share)), 7));
    sharing.fan_bits = tune("TT_FAN", 7);
  }
  // A level is not worth its launch for fewer nodes than this.
  constexpr Size kLeastNodes = 8;
  while (split != When::kNever &&
         pattern.entries >> sharing.entry_bits(sharing.levels) >= kLeastNodes) {
    ++sharing.levels;
  }
  return sharing;
}

}  // namespace tropical::sparse
