// A patch doubles four times, each time by cutting an axis in half and taking an output from both
// halves. The innermost outputs are left to the lanes of a warp, whose stores then fill whole
// lines.
#include "plan.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include "../hardware.h"

namespace tropical::cuda {
namespace {

// An input with more entries than this may not stay in the L2 cache.
constexpr Size kCachedEntries = Size{1} << 20;

struct Dimension {
  Size size;
  Spot stride;
};
using Dimensions = std::vector<Dimension>;
using Place = Size Spot::*;

Size entries_in(const Dimensions& axes, Place place) {
  Size entries = 1;
  for (const Dimension& axis : axes) entries *= axis.stride.*place == 0 ? 1 : axis.size;
  return entries;
}

// Doubles the spots with an axis that the input `lacking` does not have, if there is one. Axes that
// `a` lacks go first, because a thread then reads each of its entries for several outputs.
bool double_spots(std::vector<Spot>& spots, Dimensions& axes, Place lacking = nullptr) {
  const auto rank = [](const Dimension& axis) {
    return std::tuple(axis.size % 2, axis.stride.a != 0, -axis.stride.output);
  };
  Dimension* best = nullptr;
  for (Dimension& axis : axes) {
    if (axis.size == 1 || ceil_div(axis.size, 2) * axis.stride.output < kWarpSize) continue;
    if (lacking != nullptr && axis.stride.*lacking != 0) continue;
    if (best == nullptr || rank(axis) < rank(*best)) best = &axis;
  }
  if (best == nullptr) return false;
  const Size half = best->size / 2;
  best->size -= half;
  for (size_t i = 0, count = spots.size(); i < count; ++i) {
    spots.push_back(spots[i] + best->stride * half);
  }
  return true;
}

bool cut_patch(Patches& patches, Dimensions& axes, int columns) {
  Dimensions rest = axes;
  std::vector<Spot> spots(1);
  while (spots.size() < kPatchOutputs) {
    const bool adds_rows = std::ssize(spots) * columns < kPatchOutputs;
    if (columns == 0) {
      if (!double_spots(spots, rest)) spots.resize(kPatchOutputs);
    } else if (!double_spots(spots, rest, adds_rows ? &Spot::b : &Spot::a)) {
      return false;
    }
  }
  axes = rest;
  patches.columns = columns;
  std::ranges::copy(spots, patches.offsets);
  return true;
}

// Beyond the lanes, threads go through `a` in the order of its memory. Those that read the same
// entries, or the same sectors, then run at the same time.
void follow_a(Dimensions& axes) {
  Size lanes = 1;
  auto axis = axes.begin();
  for (; axis != axes.end() && lanes < kWarpSize; ++axis) {
    const Size wanted = ceil_div(kWarpSize, lanes);
    if (axis->size > wanted && axis->size % wanted == 0) {
      const Dimension outer{axis->size / wanted, axis->stride * wanted};
      axis->size = wanted;
      axis = axes.insert(axis + 1, outer) - 1;
    }
    lanes *= axis->size;
  }
  std::ranges::sort(axis, axes.end(), {},
                    [](const Dimension& x) { return std::pair(x.stride.a, x.stride.output); });
}

}  // namespace

NarrowPlan plan_narrow(const steps::NarrowStep& step, bool may_be_grid, Size most_threads) {
  Dimensions axes;
  for (Size axis = 0, stride = 1; axis < step.rank; stride *= step.axes[axis++].size) {
    axes.push_back({step.axes[axis].size, {step.axes[axis].a, step.axes[axis].b, stride}});
  }
  NarrowPlan plan{entries_in(axes, &Spot::b) > entries_in(axes, &Spot::a), {}, {Spot{}}};
  if (plan.swaps_inputs) {
    for (Dimension& axis : axes) std::swap(axis.stride.a, axis.stride.b);
  }
  const bool is_cached = entries_in(axes, &Spot::a) * step.k.size <= kCachedEntries;

  Patches& patches = plan.patches;
  for (int columns = may_be_grid ? kMostColumns : 0; !cut_patch(patches, axes, columns);) {
    columns /= 2;
  }
  while (entries_in(axes, &Spot::output) > most_threads) double_spots(plan.origins, axes);
  std::erase_if(axes, [](const Dimension& axis) { return axis.size == 1; });
  if (!is_cached) follow_a(axes);
  patches.threads = static_cast<int>(entries_in(axes, &Spot::output));
  for (const auto& [size, stride] : axes) {
    patches.axes[patches.rank++] = {BasicDivisor(static_cast<int>(size)), stride};
  }
  return plan;
}

}  // namespace tropical::cuda
