// A product that skips the terms that cannot win. See pruning/bound.h.
#pragma once

#include "../kernels.h"
#include "plan.h"

namespace tropical::cpu::pruned {

struct Look {
  pruning::Verdict verdict;
  const char* offsets;  // A padded line for `a`, and then one for `b`.
};

Look look_at(const Product& product, const PrunedPlan& plan, const Steps& steps, const Host& host);

// Does nothing if a look at the data says that it would not pay.
bool multiply_if_it_pays(const Product& product, const PrunedPlan& plan, const Steps& steps,
                         BlockKernel* dense, const Host& host);

}  // namespace tropical::cpu::pruned
