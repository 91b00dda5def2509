// How to compute one operand's gradient on a device: a pure function of the sizes.
#pragma once

#include "matmul/product.h"
#include "platform/cuda/device.h"

namespace tropical::cuda {

constexpr int kScatterThreads = 256;
constexpr int kBothThreads = 256;
constexpr int kMostGroupThreads = 1024;
// Several blocks of this size share a multiprocessor.
constexpr int kModestSharedBytes = 32 * 1024;
// Rows are read this many outputs at a time, where their length and alignment allow.
constexpr int kOutputsInRun = 4;

enum class Summing : unsigned char {
  kPrivate,   // In shared memory, where each thread has sums of its own. Deterministic.
  kShared,    // In shared memory, with atomic additions.
  kByLine,    // In global memory, by one warp for each line. Deterministic.
  kByOutput,  // In global memory, with atomic additions.
};

// What a block sums in shared memory: some lines of one matrix, or all lines of several. The
// members of a team share the outputs that send to one line.
struct Group {
  int matrices;
  int lines;
  int team_bits;
  int threads;
  int shared_bytes;
};

struct ScatterPlan {
  Summing summing;
  Group group;
  // A line's senders are cut into parts of this length, each with partial sums of its own.
  Size part_length;
  Size parts;
};

ScatterPlan choose_plan(const Scatter& scatter, const Device& device);

// How many matrices a block takes if one kernel is to compute both gradients, or else 0.
Size matrices_for_both(const Scatter& left, const Scatter& right, const Device& device);
Size shared_bytes_for_both(const Scatter& left, Size matrices);

// For partial sums, and for wider sums than a half-precision gradient holds.
Size scratch_bytes(const Scatter& scatter, const ScatterPlan& plan);

}  // namespace tropical::cuda
