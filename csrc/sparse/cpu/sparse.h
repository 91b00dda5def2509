// Sparse products on the CPU. A malformed pattern is a std::runtime_error.
#pragma once

#include "platform/cpu/threads.h"
#include "sparse/rows.h"

namespace tropical::cpu {

void run(const sparse::Product& product, const Host& host);
void run(const sparse::WeightSums& sums, const Host& host);
void run(const sparse::Scatter& scatter, const Host& host);

}  // namespace tropical::cpu
