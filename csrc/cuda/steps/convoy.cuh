// One block runs tiny steps one after another, with a thread for each output. A barrier between
// them costs far less than a launch. Loads are ordinary ones, because the block wrote what they
// read.
#pragma once

#include "../winner.cuh"
#include "convoy.h"

namespace tropical::cuda {

constexpr int kConvoyThreads = 512;

template <class Scoring>
struct ConvoyLaunch {
  Convoy convoy;
  Scoring scoring;
};

template <class Scoring>
__global__ void __launch_bounds__(kConvoyThreads)
    tiny_steps(const __grid_constant__ ConvoyLaunch<Scoring> launch) {
  using T = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  const Scoring scoring = launch.scoring;
#pragma unroll 1
  for (int member = 0; member < launch.convoy.count; ++member) {
    const Convoy::Step& step = launch.convoy.members[member];
#pragma unroll 1
    for (unsigned output = threadIdx.x; output < step.outputs; output += kConvoyThreads) {
      const steps::Offsets start =
          steps::locate(output, launch.convoy.axes + step.first_axis, step.rank);
      const T* a = static_cast<const T*>(step.buffers.a) + start.a;
      const T* b = static_cast<const T*>(step.buffers.b) + start.b;
      const int terms = static_cast<int>(step.k.size);
      Winner<Score> best{Scoring::start(), 0};
#pragma unroll 2
      for (int k = 0; k < terms; ++k, a += step.k.a, b += step.k.b) {
        const Score x = scoring.to_score(*a);
        const Score term = scoring.term(x, scoring.to_score(*b));
        accumulate<Scoring, true>(best, step.has_one_input ? x : term, k);
      }
      static_cast<T*>(step.buffers.values)[output] = scoring.from_score(best.score);
      auto* const indices = static_cast<unsigned char*>(step.buffers.indices.data);
      if (indices != nullptr) indices[output] = best.k;
    }
    __syncthreads();
  }
}

}  // namespace tropical::cuda
