// The CPU's generic kernels, as the operators see them.
#pragma once

#include "contract/factored.h"
#include "platform/cpu/threads.h"

namespace tropical::cpu {

// Fitted on two cores.
template <class S>
constexpr contract::Costs kLogCosts{is_same_v<S, float> ? 4 : 6, 0.05, 12, 2e4};

// The framework's real product. In float64 it heeds no setting of precision, and its long sums are
// exact enough. It is never split.
using RealProduct = void (*)(const contract::Panels<double>& panels);

void run(const contract::Job& job, const contract::Workspace& workspace, RealProduct multiply,
         const Host& host);

}  // namespace tropical::cpu
