// The CPU kernels, as a user's semiring instantiates them. This follows the generated source, which
// defines UserOperation and UserScoring.
#pragma once

#include "../cpu/along_k.h"
#include "../cpu/along_outputs.h"
#include "../cpu/packed.h"
#include "../cpu/run_block.h"
#include "../cpu/step_runs.h"
#include "../cpu/sum_folds.h"
#include "../cpu/tile_sums.h"

namespace tropical::cpu {
namespace {

using UserEntry = UserScoring::Entry;

// Sums, and maxima that pass over NaN.
template <class Operation, class T>
struct BareTerms : CarefulTerms<Operation, T, Packed<T>> {
  static constexpr bool kQuick = UserOperation::kIsLight;

  template <class V>
  static TT_INLINE V fold(V term, V so_far) {
    if constexpr (kSums<Operation>) {
      return Operation::add(so_far, term);
    } else {
      return larger(term, so_far);
    }
  }
};

template <class Operation, bool WithIndices, class Block>
void fold_user_strip(Block& block) {
  const BareTerms<Operation, UserEntry> bare{};
  if constexpr (kSums<Operation> || !kIsFloat<UserEntry>) {
    block.template fold_tiles<WithIndices>(bare);
  } else {
#ifdef TT_X86
    // A maximum that passes over a NaN raises this flag, and folding the strip again mends it.
    if constexpr (Operation::kIsLight) {
      const unsigned status = _mm_getcsr();
      _mm_setcsr(status & ~_MM_EXCEPT_INVALID);
      block.template fold_tiles<WithIndices>(bare);
      const bool met_nan = (_mm_getcsr() & _MM_EXCEPT_INVALID) != 0;
      _mm_setcsr(status);
      if (!met_nan) return;
    }
#endif
    block.template fold_tiles<WithIndices>(CarefulTerms<Operation, UserEntry, Packed<UserEntry>>{});
  }
}

template <class Operation, Kernel Chosen, bool WithIndices, class T = UserEntry>
void multiply_user_job(const Job& job) {
  if constexpr (Chosen == Kernel::kPacked) {
    using Totals = Either<kSums<Operation>, SumResults<Operation, Packed<T>>, Results<Packed<T>>>;
    PackedBlock<T, Totals>(job).run(fold_user_strip<Operation, WithIndices>);
  } else if constexpr (Chosen == Kernel::kAlongK) {
    multiply_along_k<Either<kSums<Operation>, SumOfLines<Operation, T>, BestOfLines<Operation, T>>>(
        job);
  } else if constexpr (kSums<Operation>) {
    fold_block(job, job.lanes == Axis::kBatches ? &fold_runs<SumOfVectors<Operation, T, false>>
                                                : &fold_runs<SumOfVectors<Operation, T, true>>);
  } else {
    fold_block<T>(job, choose_fold<Operation, T, WithIndices>(job));
  }
}

// A BlockKernel.
template <int Chosen, bool WithIndices>
void multiply_user_block(const Product& product, void* partial_sums, Method method,
                         const Block& block, char* scratch) {
  const Job job{product,
                partial_sums,
                block,
                method.lanes,
                UserOperation::kMinimizes,
                UserOperation::kZeroIsNoPath,
                *reinterpret_cast<Buffers*>(scratch)};
  run_block(job, multiply_user_job<UserOperation, Kernel(Chosen), WithIndices>);
}

// Pairwise, so that the rounding error grows only with the logarithm of the count.
template <class Operation, class S>
S sum_pairwise(const S* first, Size count, Size stride) {
  if (count <= 8) {
    S sum = *first;
    for (Size i = 1; i < count; ++i) sum = Operation::add(sum, first[i * stride]);
    return sum;
  }
  const Size half = count / 2;
  return Operation::add(sum_pairwise<Operation>(first, half, stride),
                        sum_pairwise<Operation>(first + half * stride, count - half, stride));
}

// A SumMerger.
template <class Operation, class T = UserEntry>
void merge_user_sums(const void* partial_sums, Size parts, Size outputs, void* values) {
  const auto* const sums = static_cast<const Widened<T>*>(partial_sums);
  for (Size output = 0; output < outputs; ++output) {
    static_cast<T*>(values)[output] =
        narrow<T>(sum_pairwise<Operation>(sums + output, parts, outputs));
  }
}

}  // namespace
}  // namespace tropical::cpu

using namespace tropical;
using namespace tropical::cpu;
