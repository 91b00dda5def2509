// The search for an element that two strided arrays share.
#include "torch/overlap.h"

#include <random>
#include <set>

#include "expect.h"

namespace tropical::ops {
namespace {

constexpr int64_t kElementBytes = 4;

struct Array {
  int64_t start;  // In elements.
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;

  Footprint footprint() const { return {start * kElementBytes, sizes, strides}; }

  std::set<int64_t> elements() const {
    std::set<int64_t> all{start};
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      for (const int64_t first : std::set(all)) {
        for (int64_t step = 1; step < sizes[dim]; ++step) all.insert(first + step * strides[dim]);
      }
    }
    return all;
  }
};

Overlap between(const Array& x, const Array& y) {
  return overlap(x.footprint(), y.footprint(), kElementBytes);
}

void small_arrays_agree_with_enumeration() {
  std::mt19937 generator(0);  // NOLINT(bugprone-random-generator-seed): the same cases every run.
  const auto below = [&](int bound) { return static_cast<int64_t>(generator() % bound); };
  const auto random_array = [&] {
    Array array{below(40), {}, {}};
    for (int64_t rank = below(4); rank > 0; --rank) {
      array.sizes.push_back(1 + below(4));
      array.strides.push_back(below(14));
    }
    return array;
  };
  for (int trial = 0; trial < 20000; ++trial) {
    const Array x = random_array();
    const Array y = random_array();
    const std::set<int64_t> taken = x.elements();
    const bool shared =
        std::ranges::any_of(y.elements(), [&](int64_t at) { return taken.contains(at); });
    EXPECT(between(x, y) == (shared ? Overlap::kYes : Overlap::kNo));
  }
}

void slices_of_a_huge_matrix_are_decided() {
  constexpr int64_t kSide = 1 << 20;
  const Array left{0, {kSide, kSide / 2}, {kSide, 1}};
  EXPECT(between(left, {kSide / 2, left.sizes, left.strides}) == Overlap::kNo);
  EXPECT(between(left, {kSide / 2 - 1, left.sizes, left.strides}) == Overlap::kYes);
  EXPECT(between({0, {kSide}, {2}}, {1, {kSide}, {6}}) == Overlap::kNo);
}

void the_search_gives_up_on_a_knapsack() {
  // Any ten of these strides fall short of the distance, and any eleven pass it.
  Array hard{0, std::vector<int64_t>(24, 2), {}};
  for (int64_t dim = 0; dim < 24; ++dim) hard.strides.push_back(100000 + dim);
  EXPECT(between(hard, {1050000, {}, {}}) == Overlap::kUndecided);
}

void elements_that_straddle_each_other_are_not_called_apart() {
  EXPECT(overlap({0, {}, {}}, {3, {}, {}}, kElementBytes) != Overlap::kNo);
  EXPECT(overlap({3, {}, {}}, {0, {}, {}}, kElementBytes) != Overlap::kNo);
  EXPECT(overlap({0, {}, {}}, {5, {}, {}}, kElementBytes) == Overlap::kNo);
}

}  // namespace
}  // namespace tropical::ops

int main() {
  using namespace tropical::ops;
  small_arrays_agree_with_enumeration();
  slices_of_a_huge_matrix_are_decided();
  the_search_gives_up_on_a_knapsack();
  elements_that_straddle_each_other_are_not_called_apart();
}
