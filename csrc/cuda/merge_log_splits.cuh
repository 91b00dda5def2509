// Merges the normalizers of a split log product. A team shares one output's splits.
#pragma once

#include "folds/log_of_terms.cuh"

namespace tropical::cuda {

struct LogMergeLaunch {
  Pass pass;
  const void* partials;
  Teams teams;
};

template <class T>
__global__ void __launch_bounds__(kTeamBlockThreads)
    merge_log_splits(const __grid_constant__ LogMergeLaunch launch) {
  using Fold = LogOfTerms<T>;
  __shared__ typename Fold::Normalizer shared[kTeamBlockThreads];
  const Product& product = launch.pass.product;
  const Teams& teams = launch.teams;
  const Size outputs = product.outputs();
  const Size position = lesser(teams.item(), outputs - 1);
  const auto* const partials = static_cast<const typename Fold::Normalizer*>(launch.partials);

  auto sum = Fold::empty(0);
  for (Size split = teams.member(); split < launch.pass.splits(); split += teams.size()) {
    Fold::merge(sum, partials[split * outputs + position]);
  }
  Fold::template leave<1>(shared, 0, sum);
  __syncthreads();
  if (teams.member() != 0 || teams.item() >= outputs) return;

  sum = Fold::template of_team<1>(teams, shared, 0);
  if (product.addend.data != nullptr) Fold::include(sum, product.addend_of<T>(position));
  Fold(launch.pass, position).store_each(0, [&](const auto& store) { store(0, sum, true); });
}

}  // namespace tropical::cuda
