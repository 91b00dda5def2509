// The patches of a narrow step reach every output, each with its own entries.
#include <algorithm>
#include <random>
#include <set>
#include <vector>

#include "expect.h"
#include "network/cuda/steps.h"

namespace {

using tropical::kA;
using tropical::kB;
using tropical::kOutput;
using tropical::Size;
using tropical::cuda::kPatchOutputs;
using tropical::cuda::NarrowPlan;
using tropical::cuda::plan_narrow;
using tropical::network::NarrowStep;

void expect_cover(const NarrowStep& step, const NarrowPlan& plan) {
  const auto& patches = plan.patches;
  const int rows = kPatchOutputs / std::max(patches.columns, 1);
  std::vector<bool> reached(step.outputs.count());
  for (const auto& origin : plan.origins) {
    for (int thread = 0; thread < patches.threads; ++thread) {
      const auto start = patches.starts.locate(thread, origin);
      for (int o = 0; o < kPatchOutputs; ++o) {
        const Size output = start[kOutput] + patches.offsets[o][kOutput];
        const auto inputs = step.outputs.locate(output);
        const Size a = inputs[plan.swaps_inputs ? kB : kA];
        const Size b = inputs[plan.swaps_inputs ? kA : kB];
        EXPECT(output < step.outputs.count());
        EXPECT(start[kA] + patches.offsets[o % rows][kA] == a);
        EXPECT(start[kB] + patches.offsets[patches.columns == 0 ? o : o - o % rows][kB] == b);
        reached[output] = true;
      }
    }
  }
  EXPECT(std::ranges::count(reached, false) == 0);
}

// Axes belong to a, to b or to both. With a large K, the inputs count as too large for the cache.
NarrowStep random_step(std::mt19937& random) {
  constexpr Size kSizes[] = {2, 2, 2, 2, 3, 4, 5, 7, 64, 101};
  NarrowStep step{.k = {random() % 2 == 0 ? 2 : 1 << 20, {0, 0}}};
  for (Size a = 1, b = 1; step.outputs.count() < 2000;) {
    const Size size = kSizes[random() % std::size(kSizes)];
    const auto owner = random() % 3;
    step.outputs.append(size, {owner == 0 ? 0 : a, owner == 1 ? 0 : b});
    a *= owner == 0 ? 1 : size;
    b *= owner == 1 ? 1 : size;
  }
  return step;
}

}  // namespace

int main() {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  std::set<int> shapes;
  for (int trial = 0; trial < 200; ++trial) {
    const NarrowStep step = random_step(random);
    const Size most_threads = trial % 3 == 0 ? 100 : 1 << 30;
    const NarrowPlan plan = plan_narrow(step, trial % 4 != 0, most_threads);
    expect_cover(step, plan);
    shapes.insert(plan.patches.columns);
    EXPECT(plan.patches.threads <= most_threads);
    // Neighbouring threads store neighbouring outputs.
    EXPECT(plan.patches.starts.locate(1)[kOutput] == 1);
  }
  EXPECT(shapes == std::set{0, 1, 2, 4});

  // In a transpose, the warps of a block read the same sectors.
  NarrowStep transpose{.k = {1, {0, 0}}};
  transpose.outputs.append(4096, {4096, 4096});
  transpose.outputs.append(4096, {1, 1});
  const NarrowPlan plan = plan_narrow(transpose, true);
  EXPECT(plan.patches.threads == 4096 * 4096 / kPatchOutputs);
  EXPECT(plan.patches.starts.locate(32)[kA] == 1);
}
