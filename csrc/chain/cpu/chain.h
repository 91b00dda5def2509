// The CPU's kernels for sequences.
#pragma once

#include "chain/run.h"
#include "platform/cpu/threads.h"

namespace tropical::cpu {

void run(const chain::Task& task, const chain::Overrides& overrides, const Host& host);

}  // namespace tropical::cpu
