// What decoding shares with its loop for few states, which is compiled for each instruction set.
#pragma once

#include "../../sequences.h"

namespace tropical::cpu {

// The largest of term(0) ... term(count - 1), or NaN. It has no branch to mispredict.
template <class Term>
TT_INLINE auto largest(Size count, const Term& term) {
  auto best = term(0);
  bool has_nan = __builtin_isnan(best);
  for (Size i = 1; i < count; ++i) {
    const auto next = term(i);
    best = greater(best, next);
    has_nan |= __builtin_isnan(next);
  }
  return has_nan ? static_cast<decltype(best)>(__builtin_nanf("")) : best;
}

// Transitions in float64. A thread keeps them from one sequence to the next, which often shares
// them.
struct WideMatrix {
  alignas(64) double entries[kMostStatesInFloat64 * kMostStatesInFloat64];
  const void* source;
  bool is_tame;  // Whether it is free of NaN and +inf.
};

// Computes one sequence's alphas, as steps x states.
using AlphaKernel = void(const Sequences& sequences, Size sequence, WideMatrix& matrix,
                         double* alphas);

AlphaKernel fill_alphas_baseline, fill_alphas_avx2, fill_alphas_avx512;

// `instruction_set` is a position in instruction_sets().
AlphaKernel* alpha_kernel_of(int instruction_set);

}  // namespace tropical::cpu
