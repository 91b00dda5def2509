// The CPU kernels, as a user's semiring instantiates them. This follows the generated source, which
// defines UserOperation and UserScoring.
#pragma once

#include "contract/cpu/merge_splits.h"
#include "contract/cpu/tasks.h"
#include "conv/windows.h"
#include "jit/reductions.h"
#include "matmul/cpu/along_k.h"
#include "matmul/cpu/along_outputs.h"
#include "matmul/cpu/gradient_tiles.h"
#include "matmul/cpu/packed/kernel.h"
#include "matmul/split.h"
#include "network/cpu/fused_kernel.h"
#include "network/cpu/narrow_kernel.h"
#include "sparse/cpu/row_kernel.h"
#include "sparse/entry_lanes.h"
#include "structured/cpu/box_kernel.h"
#include "structured/cpu/line_kernel.h"

namespace tropical::cpu {
namespace {

using UserEntry = UserScoring::Entry;

// Quicker than ExactTerms, because its maximum drops NaN.
template <class Operation, class T, class S = Packed<T>>
struct BareTerms : ExactTerms<Operation, T, S> {
  static constexpr bool kQuick = UserOperation::kIsLight;

  static TT_INLINE Vector<S> fold(Vector<S> term, Vector<S> best) {
    return kSums<Operation> ? ExactTerms<Operation, T, S>::fold(term, best) : larger(term, best);
  }
};

template <class Operation, bool WithIndices, class Block>
void fold_user_strip(Block& block) {
  const BareTerms<Operation, UserEntry> bare{};
  if constexpr (kSums<Operation> || !kIsFloat<UserEntry>) {
    block.template fold_tiles<WithIndices>(bare);
  } else {
#ifdef TT_X86
    // A maximum that drops a NaN raises the invalid flag. The strip is then folded again, exactly.
    if constexpr (Operation::kIsLight) {
      const unsigned status = _mm_getcsr();
      _mm_setcsr(status & ~_MM_EXCEPT_INVALID);
      block.template fold_tiles<WithIndices>(bare);
      const bool met_nan = (_mm_getcsr() & _MM_EXCEPT_INVALID) != 0;
      _mm_setcsr(status);
      if (!met_nan) return;
    }
#endif
    block.template fold_tiles<WithIndices>(ExactTerms<Operation, UserEntry, Packed<UserEntry>>{});
  }
}

template <template <class> class Reducer, class Operation, Kernel Chosen>
void multiply_user_job(const Job& job) {
  if constexpr (Chosen == Kernel::kPacked) {
    PackedBlock<UserEntry, conditional_t<kSums<Operation>, Operation, Min>>(job).run(
        fold_user_strip<Operation, kHasIndex<Reducer<UserScoring>>>);
  } else if constexpr (Chosen == Kernel::kAlongK) {
    multiply_along_k<Reducer, Operation, UserEntry>(job);
  } else {
    multiply_along_outputs<Reducer, Operation, UserEntry>(job);
  }
}

// A BlockKernel.
template <int Chosen, bool WithIndices, class Operation = UserOperation>
void multiply_user_block(const Product& product, Method method, const Block& block, char* scratch) {
  const Job job = make_job<Operation>(product, block, method.lanes, Operation::kMinimizes, scratch);
  if constexpr (kSums<Operation>) {
    run_block(job, multiply_user_job<CascadedUserSum, Operation, Kernel(Chosen)>);
  } else if constexpr (WithIndices) {
    run_block(job, multiply_user_job<BestWithIndex, Operation, Kernel(Chosen)>);
  } else {
    run_block(job, multiply_user_job<Best, Operation, Kernel(Chosen)>);
  }
}

template <class Scoring>
void merge_user_splits(const Splits& splits) {
  merge_splits(SplitProduct<UserSum, Scoring>{splits, false});
}

}  // namespace
}  // namespace tropical::cpu

using namespace tropical;
using namespace tropical::cpu;
