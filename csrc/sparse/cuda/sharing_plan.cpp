#include "sparse/cuda/sharing_plan.h"

#include <algorithm>

namespace tropical::sparse {
namespace {

using cuda::ceil_log2;
using cuda::floor_log2;

// Slices run one after the other. A narrower one may keep its dense entries in the L2 cache.
int threads_across(const Layout& layout, int lanes_each, Size entry_bytes) {
  constexpr Size kCachedBytes = 16 << 20;
  constexpr Size kLeastSliceBytes = 128;
  const Size columns = layout.pattern.columns;
  int bits = min(ceil_log2(ceil_div(layout.width, lanes_each)), kWarpBits);
  if (columns * kLeastSliceBytes > kCachedBytes) return bits;
  while (bits > 0 && (columns * lanes_each * entry_bytes << bits) > kCachedBytes) --bits;
  return bits;
}

}  // namespace

Sharing choose_sharing(const Layout& layout, int entry_bytes, int lanes_each,
                       std::optional<When> split, const cuda::Device& device) {
  constexpr int kLeastTeamBits = 3;
  const Pattern& pattern = layout.pattern;
  Sharing sharing{.lanes_each = lanes_each};
  const int across = sharing.across_bits = threads_across(layout, sharing.lanes_each, entry_bytes);

  // Teams grow along their rows to read the entries in whole sectors, or to fill the device.
  const Size mean = pattern.entries / pattern.rows;
  const double slices = real(layout.batches * ceil_div(layout.width, sharing.slice_width()));
  const double threads = real(device.multiprocessors * Size{2048}) / slices;
  const int wanted =
      max(floor_log2(static_cast<Size>(threads / real(pattern.rows))), kLeastTeamBits);
  const int useful = across + floor_log2(mean / kEntriesInFlight);
  sharing.team_bits = max(min(min(wanted, useful), kWarpBits), across);
  const Size team_step = Size{kEntriesInFlight} << (sharing.team_bits - across);
  const Size warp_step = Size{kEntriesInFlight} << (kWarpBits - across);

  // Nodes are longer than usual rows, unless the rows are too few to fill the device.
  const auto share = static_cast<Size>(real(pattern.entries) * cuda::kWarpSize / threads);
  const Size node = std::max({min(4 * mean, share), min(8 * warp_step, share), Size{256}});
  const bool is_forced = split == When::kAlways;
  sharing.node_bits = is_forced ? 2 : min(ceil_log2(node), 16);
  sharing.fan_bits = is_forced ? 2 : 7;
  sharing.longest_for_team =
      static_cast<int>(min(2 * max(mean, team_step), Size{1} << sharing.node_bits));

  // A level repays its launch where a warp could otherwise take this many steps.
  const Size most_steps = is_forced ? 0 : 128;
  for (Size below = pattern.entries;
       split != When::kNever && below > most_steps * warp_step && sharing.levels < kMostLevels;) {
    below = pattern.entries >> sharing.entry_bits(sharing.levels);
    if (below == 0) break;
    sharing.first_nodes[sharing.levels + 1] =
        sharing.first_nodes[sharing.levels] + static_cast<int>(below);
    ++sharing.levels;
  }
  return sharing;
}

int item_bits_for(const Layout& layout, const Sharing& sharing, int level,
                  const cuda::Device& device) {
  if (level == sharing.levels) return sharing.team_bits;
  // Most nodes span several rows, and need only be looked up. So a warp has several, if there are
  // many.
  constexpr Size kMostInWarp = 8;
  constexpr Size kWarpsPerMultiprocessor = 16;
  const Size nodes = sharing.items(level, layout.pattern) * layout.batches *
                     ceil_div(layout.width, sharing.slice_width());
  return kWarpBits -
         floor_log2(min(nodes / (device.multiprocessors * kWarpsPerMultiprocessor), kMostInWarp));
}

}  // namespace tropical::sparse
