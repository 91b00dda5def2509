// The Viterbi algorithm's CUDA kernels, and the choice among them. None waits for the device.
#pragma once

#include "chain/sequences.h"
#include "platform/cuda/device.h"

namespace tropical::cuda {

constexpr int kMostStatesInWarp = kWarpSize;
constexpr int kMostStepWarps = 32;
constexpr int kMostStepThreads = kMostStepWarps * kWarpSize;
// A full group has as many sequences as fill this with one alpha each.
constexpr int kGroupBytes = 32;

// How blocks share the forward pass. A block has column_warps x splits warps.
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

StepPlan plan_steps(const Sequences& sequences, int score_bytes, const Device& device);

// Whether decode_in_blocks gains from a copy in which the entries of a row are adjacent.
bool repays_copy_of_transitions(const Sequences& sequences);

// `predecessors` (bytes) and `alphas` (float64) are scratch memory for steps x count x states
// entries. `undecided` has one entry for each sequence.
void decode_in_warps(const Decoding& decoding, void* predecessors, void* stream);
void decode_in_blocks(const Decoding& decoding, void* alphas, Size* undecided, const Device& device,
                      void* stream);

}  // namespace tropical::cuda
