// The CPU's kernel for matmul/log_gradients.h.
#pragma once

#include "matmul/log_gradients.h"
#include "platform/cpu/isa.h"

namespace tropical::cpu {

// Segments are numbered through all the matrices.
template <Isa>
void find_log_gradients(const LogGradients& job, Size first_segment, Size end_segment);

}  // namespace tropical::cpu
