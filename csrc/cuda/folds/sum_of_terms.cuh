// The fold of a user's semiring that adds by a function. A state's score is the sum so far.
#pragma once

#include "best_term.cuh"

namespace tropical::cuda {

// Of a team's sums, which lie in shared memory by thread number.
template <class Scoring, class Score>
__device__ __forceinline__ Winner<Score> sum_of_team(const Teams& teams, const Score* sums) {
  Winner<Score> sum{sums[threadIdx.x], 0};
#pragma unroll 4
  for (int step = 1; step < teams.size(); ++step) {
    accumulate<Scoring, false>(sum, sums[teams.mate(step)], 0);
  }
  return sum;
}

template <class Scoring>
struct SumOfTerms : BestTerm<Scoring, false> {
  using BestTerm<Scoring, false>::BestTerm;

  template <int Rows>
  static __device__ auto of_team(const Teams& teams, void* shared, int row) {
    return sum_of_team<Scoring>(teams, SumOfTerms::scores(shared, row));
  }
};

}  // namespace tropical::cuda
