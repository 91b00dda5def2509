// Reads the best paths from the alphas. A block owns a sequence, and at each step searches the
// predecessors of the one state that the path is in.
#pragma once

#include "best_state.cuh"
#include "plan.h"

namespace tropical::cuda {

constexpr int kTraceStatesPerThread = 4;

struct Tracing : Decoding {
  const void* alphas;
};

// Every thread gets the best of term(0) ... term(states - 1). Successive calls must alternate
// between two `finalists`, which spares a second barrier.
template <class Score, class Term>
__device__ __forceinline__ Candidate<Score, Size> best_of_block(Size states, const Term& term,
                                                                Candidate<Score, Size>* finalists) {
  // A thread with nothing better than -inf names state 0, which is right if no other has.
  Candidate<Score, Size> best{lowest<Score>(), 0};
  for (Size first = threadIdx.x; first < states; first += kTraceStatesPerThread * blockDim.x) {
    Score terms[kTraceStatesPerThread];
#pragma unroll
    for (int i = 0; i < kTraceStatesPerThread; ++i) {
      terms[i] = term(lesser<Size>(first + i * blockDim.x, states - 1));
    }
#pragma unroll
    for (int i = 0; i < kTraceStatesPerThread; ++i) {
      if (beats(terms[i], best.score)) {
        best = {terms[i], lesser<Size>(first + i * blockDim.x, states - 1)};
      }
    }
  }
  best = best_of_lanes<kWarpSize>(best);
  if (blockDim.x == kWarpSize) return best;
  const unsigned lane = threadIdx.x % kWarpSize;
  if (lane == 0) finalists[threadIdx.x / kWarpSize] = best;
  __syncthreads();
  return best_of_lanes<kWarpSize>(finalists[lesser(lane, blockDim.x / kWarpSize - 1)]);
}

template <class T>
__global__ void __launch_bounds__(kMostStepThreads)
    trace_back(const __grid_constant__ Tracing problem) {
  using Score = Widened<T>;
  __shared__ Candidate<Score, Size> finalists[2][kMostStepWarps];
  const Size sequence = blockIdx.x;
  const Size length = problem.length(sequence);
  const auto alphas_at = [&](Size step) {
    return static_cast<const Score*>(problem.alphas) + problem.position(sequence, step, 0);
  };

  const Score* const last = alphas_at(greater<Size>(length - 1, 0));
  const auto total = [&](Size state) {
    return last[state] + problem.final.at<T>(sequence, 0, state);
  };
  auto best = best_of_block(problem.states, total, finalists[length & 1]);
  const Size path_length = problem.conclude<T>(sequence, length, best.score, threadIdx.x == 0);
  Size* const path = problem.paths + sequence * problem.steps;
  for (Size step = path_length + threadIdx.x; step < problem.steps; step += blockDim.x) {
    path[step] = kNoWinner;
  }

  const Transitions& transitions = problem.transitions;
  const T* const matrices = transitions.first_matrix<T>(sequence);
  for (Size step = path_length - 1; step >= 0; --step) {
    if (threadIdx.x == 0) path[step] = best.state;
    if (step == 0) break;
    const Score* const before = alphas_at(step - 1);
    const T* const column =
        matrices + (step - 1) * transitions.step_stride + best.state * transitions.to_stride;
    const auto term = [&](Size from) {
      return before[from] + widen(column[from * transitions.from_stride]);
    };
    best = best_of_block(problem.states, term, finalists[step & 1]);
  }
}

}  // namespace tropical::cuda
