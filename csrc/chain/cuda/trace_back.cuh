// The ways back along the best paths, once the steps of Viterbi have run.
#pragma once

#include "chain/cuda/many_states.h"
#include "chain/cuda/warp.cuh"
#include "chain/viterbi.h"

namespace tropical::cuda {

constexpr int kTraceArcsPerThread = 4;

template <class Score>
struct Tracing : chain::Decoding {
  const Score* alphas;  // Laid out by Sequences::row.
  Size* undecided;      // For the float32 pass to fill. See Decoding::second_pass.
};

// Every thread gets the best of term(0) ... term(count - 1). Successive calls must alternate
// between two `finalists`, which spares a second barrier.
template <class Score, class Term>
__device__ __forceinline__ Winner<Score> best_of_block(int count, const Term& term,
                                                       Winner<Score>* finalists) {
  // A thread with nothing better than -inf names term 0, which is right if no other has.
  Winner<Score> best{lowest<Score>(), 0};
  if (count <= kWarpSize) {
    return best_of_warp(lane_id() < count ? Winner<Score>{term(lane_id()), lane_id()} : best);
  }
  for (int first = threadIdx.x; first < count; first += kTraceArcsPerThread * blockDim.x) {
    const auto number = [&](int i) { return min<int>(first + i * blockDim.x, count - 1); };
    Score terms[kTraceArcsPerThread];
    unrolled<kTraceArcsPerThread>([&](int i) { terms[i] = term(number(i)); });
    unrolled<kTraceArcsPerThread>([&](int i) {
      if (beats(terms[i], best.score)) best = {terms[i], number(i)};
    });
  }
  best = best_of_warp(best);
  if (blockDim.x == kWarpSize) return best;
  if (lane_id() == 0) finalists[warp_id()] = best;
  __syncthreads();
  return best_of_warp(finalists[min<int>(lane_id(), blockDim.x / kWarpSize - 1)]);
}

// One warp fetches the steps of a written path side by side, and sums them in order.
__device__ inline void rescore(const Tracing<float>& problem, Size sequence, Size length) {
  __shared__ chain::PathStep fetched[kWarpSize];
  chain::Rescoring score;
  for (Size first = 0; first <= length; first += kWarpSize) {
    const int count = static_cast<int>(min<Size>(kWarpSize, length + 1 - first));
    if (threadIdx.x < count) {
      fetched[threadIdx.x] =
          problem.path_step(sequence, length, first + threadIdx.x,
                            problem.alphas + problem.row(sequence, 0), problem.row(0, 1));
    }
    __syncwarp();
#pragma unroll 8
    for (int i = 0; i < count; ++i) score.add(fetched[i]);
    __syncwarp();
  }
  problem.conclude(sequence, length, score.total(), threadIdx.x == 0);
  if (threadIdx.x == 0 && score.is_trusted()) problem.undecided[sequence] = 0;
}

// From the alphas. A block owns a sequence, and at each step searches the arcs into the path's
// state. T is the type of their scores.
template <class T, class Score>
__global__ void __launch_bounds__(kMostStepThreads)
    trace_back(const __grid_constant__ Tracing<Score> problem) {
  constexpr int kStepsPrefetched = 6;
  constexpr int kAlphasInLine = 128 / sizeof(Score);
  __shared__ Winner<Score> finalists[2][kMostStepWarps];
  const Size sequence = blockIdx.x;
  const Size length = problem.length(sequence);
  if (problem.skips(sequence)) return;

  const Size step_stride = problem.row(0, 1);
  const Score* alphas = problem.alphas + problem.row(sequence, max<Size>(length - 1, 0));
  const auto total = [&](int state) {
    return alphas[state] + static_cast<Score>(problem.final.at(sequence, 0, state));
  };
  const auto last = best_of_block(length == 0 ? 0 : problem.states, total, finalists[0]);
  const Size used = problem.conclude(sequence, length, last.score, threadIdx.x == 0);
  Size* const path = problem.paths + sequence * problem.steps;
  for (Size step = used + threadIdx.x; step < problem.steps; step += blockDim.x) {
    path[step] = kNoWinner;
  }

  const chain::Transitions& all = problem.transitions;
  const T* matrix = all.scores.as<T>() + all.matrix(problem.family(sequence), used - 1);
  // In a band the path cannot stray far, so the alphas that it will need are known ahead.
  const int ahead = lane_id() * kAlphasInLine - kStepsPrefetched * all.highest_offset;
  const bool prefetches = all.pattern == chain::Pattern::kBanded &&
                          ahead < kAlphasInLine - kStepsPrefetched * all.lowest_offset;
  int state = last.k;
  int searches = 1;
  for (Size step = used - 1; step >= 0; --step, matrix -= all.step_stride) {
    if (threadIdx.x == 0) path[step] = state;
    if (step == 0) break;
    if (prefetches && step >= kStepsPrefetched) {
      prefetch_into_l2(alphas - kStepsPrefetched * step_stride +
                       max(min(state + ahead, all.states - 1), 0));
    }
    alphas -= step_stride;
    const chain::Arcs arcs = all.into(state);
    // Only NaN can lead to a state without arcs.
    if (arcs.count == 0) continue;
    state = arcs.hoisting_test([&](const chain::Arcs& known) {
      const auto term = [&](int k) -> Score {
        const chain::Arc arc = known[k];
        return alphas[arc.from] + matrix[arc.entry];
      };
      return known[best_of_block(known.count, term, finalists[searches & 1]).k].from;
    });
    if (arcs.count > kWarpSize) ++searches;
  }

  if constexpr (is_same_v<Score, float>) {
    if (threadIdx.x == 0) problem.undecided[sequence] = length;
    __syncwarp();
    if (threadIdx.x < kWarpSize && used > 0) rescore(problem, sequence, used);
  }
}

// From the predecessors that the kernel for few states keeps.
struct Predecessors {
  chain::Decoding problem;
  chain::BestScores<double> recurrence;
  unsigned char* predecessors;  // count x steps x states. Null if only alphas are wanted.
  unsigned char* origins;       // By block of time and last state: the first state.

  TT_INLINE unsigned char* row(Size sequence, Size step) const {
    return predecessors + (sequence * problem.steps + step) * problem.states;
  }

  // Returns the state at the run's first step. `path` may be null.
  __device__ int follow(const chain::Run& run, int state, Size* path) const {
    for (Size step = run.first + run.turns; step > run.first; --step) {
      if (path != nullptr) path[step] = state;
      state = row(run.sequence, step)[state];
    }
    return state;
  }
};

// A thread takes one last state of one block.
struct FindOrigins : Predecessors {
  __device__ void operator()(Size item) const {
    const auto state = static_cast<int>(item % problem.states);
    origins[item] = follow(recurrence.run(item / problem.states), state, nullptr);
  }
};

// A team finds the state in which each block of a sequence ends, and leaves it in the path.
struct FindEnds : Predecessors {
  __device__ void operator()(WholeWarp team, Size sequence) const {
    const Size length = problem.length(sequence);
    const double* const last = recurrence.row({.slot = sequence}, max<Size>(length - 1, 0));
    int state = problem.end_path(team, sequence, last);
    if (state == kNoWinner || team.rank() != 0) return;
    const chain::TimeBlocks& blocks = recurrence.blocks;
    Size* const path = problem.paths + sequence * problem.steps;
    path[length - 1] = state;
    for (Size block = recurrence.last_block(length); block >= 0; --block) {
      state = origins[(sequence * blocks.count + block) * problem.states + state];
      path[block * blocks.turns] = state;
    }
  }
};

// A thread takes one block.
struct FillBlocks : Predecessors {
  __device__ void operator()(Size item) const {
    const chain::Run run = recurrence.run(item);
    Size* const path = problem.paths + run.sequence * problem.steps;
    if (run.turns < 0 || path[0] == kNoWinner) return;
    follow(run, static_cast<int>(path[run.first + run.turns]), path);
  }
};

}  // namespace tropical::cuda
