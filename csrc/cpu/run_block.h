// Runs a kernel on one block of outputs, in the runs of batches that it can take at once.
#pragma once

#include "job.h"

namespace tropical::cpu {
namespace {

// How many of an operand's matrices, from `first` on, are one stride apart.
inline Size evenly_spaced(const Operand& operand, Size first) {
  const BatchLayout& batch = operand.batch;
  return operand.data == nullptr || batch.rank < 2 ? kMaxBlockBatches
                                                   : batch.sizes[0] - first % batch.sizes[0];
}

TT_INLINE void run_block(Job job, void (*kernel)(const Job&)) {
  if (job.lanes == Axis::kBatches) return kernel(job);
  const Product& product = job.product;
  const Size end = job.block.batches.first + job.block.batches.count;
  for (Size first = job.block.batches.first; first < end; first += job.block.batches.count) {
    const Size count =
        lesser(evenly_spaced(product.a, first),
               lesser(evenly_spaced(product.b, first), evenly_spaced(product.addend, first)));
    job.block.batches = {first, lesser(count, end - first)};
    kernel(job);
  }
}

}  // namespace
}  // namespace tropical::cpu
