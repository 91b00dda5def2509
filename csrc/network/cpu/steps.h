// The CPU kernels that only a network's steps use, as the operators see them.
#pragma once

#include "network/backtrack.h"
#include "network/narrow_step.h"
#include "network/sampling.h"
#include "platform/cpu/threads.h"

namespace tropical::cpu {

void run(const network::NarrowStep& step, const Host& host);
void run(const network::Backtrack& backtrack, const Host& host);
void run(const network::Draw& draw, const Host& host);

}  // namespace tropical::cpu
