// Reduces boxes on CUDA. A team shares the terms of one result, and further blocks may split them.
#pragma once

#include "contract/cuda/merge_splits.cuh"
#include "structured/boxes.h"

namespace tropical::cuda {

template <class Arrays, class Boxes>
struct BoxLaunch {
  Arrays arrays;
  Boxes boxes;
  structured::Shares shares;
  Teams teams;
  Size splits;
  void* partials;  // A state for each split and result, if there are several splits.
};

template <class Reduction, class Boxes>
__global__ void __launch_bounds__(kTeamBlockThreads)
    reduce_boxes(const __grid_constant__ BoxLaunch<typename Reduction::Arrays, Boxes> launch) {
  const auto& [arrays, boxes, shares, teams, splits, partials] = launch;
  const Reduction reduction(arrays);
  const Size result = teams.item();
  const structured::Box box = boxes.box(min(result, boxes.results - 1));
  const int member = blockIdx.y << teams.size_bits | teams.member();
  auto state = result < boxes.results ? reduce_box(reduction, box, boxes.steps, shares, member)
                                      : reduction.reducer.empty();
  merge_team(teams, reduction.reducer, state);
  if (result >= boxes.results || teams.member() != 0) return;
  if (splits == 1) return reduction.store(box.corner, state, box.first_k());
  static_cast<decltype(state)*>(partials)[blockIdx.y * boxes.results + result] = state;
}

// For merge_splits.
template <class Reduction, class Boxes>
struct SplitBoxes : BoxLaunch<typename Reduction::Arrays, Boxes> {
  using State = typename Reduction::State;

  TT_INLINE auto reducer() const { return Reduction(this->arrays).reducer; }
  TT_INLINE Size outputs() const { return this->boxes.results; }
  static TT_INLINE bool wants(Size /*result*/) { return true; }
  TT_INLINE State partial(Size split, Size result) const {
    return static_cast<const State*>(this->partials)[split * outputs() + result];
  }
  TT_INLINE void store(Size result, const State& state) const {
    const structured::Box box = this->boxes.box(result);
    Reduction(this->arrays).store(box.corner, state, box.first_k());
  }
};

}  // namespace tropical::cuda
