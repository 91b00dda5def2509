// Takes a sum through a band of up to three diagonals that is constant in time, as CTC has.
//
// A block owns a sequence, and a thread one state with its arcs in registers. The kernel of
// arcs.cuh would spend half of its instructions on finding those again at each step.
#pragma once

#include "chain/cuda/arcs.cuh"

namespace tropical::cuda {

constexpr int kNarrowDiagonals = 3;

class StateWithArcs : public chain::OneState<double> {
 public:
  __device__ StateWithArcs(int own, const chain::Transitions& band, Size matrix) : OneState{own} {
    const chain::Arcs arcs = band.into(own);
    count_ = arcs.count;
    unrolled<kNarrowDiagonals>([&](int k) {
      sources_[k] = k < count_ ? arcs[k].from : own;
      scores_[k] = k < count_ ? band.scores[matrix + arcs[k].entry] : lowest<double>();
    });
  }

  __device__ void for_each_arc(const chain::Transitions& /*band*/, Size /*matrix*/,
                               const auto& visit) const {
    unrolled<kNarrowDiagonals>(
        [&](int k) { visit(OneState{sources_[k]}, scores_[k], k >= count_); });
  }

 private:
  int count_;
  int sources_[kNarrowDiagonals];
  double scores_[kNarrowDiagonals];
};

template <class R>
__global__ void __launch_bounds__(kMostStepThreads)
    step_narrow_band(const __grid_constant__ R recurrence) {
  constexpr int kStepsPrefetched = 5;
  __shared__ double rows[2][kMostStepThreads];
  const chain::Sequences& all = recurrence.sequences;
  const chain::Run run = recurrence.run_of(blockIdx.x, 0);
  if (run.turns < 0) return;
  // Spare threads repeat the last state, and store what its own thread does.
  const StateWithArcs lanes(min<int>(threadIdx.x, all.states - 1), all.transitions,
                            all.transitions.matrix(run.family, 1));
  double value = recurrence.start(lanes, run);
  auto upcoming = recurrence.fetch(lanes, run, R::step_of(run, min<Size>(1, run.turns)));
  for (Size turn = 0;; ++turn) {
    rows[turn & 1][threadIdx.x] = value;
    if (threadIdx.x < all.states) lanes.store(recurrence.row(run, R::step_of(run, turn)), value);
    if (turn == run.turns) return;
    if constexpr (R::kLowers) BlockPeak<double>::leave(turn, value);
    const auto inputs = upcoming;
    upcoming = recurrence.fetch(lanes, run, R::step_of(run, min(turn + 2, run.turns)));
    prefetch_inputs(recurrence, run, min(turn + kStepsPrefetched, run.turns), lanes.state);
    __syncthreads();
    const double shift = R::kLowers ? R::shift_of(BlockPeak<double>::read(turn)) : 0;
    value =
        recurrence.from_arcs(lanes, run, R::step_of(run, turn + 1), inputs, shift, rows[turn & 1]);
  }
}

// Returns false, having done nothing, if the band does not fit.
template <class R>
bool launch_narrow_band(const R& recurrence, void* stream) {
  const chain::Sequences& all = recurrence.sequences;
  const chain::Transitions& band = all.transitions;
  if (band.pattern != chain::Pattern::kBanded || band.varies_in_time() || all.steps == 1 ||
      band.diagonals() > kNarrowDiagonals || all.states > kMostStepThreads ||
      recurrence.blocks.count > 1) {
    return false;
  }
  const auto threads = static_cast<int>(round_up(all.states, kWarpSize));
  launch_kernel(step_narrow_band<R>, {all.count}, threads, stream, recurrence);
  return true;
}

}  // namespace tropical::cuda
