// What the backward kernels are told of a launch, and how they number the outputs that send to a
// line.
#pragma once

#include "../../divisor.h"
#include "../../gradient.h"
#include "plan.h"

namespace tropical::cuda {

struct ScatterLaunch {
  Scatter scatter;
  ScatterPlan plan;
  bool minimizes;
  // One array for each part, laid out like the gradient. If null, sums go to the gradient itself.
  void* partials;
  Size entries;
  Size matrices;
  Size senders;
  Divisor other_lines;
  Divisor group_lines;
  Divisor groups_in_matrix;
  bool reads_runs;

  __device__ Size part_start() const { return blockIdx.y * plan.part_length; }
  __device__ int part_length() const {
    return static_cast<int>(lesser(plan.part_length, senders - part_start()));
  }
};

// Senders are numbered through the other operand's lines, then through the batches that share the
// gradient's matrix, of which `first_batch` is the first.
template <class Scoring>
__device__ __forceinline__ auto from_sender(const ScatterLaunch& launch, Size first_batch,
                                            Size line, Size sender) {
  const auto [repeat, other_line] = launch.other_lines.divide(sender);
  const Size batch = first_batch + launch.scatter.batches.repeats.offset(repeat);
  return BatchScatter<Scoring>(launch.scatter, {launch.minimizes}, batch)
      .from_output(line, other_line);
}

}  // namespace tropical::cuda
