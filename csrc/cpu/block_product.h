// Hands one block of outputs to the kernel for its dtype and semiring.
#pragma once

#include "../dispatch.h"
#include "along_k.h"
#include "along_outputs.h"
#include "packed.h"

namespace tropical::cpu {
namespace {

inline void multiply_block(const Product& product, Method method, const Block& block,
                           char* scratch) {
  Job job{product, block, method.lanes, false, false, *reinterpret_cast<Buffers*>(scratch)};
  void (*kernel)(const Job&) = nullptr;
  dispatch(product, [&]<class Operation, class T>(Scoring<Operation, T> scoring) {
    // In the order of Kernel.
    constexpr decltype(kernel) kKernels[] = {multiply_packed<Operation, T>,
                                             multiply_along_k<Operation, T>,
                                             multiply_along_outputs<Operation, T>};
    kernel = kKernels[static_cast<int>(method.kernel)];
    job.minimizes = scoring.minimizes;
    job.zero_is_no_path = Operation::kZeroIsNoPath;
  });
  if (kernel == nullptr) __builtin_trap();  // The operators refuse a dtype that a semiring lacks.
  if (method.lanes == Axis::kBatches) return kernel(job);
  for (Size batch = 0; batch < block.batches.count; ++batch) {
    job.block.batches = {block.batches.first + batch, 1};
    kernel(job);
  }
}

}  // namespace
}  // namespace tropical::cpu
