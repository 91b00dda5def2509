// Shares the outputs of a large narrow step among threads, in patches. A patch doubles four times,
// each time by cutting an axis in half and taking an output from both halves. The innermost outputs
// are left to the lanes of a warp, whose stores then fill whole cache lines.
#include <algorithm>
#include <optional>
#include <span>
#include <tuple>

#include "network/cuda/steps.h"
#include "platform/cuda/device.h"

namespace tropical::cuda {
namespace {

// An input with more entries than this may not stay in the L2 cache.
constexpr Size kCachedEntries = Size{1} << 20;

using Dimension = StridedAxis<kOutput + 1>;
using Dimensions = std::vector<Dimension>;

Size entries_in(const Dimensions& axes, Array array) {
  Size entries = 1;
  for (const Dimension& axis : axes) entries *= axis.stride[array] == 0 ? 1 : axis.size;
  return entries;
}

// Doubles the outputs with an axis that the input `lacking` does not have, if there is one. Axes
// that `a` lacks go first, because a thread then reads each of its entries for several outputs.
bool double_outputs(std::vector<StepOffsets>& outputs, Dimensions& axes,
                    std::optional<Array> lacking = {}) {
  const auto rank = [](const Dimension& axis) {
    return std::tuple(axis.size % 2, axis.stride[kA] != 0, -axis.stride[kOutput]);
  };
  Dimension* best = nullptr;
  for (Dimension& axis : axes) {
    if (axis.size == 1 || ceil_div(axis.size, 2) * axis.stride[kOutput] < kWarpSize) continue;
    if (lacking && axis.stride[*lacking] != 0) continue;
    if (best == nullptr || rank(axis) < rank(*best)) best = &axis;
  }
  if (best == nullptr) return false;
  const Size half = best->size / 2;
  best->size -= half;
  for (size_t i = 0, count = outputs.size(); i < count; ++i) {
    outputs.push_back(outputs[i].moved(best->stride, half));
  }
  return true;
}

bool cut_patch(Patches& patches, Dimensions& axes, int columns) {
  Dimensions rest = axes;
  std::vector<StepOffsets> outputs(1);
  while (outputs.size() < kPatchOutputs) {
    const bool adds_rows = std::ssize(outputs) * columns < kPatchOutputs;
    if (columns == 0) {
      if (!double_outputs(outputs, rest)) outputs.resize(kPatchOutputs);
    } else if (!double_outputs(outputs, rest, adds_rows ? kB : kA)) {
      return false;
    }
  }
  axes = rest;
  patches.columns = columns;
  std::ranges::copy(outputs, patches.offsets);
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
      const Dimension outer{axis->size / wanted, StepOffsets{}.moved(axis->stride, wanted)};
      axis->size = wanted;
      axis = axes.insert(axis + 1, outer) - 1;
    }
    lanes *= axis->size;
  }
  std::ranges::sort(axis, axes.end(), {},
                    [](const Dimension& x) { return std::pair(x.stride[kA], x.stride[kOutput]); });
}

}  // namespace

NarrowPlan plan_narrow(const network::NarrowStep& step, bool may_be_grid, Size most_threads) {
  Dimensions axes;
  for (const auto& [size, stride] : std::span(step.outputs.axes, step.outputs.rank)) {
    axes.push_back({size, {stride[kA], stride[kB], entries_in(axes, kOutput)}});
  }
  NarrowPlan plan{entries_in(axes, kB) > entries_in(axes, kA), {}, {StepOffsets{}}};
  if (plan.swaps_inputs) {
    for (Dimension& axis : axes) std::swap(axis.stride.of[kA], axis.stride.of[kB]);
  }
  const bool is_cached = entries_in(axes, kA) * step.k.size <= kCachedEntries;

  Patches& patches = plan.patches;
  for (int columns = may_be_grid ? kMostColumns : 0; !cut_patch(patches, axes, columns);) {
    columns /= 2;
  }
  while (entries_in(axes, kOutput) > most_threads) double_outputs(plan.origins, axes);
  std::erase_if(axes, [](const Dimension& axis) { return axis.size == 1; });
  if (!is_cached) follow_a(axes);
  patches.threads = static_cast<int>(entries_in(axes, kOutput));
  for (const auto& [size, stride] : axes) {
    patches.starts.axes[patches.starts.rank++] = {BasicDivisor(static_cast<int>(size)), stride};
  }
  return plan;
}

}  // namespace tropical::cuda
