// The threads of a spread reach every place of a space once, at its own offsets.
#include <algorithm>
#include <random>
#include <vector>

#include "../../csrc/cuda/sums/plan.h"
#include "expect.h"

namespace {

using tropical::Size;
namespace sums = tropical::sums;

// The output is contiguous, and the random strides of `a` keep its axes from merging.
sums::Space random_space(std::mt19937& random) {
  constexpr Size kSizes[] = {2, 2, 2, 3, 4, 5, 6, 9};
  sums::Dimensions dimensions(random() % 5);
  Size outputs = 1;
  for (auto& [size, stride] : dimensions) {
    size = kSizes[random() % std::size(kSizes)];
    stride.of[sums::kOutput] = outputs;
    stride.of[sums::kA] = static_cast<Size>(random() % 1000);
    outputs *= size;
  }
  return sums::Layout(dimensions, sums::kOutputFace).flat();
}

void expect_cover(const sums::Space& space) {
  const tropical::cuda::Spread spread = tropical::cuda::spread_over(space, sums::kColumns);
  std::vector<int> visits(space.results());
  for (Size thread = 0; thread < spread.distance; ++thread) {
    const int count = spread.count_for(thread);
    for (int place = 0; place < count; ++place) {
      const sums::Offsets at = spread.at(space.locate(sums::kColumns, thread), place, count);
      EXPECT(at[sums::kA] == space.locate(sums::kColumns, at[sums::kOutput])[sums::kA]);
      ++visits.at(at[sums::kOutput]);
    }
  }
  EXPECT(std::ranges::count(visits, 1) == space.results());
  EXPECT(2 * spread.distance <= space.results() + 1);
}

}  // namespace

int main() {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  for (int turn = 0; turn < 2000; ++turn) expect_cover(random_space(random));
}
