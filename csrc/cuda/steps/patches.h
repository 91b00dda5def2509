// How the threads of a narrow step share its outputs: a pure function of sizes and strides.
#pragma once

#include "../../steps/narrow.h"
#include "../divisor.h"

namespace tropical::cuda {

constexpr int kPatchBits = 4;
constexpr int kPatchOutputs = 1 << kPatchBits;
constexpr int kGridSide = 1 << kPatchBits / 2;

// In the two inputs and the result.
struct Spot {
  Size a;
  Size b;
  Size output;
};

struct ThreadAxis {
  Divisor size;
  Spot stride;
};

struct Patches {
  static constexpr int kMaxRank = steps::NarrowStep::kMaxRank + 1;

  // If so, output o reads in `a` what o % kGridSide does, and in `b` what the rest of o does.
  bool is_grid;
  Spot offsets[kPatchOutputs];  // Patches overlap where a size is odd.
  Size threads;
  int rank;
  ThreadAxis axes[kMaxRank];  // That of neighbouring threads first.

  TT_INLINE Spot start_of(Size thread) const {
    Spot start{};
    TT_KEEP_ROLLED
    for (int axis = 0; axis < rank; ++axis) {
      const auto [outer, state] = axes[axis].size.divide(thread);
      start.a += state * axes[axis].stride.a;
      start.b += state * axes[axis].stride.b;
      start.output += state * axes[axis].stride.output;
      thread = outer;
    }
    return start;
  }
};

Patches plan_patches(const steps::NarrowStep& step, bool may_be_grid);

}  // namespace tropical::cuda
