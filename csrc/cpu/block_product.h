// Hands one block of outputs to the kernel for its dtype and semiring.
#pragma once

#include "../dispatch.h"
#include "along_k.h"
#include "along_outputs.h"
#include "log_folds.h"
#include "packed.h"
#include "run_block.h"

namespace tropical::cpu {
namespace {

template <class T>
void multiply_logs_along_outputs(const Job& job) {
  fold_block(job, job.lanes == Axis::kBatches ? &fold_runs<LogOfVectors<T, false>>
                                              : &fold_runs<LogOfVectors<T, true>>);
}

inline void multiply_block(const Product& product, void* normalizers, Method method,
                           const Block& block, char* scratch) {
  Job job{product,
          normalizers,
          block,
          method.lanes,
          false,
          false,
          *reinterpret_cast<Buffers*>(scratch)};
  void (*kernel)(const Job&) = nullptr;
  dispatch(product, [&]<class Operation, class T>(Scoring<Operation, T> scoring) {
    // In the order of Kernel.
    constexpr decltype(kernel) kKernels[] = {multiply_packed<Operation, T>,
                                             multiply_along_k<BestOfLines<Operation, T>>,
                                             multiply_along_outputs<Operation, T>};
    kernel = kKernels[static_cast<int>(method.kernel)];
    job.minimizes = scoring.minimizes;
    job.zero_is_no_path = Operation::kZeroIsNoPath;
  });
  if (product.semiring == kLog) {
    visit_type(FloatTypes{}, static_cast<int>(product.dtype), [&]<class T>(T) {
      kernel = method.kernel == Kernel::kAlongK ? multiply_along_k<LogOfLines<T>>
                                                : multiply_logs_along_outputs<T>;
    });
  }
  if (kernel == nullptr) __builtin_trap();  // The operators refuse a dtype that a semiring lacks.
  run_block(job, kernel);
}

}  // namespace
}  // namespace tropical::cpu
