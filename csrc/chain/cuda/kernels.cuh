// What CUDA's Kernels of chain/run.h have in common. sums.cu and viterbi.cu add their steps.
#pragma once

#include "chain/cuda/chain.h"
#include "chain/cuda/warp.cuh"

namespace tropical::cuda {

struct ChainLauncher {
  chain::Overrides overrides;
  const Allocate& allocate;
  const Device& device;
  void* stream;

  template <class T, class... Sizes>
  T* take(Sizes... sizes) const {
    return chain::take<T>(allocate, sizes...);
  }

  void fill_with_zeros(double* data, Size count) const {
    cuda::fill_with_zeros(data, count * sizeof(double), stream);
  }

  template <class Body>
  void for_each(const Body& body, Size items, double /*work*/ = 0) const {
    launch_items<1>(body, items, stream);
  }

  template <class Body>
  void for_each_team(const Body& body, Size items, double /*work*/ = 0) const {
    launch_items<kWarpSize>(body, items, stream);
  }

  Size splits_of(const chain::SumsOntoArcs& sums) const {
    return ceil_div(Size{16} * device.multiprocessors, sums.items());
  }

  void sum_onto_arcs(const chain::SumsOntoArcs& sums, double /*work*/) const {
    for_each_team(sums, sums.items());
  }
};

void decode(const chain::Decoding& problem, const ChainLauncher& launcher);
void align(const chain::Decoding& problem, const ChainLauncher& launcher);

}  // namespace tropical::cuda
