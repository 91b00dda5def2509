#include "network/tiling.h"

#include <ranges>

#include "network/fused_steps.h"

namespace tropical::network {
namespace {

// Rows are only added for their own sake while this many tiles are left, to occupy a device.
constexpr double kEnoughTiles = 256;
// As shares of a full tile. A smaller one would not repay its barriers and lookups.
constexpr double kLeastWantedRows = 1.0 / 8;
constexpr double kLeastRows = 1.0 / 16;
constexpr double kMostEntries = 0x1p40;  // No larger step runs.

bool fits_in_cache(const Network& network, const Labels& rows, std::span<const SmallLabels> steps) {
  double lines = 0;
  double factors = 0;
  for (const auto& [summed, added, kept] : steps) {
    const double terms = entries_of(summed, network);
    const double new_rows = entries_of(added, network);
    if (terms > FusedSteps::kMostTerms || new_rows > FusedSteps::kMostNew ||
        kept.size() > FusedSteps::kMostKeptLabels) {
      return false;
    }
    const double own =
        new_rows * entries_of(filtered(kept, [&](int label) { return has(rows, label); }), network);
    lines += own;
    factors += own * FusedSteps::padded(static_cast<int>(terms));
  }
  return lines <= FusedSteps::kMostLines && factors <= FusedSteps::kMostFactors;
}

// The innermost labels that no step touches, until whole tiles cover nearly all of their entries.
Labels choose_columns(const Network& network, Size width, const Labels& untouched) {
  Labels columns;
  Size count = 1;
  for (const int label : std::views::reverse(untouched)) {
    const bool suffices = count >= width && 8 * count >= 7 * round_up(count, width);
    if (suffices || columns.size() == FusedSteps::kMostColumnLabels ||
        count * network.sizes[label] > 1 << 30) {
      break;
    }
    columns.insert(columns.begin(), label);
    count *= network.sizes[label];
  }
  return columns;
}

}  // namespace

Slots::Slots(const Network& network, const Labels& input_rows, std::span<const SmallLabels> steps) {
  std::vector<int> free;
  const auto place = [&](int label) {
    const Size size = network.sizes[label];
    if (free.empty()) {
      free.push_back(static_cast<int>(sizes.size()));
      sizes.push_back(size);
    }
    const auto best = std::ranges::min_element(free, {}, [&](int slot) {
      return std::pair(max<Size>(size - sizes[slot], 0), sizes[slot]);
    });
    sizes[*best] = max(sizes[*best], size);
    of_labels.emplace_back(label, *best);
    free.erase(best);
  };
  std::ranges::for_each(input_rows, place);
  for (const SmallLabels& step : steps) {
    for (const int label : step.summed) free.push_back(of(label));
    std::ranges::for_each(step.added, place);
  }
}

double Slots::rows() const {
  double rows = 1;
  for (const Size size : sizes) rows *= real(size);
  return rows;
}

int Slots::of(int label) const {
  return std::ranges::find(of_labels, label, &std::pair<int, int>::first)->second;
}

std::optional<Tiling> tile_for(const Network& network, const Settings& settings,
                               const Labels& layout, std::span<const SmallLabels> steps) {
  const double entries = entries_of(layout, network);
  if (steps.size() > FusedSteps::kMostSteps || entries >= kMostEntries) return {};
  Tiling tiling;
  Labels rows;  // At any time.
  Labels touched;
  // The first step's summed labels come last, so that one stride runs through them.
  for (const auto& [summed, added, kept] : steps) {
    const Labels old = filtered(summed, [&](int label) { return !has(rows, label); });
    tiling.input_rows = chained({old, tiling.input_rows});
    rows = chained({rows, old, added});
    touched = chained({touched, summed, added, kept});
  }
  double row_count = Slots(network, tiling.input_rows, steps).rows();
  const double most_rows = real(settings.tile_rows());
  if (row_count > most_rows || !fits_in_cache(network, rows, steps)) return {};

  const Size width = settings.machine.tile_columns;
  tiling.columns = choose_columns(
      network, width, filtered(layout, [&](int label) { return !has(touched, label); }));
  if (entries_of(tiling.columns, network) < real(width)) return {};

  const double wanted =
      min(most_rows, max(entries / real(width) / kEnoughTiles, kLeastWantedRows * most_rows));
  for (const int label : std::views::reverse(layout)) {
    if (has(rows, label) || has(tiling.columns, label)) continue;
    const double more = row_count * real(network.sizes[label]);
    if (row_count < wanted && more <= most_rows &&
        fits_in_cache(network, chained({rows, {label}}), steps)) {
      rows.push_back(label);
      tiling.input_rows.insert(tiling.input_rows.begin(), label);
      row_count = more;
    } else {
      tiling.outer.insert(tiling.outer.begin(), label);
    }
  }
  if (row_count < kLeastRows * most_rows || entries / entries_of(tiling.columns, network) >= 0x1p30)
    return {};
  tiling.rows = static_cast<int>(row_count);
  return tiling;
}

}  // namespace tropical::network
