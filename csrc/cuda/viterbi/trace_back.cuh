// Reads the best paths from the alphas. A block owns a sequence, and at each step searches the
// predecessors of the one state that the path is in.
#pragma once

#include "best_state.cuh"
#include "plan.h"

namespace tropical::cuda {

constexpr int kTraceStatesPerThread = 4;

struct Tracing : Decoding {
  void* alphas;
  // The pass in float32 leaves here the lengths for that in float64. Null if there is only one
  // pass.
  Size* undecided;
};

// Every thread gets the best of term(0) ... term(states - 1). Successive calls must alternate
// between two `finalists`, which spares a second barrier.
template <class Score, class Term>
__device__ __forceinline__ Candidate<Score, int> best_of_block(Size states, const Term& term,
                                                               Candidate<Score, int>* finalists) {
  // A thread with nothing better than -inf names state 0, which is right if no other has.
  Candidate<Score, int> best{lowest<Score>(), 0};
  for (Size first = threadIdx.x; first < states; first += kTraceStatesPerThread * blockDim.x) {
    Score terms[kTraceStatesPerThread];
#pragma unroll
    for (int i = 0; i < kTraceStatesPerThread; ++i) {
      terms[i] = term(lesser<Size>(first + i * blockDim.x, states - 1));
    }
#pragma unroll
    for (int i = 0; i < kTraceStatesPerThread; ++i) {
      if (beats(terms[i], best.score)) {
        best = {terms[i], static_cast<int>(lesser<Size>(first + i * blockDim.x, states - 1))};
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

// One warp fetches the steps of a written path side by side, and sums them in order.
template <class T>
__device__ void rescore(const Tracing& problem, Size sequence, Size length) {
  __shared__ PathStep fetched[kWarpSize];
  PathScore score;
  for (Size first = 0; first <= length; first += kWarpSize) {
    const int count = static_cast<int>(lesser<Size>(kWarpSize, length + 1 - first));
    if (threadIdx.x < count) {
      fetched[threadIdx.x] = problem.path_step<T>(sequence, length, first + threadIdx.x,
                                                  static_cast<const float*>(problem.alphas));
    }
    __syncwarp();
#pragma unroll 8
    for (int i = 0; i < count; ++i) score.add(fetched[i]);
    __syncwarp();
  }
  problem.conclude<T>(sequence, length, score.total(), threadIdx.x == 0);
  if (threadIdx.x == 0 && score.is_trusted()) problem.undecided[sequence] = 0;
}

template <class T, class Score>
__global__ void __launch_bounds__(kMostStepThreads)
    trace_back(const __grid_constant__ Tracing problem) {
  __shared__ Candidate<Score, int> finalists[2][kMostStepWarps];
  const Size sequence = blockIdx.x;
  const Size length = problem.length(sequence);
  if (kSame<Score, double> && problem.undecided != nullptr && length == 0) return;
  const auto alphas_at = [&](Size step) {
    return static_cast<const Score*>(problem.alphas) + problem.position(sequence, step, 0);
  };

  const Score* const last = alphas_at(greater<Size>(length - 1, 0));
  const auto total = [&](Size state) {
    return length == 0 ? 0 : last[state] + problem.final.at<T>(sequence, 0, state);
  };
  auto best = best_of_block(problem.states, total, finalists[length & 1]);
  const Size path_length = problem.conclude<T>(sequence, length, best.score, threadIdx.x == 0);
  Size* const path = problem.paths + sequence * problem.steps;
  for (Size step = path_length + threadIdx.x; step < problem.steps; step += blockDim.x) {
    path[step] = kNoWinner;
  }

  const Transitions& transitions = problem.transitions;
  const T* const matrices = transitions.matrix<T>(sequence, 1);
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

  if constexpr (kSame<Score, float>) {
    if (threadIdx.x == 0) problem.undecided[sequence] = length;
    __syncwarp();
    if (threadIdx.x < kWarpSize && path_length > 0) rescore<T>(problem, sequence, path_length);
  }
}

}  // namespace tropical::cuda
