// Adds up the parts' sums in a fixed order, and rounds once to the gradient's dtype.
#pragma once

#include "../../dtype.h"
#include "../teams.h"

namespace tropical::cuda {

struct PartialsLaunch {
  const void* partials;
  void* gradient;
  Size entries;
  int parts;
  Teams teams;
};

template <class T>
__global__ void __launch_bounds__(kTeamBlockThreads)
    add_partials(const __grid_constant__ PartialsLaunch launch) {
  using Sum = Widened<T>;
  __shared__ Sum sums[kTeamBlockThreads];
  const Teams& teams = launch.teams;
  const Size entry = lesser(teams.item(), launch.entries - 1);
  Sum sum = 0;
#pragma unroll 4
  for (int part = teams.member(); part < launch.parts; part += teams.size()) {
    sum += static_cast<const Sum*>(launch.partials)[part * launch.entries + entry];
  }
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (teams.member() != 0 || teams.item() >= launch.entries) return;
  for (int step = 1; step < teams.size(); ++step) sum += sums[teams.mate(step)];
  static_cast<T*>(launch.gradient)[entry] = narrow<T>(sum);
}

}  // namespace tropical::cuda
