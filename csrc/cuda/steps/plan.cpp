// A patch doubles four times, each time by cutting an axis in half and taking an output from both
// halves. The innermost outputs are left to the lanes of a warp, whose stores then fill whole
// lines.
#include <algorithm>
#include <optional>
#include <tuple>
#include <vector>

#include "../hardware.h"
#include "patches.h"

namespace tropical::cuda {
namespace {

// An input with more entries than this may not stay in the L2 cache.
constexpr Size kCachedEntries = Size{1} << 20;

struct Dimension {
  Size size;
  Spot stride;
};
using Dimensions = std::vector<Dimension>;
using Input = Size Spot::*;

Size entries_in(const Dimensions& axes, Input input, Size k) {
  for (const Dimension& axis : axes) k *= axis.stride.*input == 0 ? 1 : axis.size;
  return k;
}

// Returns the distance between the halves. Axes that the larger input lacks go first, because the
// patch then reads each of its entries for several outputs.
std::optional<Spot> halve(Dimensions& axes, Input larger, Input lacking = nullptr) {
  const auto rank = [&](const Dimension& axis) {
    return std::tuple(axis.size % 2, axis.stride.*larger != 0, -axis.stride.output);
  };
  Dimension* best = nullptr;
  for (Dimension& axis : axes) {
    if (axis.size == 1 || ceil_div(axis.size, 2) * axis.stride.output < kWarpSize) continue;
    if (lacking != nullptr && axis.stride.*lacking != 0) continue;
    if (best == nullptr || rank(axis) < rank(*best)) best = &axis;
  }
  if (best == nullptr) return std::nullopt;
  const Size half = best->size / 2;
  best->size -= half;
  return Spot{half * best->stride.a, half * best->stride.b, half * best->stride.output};
}

void double_patch(Patches& patches, int bit, Spot distance) {
  for (int o = 0; o < 1 << bit; ++o) {
    const Spot near = patches.offsets[o];
    patches.offsets[o + (1 << bit)] = {near.a + distance.a, near.b + distance.b,
                                       near.output + distance.output};
  }
}

bool cut_grid(Patches& patches, Dimensions& axes, Input larger) {
  Dimensions rest = axes;
  for (int bit = 0; bit < kPatchBits; ++bit) {
    const auto distance = halve(rest, larger, bit < kPatchBits / 2 ? &Spot::b : &Spot::a);
    if (!distance) return false;
    double_patch(patches, bit, *distance);
  }
  axes = rest;
  return true;
}

// Beyond the lanes, threads go through the input in the order of its memory. Those that read the
// same entries, or the same sectors, then run at the same time.
void follow_input(Dimensions& axes, Input input) {
  Size lanes = 1;
  auto axis = axes.begin();
  for (; axis != axes.end() && lanes < kWarpSize; ++axis) {
    const Size wanted = ceil_div(kWarpSize, lanes);
    if (axis->size > wanted && axis->size % wanted == 0) {
      const auto [a, b, output] = axis->stride;
      const Dimension outer{axis->size / wanted, {wanted * a, wanted * b, wanted * output}};
      axis->size = wanted;
      axis = axes.insert(axis + 1, outer) - 1;
    }
    lanes *= axis->size;
  }
  std::ranges::stable_sort(axis, axes.end(), {},
                           [&](const Dimension& x) { return x.stride.*input; });
}

}  // namespace

Patches plan_patches(const steps::NarrowStep& step, bool may_be_grid) {
  Dimensions axes;
  for (Size axis = 0, stride = 1; axis < step.rank; stride *= step.axes[axis++].size) {
    axes.push_back({step.axes[axis].size, {step.axes[axis].a, step.axes[axis].b, stride}});
  }
  const Size in_a = entries_in(axes, &Spot::a, step.k.size);
  const Size in_b = entries_in(axes, &Spot::b, step.k.size);
  const Input larger = in_a >= in_b ? &Spot::a : &Spot::b;

  Patches patches{.threads = 1};
  patches.is_grid = may_be_grid && cut_grid(patches, axes, larger);
  for (int bit = 0; bit < kPatchBits && !patches.is_grid; ++bit) {
    double_patch(patches, bit, halve(axes, larger).value_or(Spot{}));
  }
  std::erase_if(axes, [](const Dimension& axis) { return axis.size == 1; });
  if (greater(in_a, in_b) > kCachedEntries) follow_input(axes, larger);
  for (const auto& [size, stride] : axes) {
    patches.axes[patches.rank++] = {Divisor(size), stride};
    patches.threads *= size;
  }
  return patches;
}

}  // namespace tropical::cuda
