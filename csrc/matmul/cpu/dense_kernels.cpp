// Hands one block of outputs to the kernel for its dtype and semiring. See platform/cpu/isa.h.
#include "matmul/cpu/along_k.h"
#include "matmul/cpu/along_outputs.h"
#include "matmul/cpu/packed/kernel.h"

namespace tropical::cpu {
namespace {

template <template <class> class Reducer, class Operation, class T>
void run_kernel(Reducer<Scoring<Operation, T>> reducer, const Product& product, Method method,
                const Block& block, char* scratch) {
  const Job job =
      make_job<Operation>(product, block, method.lanes, reducer.scoring.minimizes, scratch);
  if constexpr (decltype(reducer)::kIdempotent) {
    if (method.kernel == Kernel::kPacked) return run_block(job, multiply_packed<Operation, T>);
  }
  run_block(job, method.kernel == Kernel::kAlongK ? multiply_along_k<Reducer, Operation, T>
                                                  : multiply_along_outputs<Reducer, Operation, T>);
}

}  // namespace

template <Isa>
void multiply_block(const Product& product, Method method, const Block& block, char* scratch) {
  visit_type(EntryTypes{}, static_cast<int>(product.dtype), [&]<class T>(T) {
    visit_reducer<T>(product.semiring, product.wants_indices(),
                     [&](auto reducer) { run_kernel(reducer, product, method, block, scratch); });
  });
}

template BlockKernel multiply_block<Isa::TT_ISA>;

}  // namespace tropical::cpu
