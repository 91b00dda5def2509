// The CPU's generic kernels, as the operators see them.
#pragma once

#include "contract/factored.h"
#include "platform/cpu/threads.h"

namespace tropical::cpu {

// Fitted on two cores.
template <class S>
constexpr contract::Costs kLogCosts{is_same_v<S, float> ? 4 : 6, 0.05, 12, 2e4};

// A term that sifting forms by itself takes as long as this many in vectors.
constexpr Size kTermsPerSiftedTerm = 8;

inline bool is_worth_sifting(Size rows, Size columns, Size terms) {
  constexpr Size kShortestSide = 32;
  return min(min(rows, columns), terms / 2) >= kShortestSide;
}

// PyTorch's matmul. In float64 no precision setting affects it, and its long sums are accurate
// enough that they need no splitting.
using RealProduct = void (*)(const contract::Panels<double>& panels);

void run(const contract::Job& job, const contract::Workspace& workspace, RealProduct multiply,
         const Host& host);

}  // namespace tropical::cpu
