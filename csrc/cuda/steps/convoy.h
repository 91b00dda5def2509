// Tiny steps that share one launch: as many as a kernel's arguments hold.
#pragma once

#include "../../steps/narrow.h"

namespace tropical::cuda {

struct Convoy {
  static constexpr int kMostOutputs = 2048;
  static constexpr int kMostSteps = 28;
  static constexpr int kMostAxes = 72;

  struct Step {
    steps::Buffers buffers;
    steps::Axis k;
    int outputs;
    unsigned char first_axis;
    unsigned char rank;
    bool has_one_input;
  };

  int semiring;
  UserTerms user;
  Dtype dtype;
  int count = 0;
  int axis_count = 0;
  Step members[kMostSteps];
  steps::Axis axes[kMostAxes];

  bool has_room_for(const steps::NarrowStep& step) const {
    return count < kMostSteps && axis_count + step.rank <= kMostAxes;
  }

  void add(const steps::NarrowStep& step) {
    members[count++] = {step.buffers,
                        step.k,
                        static_cast<int>(step.outputs),
                        static_cast<unsigned char>(axis_count),
                        static_cast<unsigned char>(step.rank),
                        step.has_one_input};
    for (int axis = 0; axis < step.rank; ++axis) axes[axis_count++] = step.axes[axis];
  }
};

}  // namespace tropical::cuda
