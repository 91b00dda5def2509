// Finds the best of the states that the lanes of a warp put forward.
#pragma once

#include "../../scoring.h"
#include "../hardware.h"

namespace tropical::cuda {

template <class Score, class State>
struct Candidate {
  Score score;
  State state;
};

// Every lane gets the best of its run of Width lanes. Of equals, that is the lowest state.
template <int Width, class Score, class State>
__device__ __forceinline__ Candidate<Score, State> best_of_lanes(Candidate<Score, State> best) {
#pragma unroll
  for (int distance = 1; distance < Width; distance *= 2) {
    const Score score = __shfl_xor_sync(kWholeWarp, best.score, distance);
    const State state = __shfl_xor_sync(kWholeWarp, best.state, distance);
    if (state < best.state ? !beats(best.score, score) : beats(score, best.score)) {
      best = {score, state};
    }
  }
  return best;
}

}  // namespace tropical::cuda
