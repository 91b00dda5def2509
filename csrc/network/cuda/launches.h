// What the host tells the kernels of narrow steps.
#pragma once

#include "network/narrow_step.h"

namespace tropical::cuda {

constexpr int kPatchBits = 4;
constexpr int kPatchOutputs = 1 << kPatchBits;
constexpr int kMostColumns = 4;

using StepOffsets = Offsets<kOutput + 1>;

// How the threads of a large step share its outputs.
struct Patches {
  // A patch is a grid of rows in `a` and this many columns in `b`, with its rows innermost. Where
  // there is no such grid this is 0, and each output has its own entries.
  int columns;
  StepOffsets offsets[kPatchOutputs];  // Patches overlap where a size is odd.
  int threads;
  IndexSpace<kOutput + 1, 31, BasicDivisor<int>> starts;  // Of each thread's patch.
};

// Tiny steps that share one launch: as many as a kernel's arguments hold.
struct FusedSteps {
  static constexpr int kMostOutputs = 2048;
  static constexpr int kMostSteps = 28;
  static constexpr int kMostAxes = 72;

  struct Step {
    network::Buffers buffers;
    network::InputAxis k;
    int outputs;
    unsigned char first_axis;
    unsigned char rank;
    bool has_one_input;
  };

  int semiring;  // These three are the whole network's.
  UserTerms user;
  Dtype dtype;
  int count = 0;
  int axis_count = 0;
  Step members[kMostSteps];
  network::InputAxis axes[kMostAxes];

  bool has_room_for(const network::NarrowStep& step) const {
    return count < kMostSteps && axis_count + step.outputs.rank <= kMostAxes;
  }

  void add(const network::NarrowStep& step) {
    members[count++] = {step.buffers,
                        step.k,
                        static_cast<int>(step.outputs.count()),
                        static_cast<unsigned char>(axis_count),
                        static_cast<unsigned char>(step.outputs.rank),
                        step.has_one_input};
    for (int axis = 0; axis < step.outputs.rank; ++axis)
      axes[axis_count++] = step.outputs.axes[axis];
  }
};

}  // namespace tropical::cuda
