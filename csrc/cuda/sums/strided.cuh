// Long sums that leave little to reuse. A team of threads owns one result, and each member takes
// every n-th term straight from global memory. Where results are few, the grid's y dimension splits
// the terms further, and a second launch merges the partial sums.
#pragma once

#include "../../sums/rule.h"
#include "../teams.h"

namespace tropical::cuda {

template <class Rule>
struct StridedLaunch {
  Rule rule;
  sums::Space space;  // Its results are its columns.
  Teams teams;
  Size split_terms;
  typename Rule::Sum* partials;
  int splits_to_merge;  // In the second launch.
};

template <class Rule>
__device__ __forceinline__ void add_terms(const StridedLaunch<Rule>& launch,
                                          const sums::Offsets& origin, typename Rule::Sum& sum) {
  const auto& [rule, space, teams, split_terms, partials, splits_to_merge] = launch;
  const auto own = rule.own(origin);
  const Size first = blockIdx.y * split_terms + teams.member();
  const Size end = lesser((blockIdx.y + 1) * split_terms, space.counts[sums::kTerms]);
  Size term = first;
  if (const int axis = space.starts[sums::kTerms]; space.starts[sums::kGroups] == axis + 1) {
    constexpr int kInFlight = 4;
    const sums::Offsets step = sums::Offsets{}.moved(space.axes[axis].stride, teams.size());
    sums::Offsets at = origin.moved(space.axes[axis].stride, first);
    const int turns = ((end - first + teams.size() - 1) >> teams.size_bits) / kInFlight;
#pragma unroll 1
    for (int turn = 0; turn < turns; ++turn) {
      typename Rule::Left lefts[kInFlight];
      typename Rule::Right rights[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i, at = at.moved(step)) {
        lefts[i] = rule.left(at);
        rights[i] = rule.right(at);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) Rule::add(sum, own, lefts[i], rights[i]);
      rule.settle(sum);
    }
    term += Size{turns} * kInFlight << teams.size_bits;
  }
#pragma unroll 1
  for (; term < end; term += teams.size()) {
    const sums::Offsets at = space.locate(sums::kTerms, term, origin);
    Rule::add(sum, own, rule.left(at), rule.right(at));
    rule.settle(sum);
  }
}

template <class Rule>
__global__ void __launch_bounds__(kTeamBlockThreads)
    sum_strided(const __grid_constant__ StridedLaunch<Rule> launch) {
  __shared__ typename Rule::Sum shared[kTeamBlockThreads];
  const Rule& rule = launch.rule;
  const Teams& teams = launch.teams;
  if (!rule.has_work()) return;
  const Size results = launch.space.counts[sums::kColumns];
  const Size result = lesser(teams.item(), results - 1);
  const sums::Offsets origin = launch.space.locate(sums::kColumns, result);
  const bool is_wanted = teams.item() < results && rule.wants_result(origin);

  auto sum = Rule::empty();
  if (is_wanted && launch.splits_to_merge == 0) add_terms(launch, origin, sum);
#pragma unroll 1
  for (int split = teams.member(); is_wanted && split < launch.splits_to_merge;
       split += teams.size()) {
    rule.merge(sum, launch.partials[split * results + result]);
  }
#pragma unroll 1
  for (int step = teams.size() / 2; step > 0; step /= 2) {
    if (teams.member() / step == 1) shared[threadIdx.x] = sum;
    __syncthreads();
    if (teams.member() < step) rule.merge(sum, shared[teams.mate(step)]);
  }
  if (!is_wanted || teams.member() != 0) return;
  if (gridDim.y > 1) {
    launch.partials[blockIdx.y * results + result] = sum;
  } else {
    rule.store(origin, sum);
  }
}

}  // namespace tropical::cuda
