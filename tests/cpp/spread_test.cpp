// The threads of a spread reach every place of a space once, at its own offsets.
#include <algorithm>
#include <random>
#include <vector>

#include "contract/cuda/contract.h"
#include "expect.h"

namespace {

using tropical::kA;
using tropical::kOutput;
using tropical::Size;
namespace contract = tropical::contract;
using Space = contract::Space<kOutput + 1>;

// The output is contiguous, and the random strides of `a` keep its axes from merging.
Space random_space(std::mt19937& random) {
  constexpr Size kSizes[] = {2, 2, 2, 3, 4, 5, 6, 9};
  contract::Dimensions dimensions(random() % 5);
  Size outputs = 1;
  for (auto& [size, stride] : dimensions) {
    size = kSizes[random() % std::size(kSizes)];
    stride.of[kOutput] = outputs;
    stride.of[kA] = static_cast<Size>(random() % 1000);
    outputs *= size;
  }
  return contract::space_of<kOutput + 1>(
      contract::Layout(dimensions, contract::kOntoOutputRoles).flat());
}

void expect_cover(const Space& space) {
  const auto spread = tropical::cuda::spread_over(space, contract::kColumns);
  std::vector<int> visits(space.results());
  for (Size thread = 0; thread < spread.distance; ++thread) {
    const int count = spread.count_for(thread);
    for (int place = 0; place < count; ++place) {
      const auto at = spread.at(space.locate(contract::kColumns, thread), place, count);
      EXPECT(at[kA] == space.locate(contract::kColumns, at[kOutput])[kA]);
      ++visits.at(at[kOutput]);
    }
  }
  EXPECT(std::ranges::count(visits, 1) == space.results());
  EXPECT(2 * spread.distance <= space.results() + 1);
}

}  // namespace

int main() {               // NOLINT(bugprone-exception-escape): that would fail the test.
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  for (int turn = 0; turn < 2000; ++turn) expect_cover(random_space(random));
}
