// The Viterbi algorithm on the CPU, and what it shares with its kernel in few_states.cpp.
#pragma once

#include "chain/sequences.h"
#include "platform/cpu/threads.h"

namespace tropical::cpu {

void decode(const Decoding& decoding, const Host& host);

// The largest of term(0) ... term(count - 1), or NaN. It has no branch to mispredict.
template <class Term>
TT_INLINE auto largest(Size count, const Term& term) {
  auto best = term(0);
  bool has_nan = __builtin_isnan(best);
  for (Size i = 1; i < count; ++i) {
    const auto next = term(i);
    best = max(best, next);
    has_nan |= __builtin_isnan(next);
  }
  return has_nan ? static_cast<decltype(best)>(__builtin_nanf("")) : best;
}

// Transitions in float64. A thread keeps them from one sequence to the next, which often shares
// them.
struct WideMatrix {
  alignas(64) double entries[kMostStatesInFloat64 * kMostStatesInFloat64];
  const void* source;
  bool is_below_infinity;  // Whether it is free of NaN and +inf.
};

// Computes one sequence's alphas, as steps x states.
template <Isa>
void fill_alphas(const Sequences& sequences, Size sequence, WideMatrix& matrix, double* alphas);

}  // namespace tropical::cpu
