// The patches of a narrow step reach every output, each with its own entries.
#include "../../csrc/cuda/steps/patches.h"

#include <algorithm>
#include <random>
#include <vector>

#include "expect.h"

namespace {

using tropical::Size;
using tropical::cuda::kGridSide;
using tropical::cuda::kPatchOutputs;
using tropical::cuda::Patches;
using tropical::cuda::plan_patches;
using tropical::cuda::Spot;
using tropical::steps::NarrowStep;

void expect_cover(const NarrowStep& step, const Patches& patches) {
  std::vector<bool> reached(step.outputs);
  bool right = true;
  for (Size thread = 0; thread < patches.threads && right; ++thread) {
    const Spot start = patches.start_of(thread);
    for (int o = 0; o < kPatchOutputs && right; ++o) {
      const Size output = start.output + patches.offsets[o].output;
      const auto [a, b] = tropical::steps::locate(output, step.axes, step.rank);
      const int row = patches.is_grid ? o % kGridSide : o;
      const int column = patches.is_grid ? o - row : o;
      right = output < step.outputs && start.a + patches.offsets[row].a == a &&
              start.b + patches.offsets[column].b == b;
      if (right) reached[output] = true;
    }
  }
  EXPECT(right);
  EXPECT(std::ranges::count(reached, false) == 0);
}

// Axes belong to a, to b or to both. With a large K, the inputs count as too large for the cache.
NarrowStep random_step(std::mt19937& random) {
  constexpr Size kSizes[] = {2, 2, 2, 2, 3, 4, 5, 7, 64, 101};
  NarrowStep step{.k = {random() % 2 == 0 ? 2 : 1 << 20, 0, 0}, .outputs = 1};
  for (Size a = 1, b = 1; step.outputs < 2000;) {
    const Size size = kSizes[random() % std::size(kSizes)];
    const auto owner = random() % 3;
    step.append({size, owner == 0 ? 0 : a, owner == 1 ? 0 : b});
    a *= owner == 0 ? 1 : size;
    b *= owner == 1 ? 1 : size;
  }
  return step;
}

}  // namespace

int main() {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  int grids = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const NarrowStep step = random_step(random);
    const Patches patches = plan_patches(step, trial % 4 != 0);
    expect_cover(step, patches);
    grids += patches.is_grid ? 1 : 0;
    // Neighbouring threads store neighbouring outputs.
    EXPECT(patches.start_of(1).output == 1);
  }
  EXPECT(grids > 5);

  // In a transpose, the warps of a block read the same sectors.
  NarrowStep transpose{.k = {1, 0, 0}, .outputs = 1};
  transpose.append({4096, 4096, 4096});
  transpose.append({4096, 1, 1});
  const Patches patches = plan_patches(transpose, true);
  EXPECT(patches.threads == 4096 * 4096 / kPatchOutputs);
  EXPECT(patches.start_of(32).a == 1);
}
