// How blocks share the dense steps of many states. The kernel is in many_states.cuh.
#pragma once

#include "chain/sequences.h"
#include "platform/cuda/device.h"

namespace tropical::cuda {

constexpr int kMostStepWarps = 32;
constexpr int kMostStepThreads = kMostStepWarps * kWarpSize;
// A full group has as many sequences as fill this with one value each.
constexpr int kGroupBytes = 32;

// A block has column_warps x splits warps.
struct StepPlan {
  int group;           // The sequences of a block, all of one family: 1, or a full group.
  int column_warps;    // A block owns 32 times as many next states.
  int splits;          // The warps that share the previous states of one column.
  int rows_per_split;  // The previous states that a warp takes between barriers.
  Size groups_per_family;
  Size groups;
  Size tiles;  // The blocks of a group. With only one, no grid barrier is needed.

  TT_INLINE Size tasks() const { return groups * tiles; }
};

StepPlan plan_steps(const chain::Sequences& sequences, int score_bytes, const Device& device);

}  // namespace tropical::cuda
