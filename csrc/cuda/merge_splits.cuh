// Merges the partial results of a split pass. A team shares one output's splits, and the lowest of
// equal ones wins, so the index is the one that an unsplit pass finds.
#pragma once

#include "results.cuh"

namespace tropical::cuda {

struct MergeLaunch {
  Pass pass;
  const void* partial_values;
  const int* partial_indices;
  int splits;
  Teams teams;
};

template <class Scoring>
__global__ void __launch_bounds__(kTeamBlockThreads)
    merge_splits(const __grid_constant__ MergeLaunch launch) {
  using T = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  __shared__ Score scores[kTeamBlockThreads];
  __shared__ int splits[kTeamBlockThreads];
  const Product& product = launch.pass.product;
  const Scoring scoring{launch.pass.minimizes};
  const Teams& teams = launch.teams;
  const Size outputs = product.outputs();
  const Size position = lesser(teams.item(), outputs - 1);
  const bool wanted = launch.pass.leftovers.has_output(product, position);
  const int wanted_splits = wanted ? launch.splits : 0;

  Winner<Score> best{lowest<T>(), teams.member()};
#pragma unroll 4
  for (int split = teams.member(); split < wanted_splits; split += teams.size()) {
    const T value = static_cast<const T*>(launch.partial_values)[split * outputs + position];
    if (beats(scoring.to_score(value), best.score)) best = {scoring.to_score(value), split};
  }
  scores[threadIdx.x] = best.score;
  splits[threadIdx.x] = best.k;
  __syncthreads();
  if (teams.member() != 0 || teams.item() >= outputs || !wanted) return;

  best = best_of_team<Scoring, true>(teams, scores, splits);
  if (product.indices.data != nullptr) best.k = launch.partial_indices[best.k * outputs + position];
  const Results<Scoring> results(launch.pass, position);
  if (results.has_addend()) best = results.with_addend(best, product.addend_of<T>(position));
  results.store_as_wanted(best);
}

// The same for a user's semiring that adds by a function.
template <class Scoring>
__global__ void __launch_bounds__(kTeamBlockThreads)
    merge_sums(const __grid_constant__ MergeLaunch launch) {
  using Score = typename Scoring::Score;
  __shared__ Score sums[kTeamBlockThreads];
  const Product& product = launch.pass.product;
  const Teams& teams = launch.teams;
  const Size outputs = product.outputs();
  const Size position = lesser(teams.item(), outputs - 1);
  const auto* const partials = static_cast<const Score*>(launch.partial_values) + position;

  Winner<Score> sum{Scoring::start(), 0};
#pragma unroll 4
  for (int split = teams.member(); split < launch.splits; split += teams.size()) {
    accumulate<Scoring, false>(sum, partials[split * outputs], 0);
  }
  sums[threadIdx.x] = sum.score;
  __syncthreads();
  if (teams.member() != 0 || teams.item() >= outputs) return;

  sum = best_of_team<Scoring, false>(teams, sums, nullptr);
  const Results<Scoring> results(launch.pass, position);
  if (results.has_addend()) {
    sum = results.with_addend(sum, product.addend_of<typename Scoring::Entry>(position));
  }
  results.template store<false>(0, sum);
}

}  // namespace tropical::cuda
