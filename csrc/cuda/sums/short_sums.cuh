// Many sums of a few terms each, which memory bounds. A thread owns several results that lie far
// apart, and its neighbours own those next to them. No sum is long enough to need settling.
#pragma once

#include "../../sums/rule.h"
#include "spread.h"

namespace tropical::cuda {

constexpr int kShortThreads = 128;

template <class Rule>
struct ShortLaunch {
  Rule rule;
  sums::Space space;  // Its results are its columns.
  Spread spread;
};

template <class Rule>
__global__ void __launch_bounds__(kShortThreads)
    sum_short(const __grid_constant__ ShortLaunch<Rule> launch) {
  const auto& [rule, space, spread] = launch;
  const Size thread = Size{blockIdx.x} * kShortThreads + threadIdx.x;
  if (thread >= spread.distance || !rule.has_work()) return;
  const auto each = [](const auto& body) {
#pragma unroll
    for (int i = 0; i < Spread::kPlaces; ++i) body(i);
  };
  const sums::Offsets first = space.locate(sums::kColumns, thread);
  const int count = spread.count_for(thread);
  sums::Offsets origins[Spread::kPlaces];
  typename Rule::Own owns[Spread::kPlaces];
  typename Rule::Left lefts[Spread::kPlaces];
  typename Rule::Right rights[Spread::kPlaces];
  typename Rule::Sum totals[Spread::kPlaces];
  each([&](int i) {
    origins[i] = launch.spread.at(first, i, count);
    owns[i] = launch.rule.own(origins[i]);
    lefts[i] = launch.rule.left(origins[i]);
    rights[i] = launch.rule.right(origins[i]);
  });
  each([&](int i) { totals[i] = sums::sum_of_one_term<Rule>(owns[i], lefts[i], rights[i]); });
  const auto terms = static_cast<int>(space.counts[sums::kTerms]);
#pragma unroll 1
  for (int term = 1; term < terms; ++term) {
    const sums::Offsets step = space.locate(sums::kTerms, term);
    each([&](int i) {
      lefts[i] = launch.rule.left(origins[i].moved(step));
      rights[i] = launch.rule.right(origins[i].moved(step));
    });
    each([&](int i) { Rule::add(totals[i], owns[i], lefts[i], rights[i]); });
  }
  each([&](int i) {
    if (i < count && launch.rule.wants_result(origins[i])) launch.rule.store(origins[i], totals[i]);
  });
}

}  // namespace tropical::cuda
