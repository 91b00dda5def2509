// Convolutions on the CPU.
#pragma once

#include "conv/convolution.h"
#include "platform/cpu/threads.h"

namespace tropical::cpu {

void run(const conv::Product& product, const Host& host);
void run(const conv::WeightSums& sums, const Host& host);
void run(const conv::Scatter& scatter, const Host& host);

}  // namespace tropical::cpu
