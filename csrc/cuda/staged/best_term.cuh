// The staged kernel's fold for the semirings that have a winning term.
#pragma once

#include "../results.cuh"
#include "block.h"

namespace tropical::cuda {

template <class Scoring, bool WithIndices>
class BestTerm {
 public:
  using Entry = typename Scoring::Entry;
  using State = Winner<typename Scoring::Score>;
  static constexpr int kTermsAtStart = 0;
  static constexpr int kUnrolledTerms = 2;

  __device__ BestTerm(const StagedLaunch& launch, Size position)
      : scoring_{launch.pass.minimizes}, results_(launch.pass, position) {}

  __device__ State start(const Entry* /*x*/, const Entry* /*y*/) const {
    return {lowest<Entry>(), 0};
  }
  __device__ void add(State& best, Entry x, Entry y, int k) const {
    offer<WithIndices>(best, scoring_.term(scoring_.to_score(x), scoring_.to_score(y)), k);
  }
  __device__ void include(State& best, Entry addend) const {
    best = results_.with_addend(best, addend);
  }
  template <class ForEach>
  __device__ void store_each(int offset, const ForEach& for_each) const {
    results_.moved_by(offset).template store_each<WithIndices>(for_each);
  }

 private:
  Scoring scoring_;
  Results<Scoring> results_;
};

}  // namespace tropical::cuda
