// Takes a recurrence through any pattern of transitions, arc by arc. A block owns a run, and its
// threads share the states.
#pragma once

#include "chain/cuda/many_states.h"
#include "chain/cuda/warp.cuh"

namespace tropical::cuda {

constexpr int kMostArcThreads = 512;

// The peak of a step, as its warps leave it before a barrier and read it after.
template <class Score>
struct BlockPeak {
  static __device__ void leave(Size turn, Score own) {
    const Score peak = peak_of_warp(own);
    if (lane_id() == 0) of_warps(turn)[warp_id()] = peak;
  }

  static __device__ Score read(Size turn) {
    return peak_of_warp(of_warps(turn)[min<int>(lane_id(), blockDim.x / kWarpSize - 1)]);
  }

 private:
  static __device__ Score* of_warps(Size turn) {
    __shared__ Score peaks[2][kMostStepWarps];
    return peaks[turn & 1];
  }
};

template <class R>
struct ArcSteps {
  R recurrence;
  bool fits;  // Whether shared memory holds the values of two steps. Those of probes always fit.
};

template <class R>
__global__ void __launch_bounds__(kMostArcThreads)
    step_by_arcs(const __grid_constant__ ArcSteps<R> problem) {
  using Score = typename R::Score;
  using Lanes = chain::OneState<Score>;
  constexpr int kStepsPrefetched = 5;
  extern __shared__ __align__(kVectorBytes) unsigned char arc_memory[];
  const R& recurrence = problem.recurrence;
  const int states = recurrence.sequences.states;
  const chain::Run run = recurrence.run(blockIdx.x);
  const auto values_of = [&](Size turn) {
    return problem.fits ? reinterpret_cast<Score*>(arc_memory) + (turn & 1) * states
                        : recurrence.row(run, R::step_of(run, turn));
  };
  // Each thread fetches the inputs of its first state a step ahead.
  const Lanes own{min<int>(threadIdx.x, states - 1)};
  typename R::template Inputs<Lanes> upcoming{};
  Score shifts_so_far = 0;
  for (Size turn = 0; turn <= run.turns; ++turn) {
    const Size step = R::step_of(run, turn);
    auto inputs = upcoming;
    if (turn < run.turns) upcoming = recurrence.fetch(own, run, step + R::kDirection);
    prefetch_inputs(recurrence, run, min(turn + kStepsPrefetched, run.turns), own.state);
    Score shift = 0;
    if (R::kLowers && turn > 0) shift = R::shift_of(BlockPeak<Score>::read(turn - 1));
    shifts_so_far += shift;
    Score peak = lowest<Score>();
    for (int state = threadIdx.x; state < states; state += blockDim.x) {
      const Lanes lanes{state};
      if (state != own.state) inputs = recurrence.fetch(lanes, run, step);
      const Score value =
          turn == 0 ? chain::first_value(recurrence, run, state)
                    : recurrence.from_arcs(lanes, run, step, inputs, shift, values_of(turn - 1));
      lanes.store(values_of(turn), value);
      if (problem.fits && run.owns(turn)) lanes.store(recurrence.row(run, step), value);
      if (turn == run.turns && !run.records()) {
        run.transfer[state] = value;
        if (lanes.is_first()) run.transfer[states] = shifts_so_far;
      }
      peak = maximum(peak, value);
    }
    if constexpr (R::kLowers) BlockPeak<Score>::leave(turn, peak);
    __syncthreads();
  }
}

template <class R>
void launch_by_arcs(const R& recurrence, const Device& device, void* stream) {
  constexpr int kOtherSharedBytes = 1024;
  const int states = recurrence.sequences.states;
  const Size bytes = Size{2} * states * sizeof(typename R::Score);
  const int room = device.shared_bytes - kOtherSharedBytes;
  const bool fits = bytes <= room;
  allow_shared_bytes(step_by_arcs<R>, room);
  const Size states_per_thread = ceil_div(states, kMostArcThreads);
  const auto threads = static_cast<int>(round_up(ceil_div(states, states_per_thread), kWarpSize));
  launch_kernel(step_by_arcs<R>, {recurrence.runs()}, threads, stream,
                ArcSteps<R>{recurrence, fits}, fits ? static_cast<int>(bytes) : 0);
}

}  // namespace tropical::cuda
