// What one block of the staged kernel takes, and what the host tells it of a launch.
#pragma once

#include "core/index_space.h"
#include "matmul/cuda/pass.h"
#include "platform/cuda/device.h"

namespace tropical::cuda {

constexpr int kStagedThreads = 256;
constexpr int kOutputsAtOnce = 4;  // In one thread.
constexpr int kOutputsInTurn = kOutputsAtOnce * kStagedThreads;

constexpr Size kLongestShortLogSum = 16;

// How a block copies its part of an operand.
enum class Copy : unsigned char {
  kStretch,        // Everything from its first entry to its last.
  kRunsOfLines,    // For each k, the entries of its adjacent lines.
  kRunsOfBatches,  // For each line and k, the entries of its adjacent batches.
};

// An operand in shared memory, with strides in bytes. One that the block never steps along is 0.
struct LocalOperand {
  Copy copy;
  int matrix;
  int line;
  int k;

  // From the first entry to the last.
  TT_INLINE int reach(int matrices, int lines, int length) const {
    return (matrices - 1) * matrix + (lines - 1) * line + (length - 1) * k;
  }
};

// Several whole matrices, or some rows of one. Either way its outputs are contiguous.
struct StagedPlan {
  int matrices;
  int rows;
  LocalOperand a;
  LocalOperand b;
  int shared_bytes;
};

struct StagedLaunch {
  Pass pass;
  StagedPlan plan;
  Divisor blocks_in_matrix;
  SmallDivisor rows;
  SmallDivisor columns;
  SmallDivisor terms;
};

}  // namespace tropical::cuda
