// Merges the partial results of a split K. SplitReduction in contract/reduction.h is an example of
// the Split that it takes.
#pragma once

#include "platform/cuda/device.h"
#ifndef __CUDACC_RTC__
#include "platform/cuda/launch.cuh"
#endif

namespace tropical::cuda {

// Gives member 0 of each team the state of all members. The whole block must call it.
template <class Reducer>
__device__ __forceinline__ void merge_team(const Teams& teams, const Reducer& reducer,
                                           typename Reducer::State& state) {
  __shared__ typename Reducer::State shared[kTeamBlockThreads];
#pragma unroll 1
  for (int step = teams.size() / 2; step > 0; step /= 2) {
    if ((teams.member() & -step) == step) shared[threadIdx.x] = state;
    __syncthreads();
    if (teams.member() < step) reducer.merge(state, shared[teams.mate(step)]);
  }
}

template <class Split>
struct MergeLaunch {
  Split split;
  Teams teams;  // No team has more members than there are splits.
};

// A team shares one output's splits.
template <class Split>
__global__ void __launch_bounds__(kTeamBlockThreads)
    merge_splits(const __grid_constant__ MergeLaunch<Split> launch) {
  constexpr int kInFlight = 4;
  const auto& [split, teams] = launch;
  const auto reducer = split.reducer();
  const Size output = teams.item();
  const bool is_wanted = output < split.outputs() && split.wants(output);
  typename Split::State state{};
  const int splits = is_wanted ? static_cast<int>(split.splits) : 0;
#pragma unroll 1
  for (int first = teams.member(); first < splits; first += kInFlight * teams.size()) {
    typename Split::State partials[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      partials[i] = split.partial(min(first + i * teams.size(), splits - 1), output);
    }
    if (first < teams.size()) state = partials[0];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int number = first + i * teams.size();
      if (number >= teams.size() && number < splits) reducer.merge(state, partials[i]);
    }
  }
  merge_team(teams, reducer, state);
  if (is_wanted && teams.member() == 0) split.store(output, state);
}

#ifndef __CUDACC_RTC__
// In a user's semiring, `name` is the instance of merge_splits to compile at run time.
template <class Split>
void launch_merge(const Split& split, const Device& device, void* stream,
                  const UserTerms& user = {}, const char* name = nullptr) {
  const Teams teams = teams_for_partials(split.outputs(), split.splits, device);
  launch_kernel(or_users(merge_splits<Split>, user, name), {teams.blocks(split.outputs())},
                kTeamBlockThreads, stream, MergeLaunch<Split>{split, teams});
}
#endif

}  // namespace tropical::cuda
