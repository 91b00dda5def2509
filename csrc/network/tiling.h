// Finds the steps that can be fused, and the tile that they share. See fused_steps.h.
#pragma once

#include <optional>

#include "network/schedule.h"

namespace tropical::network {

// The labels of a step's small tensor.
struct SmallLabels {
  Labels summed;
  Labels added;  // The large one lacks these.
  Labels kept;
};

// A row label's place in a tile. A label that a step brings in takes over a summed one's slot.
struct Slots {
  std::vector<Size> sizes;
  std::vector<std::pair<int, int>> of_labels;

  // `steps` are in the order in which they run.
  Slots(const Network& network, const Labels& input_rows, std::span<const SmallLabels> steps);

  double rows() const;
  int of(int label) const;
};

// Each list has the outermost label first.
struct Tiling {
  Labels outer;
  Labels input_rows;
  Labels columns;
  int rows = 0;
};

// For steps whose result has this layout. Empty if they do not fit a tile, or would not fill it.
std::optional<Tiling> tile_for(const Network& network, const Settings& settings,
                               const Labels& layout, std::span<const SmallLabels> steps);

}  // namespace tropical::network
