// The float32 pass of Viterbi over a band that is constant in time, and fits a block's registers.
//
// A thread owns four consecutive states and their arcs. One window of the alphas in shared memory
// serves all four. Arcs that do not exist score -inf. That spreads NaN and +inf too far, but
// float64 decides those sequences anyway.
#pragma once

#include "chain/cuda/arcs.cuh"
#include "chain/viterbi.h"

namespace tropical::cuda {

constexpr int kStatesOfBandThread = kVectorWidth<float>;

// As many as a multiprocessor has registers for.
template <int Diagonals>
constexpr int kMostBandThreads = Diagonals <= 8    ? 768
                                 : Diagonals <= 16 ? 512
                                 : Diagonals <= 24 ? 384
                                                   : 256;

// The highest offset, rounded up so that each thread's window is aligned.
TT_INLINE int aligned_reach(const chain::Transitions& band) {
  return static_cast<int>(round_up(max(band.highest_offset, 0), kStatesOfBandThread));
}

template <int Diagonals>
__global__ void __launch_bounds__(kMostBandThreads<Diagonals>, 1)
    step_over_band(const __grid_constant__ chain::BestScores<float> recurrence) {
  constexpr int kOwn = kStatesOfBandThread;
  constexpr int kStepsPrefetched = 6;
  constexpr int kRow = kMostBandThreads<Diagonals> * kOwn + Diagonals;
  using Lanes = chain::OneState<float>;
  using Inputs = chain::BestScores<float>::Inputs<Lanes>;
  __shared__ __align__(kVectorBytes) float rows[2][kRow];

  const chain::Transitions& band = recurrence.sequences.transitions;
  const chain::Run run = recurrence.run(blockIdx.x);
  const int reach = aligned_reach(band);
  const int first = threadIdx.x * kOwn;
  const auto exists = [&](int i) { return first + i < band.states; };
  // A state past the last has no arcs, and repeats the last one's emission.
  const auto lanes = [&](int i) { return Lanes{min(first + i, band.states - 1)}; };
  if (run.turns < 0) return;

  float scores[kOwn][Diagonals];
  unrolled<kOwn>([&](int i) {
    unrolled<Diagonals>([&](int k) {
      const int from = first + i - reach + k;
      const int offset = reach - k;
      const bool has_arc = exists(i) && from >= 0 && from < band.states && run.turns > 0 &&
                           offset >= band.lowest_offset && offset <= band.highest_offset;
      const Size entry = band.matrix(run.family, 1) + band.entry(from, first + i);
      scores[i][k] = has_arc ? band.scores.as<float>()[entry] : lowest<float>();
    });
  });
  for (int i = threadIdx.x; i < kRow; i += blockDim.x) rows[0][i] = rows[1][i] = lowest<float>();
  __syncthreads();

  Vector<float> alphas;
  unrolled<kOwn>([&](int i) {
    alphas.entries[i] = exists(i) ? recurrence.start(lanes(i), run) : lowest<float>();
  });
  for (Size step = 0;; ++step) {
    Inputs inputs[kOwn];
    unrolled<kOwn>(
        [&](int i) { inputs[i] = recurrence.fetch(lanes(i), run, min(step + 1, run.turns)); });
    *reinterpret_cast<Vector<float>*>(rows[step & 1] + reach + first) = alphas;
    BlockPeak<float>::leave(step, maximum(maximum(alphas.entries[0], alphas.entries[1]),
                                          maximum(alphas.entries[2], alphas.entries[3])));
    float* const row = recurrence.row(run, step) + first;
    unrolled<kOwn>([&](int i) {
      if (exists(i)) row[i] = alphas.entries[i];
    });
    if (step == run.turns) return;
    prefetch_inputs(recurrence, run, min(step + kStepsPrefetched, run.turns), lanes(0).state);
    __syncthreads();

    const float shift = BlockPeak<float>::read(step);
    Vector<float> window[Diagonals / kOwn + 1];
    unrolled<Diagonals / kOwn + 1>(
        [&](int i) { window[i] = load_vector(rows[step & 1] + first + i * kOwn); });
    unrolled<kOwn>([&](int i) {
      float best = chain::alpha_sum(window[0].entries[i], scores[i][0]);
#pragma unroll
      for (int k = 1; k < Diagonals; ++k) {
        recurrence.add(best, window[(i + k) / kOwn].entries[(i + k) % kOwn], scores[i][k]);
      }
      alphas.entries[i] = recurrence.from_table(lanes(i), run, step + 1, inputs[i], shift, best);
    });
  }
}

// Returns false, having done nothing, if the band does not fit.
template <int Diagonals = 8>
bool launch_over_band(const chain::BestScores<float>& recurrence, void* stream) {
  constexpr int kMostDiagonals = 40;
  const chain::Transitions& band = recurrence.sequences.transitions;
  if (band.pattern != chain::Pattern::kBanded || band.varies_in_time()) return false;
  if (aligned_reach(band) - min(band.lowest_offset, 0) >= Diagonals) {
    if constexpr (Diagonals < kMostDiagonals) {
      return launch_over_band<Diagonals + 8>(recurrence, stream);
    }
    return false;
  }
  const Size threads = round_up(ceil_div(band.states, kStatesOfBandThread), kWarpSize);
  if (threads > kMostBandThreads<Diagonals>) return false;
  launch_kernel(step_over_band<Diagonals>, {recurrence.runs()}, static_cast<int>(threads), stream,
                recurrence);
  return true;
}

}  // namespace tropical::cuda
