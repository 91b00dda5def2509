// Lays out the launches of a narrow step.
#pragma once

#include <vector>

#include "patches.h"

namespace tropical::cuda {

struct NarrowPlan {
  bool swaps_inputs;  // So that `a` is the larger. Every operation commutes.
  Patches patches;
  std::vector<Spot> origins;  // One for each launch. Threads are numbered in 31 bits.
};

NarrowPlan plan_narrow(const steps::NarrowStep& step, bool may_be_grid,
                       Size most_threads = highest<int>());

}  // namespace tropical::cuda
