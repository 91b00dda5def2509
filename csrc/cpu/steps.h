// The CPU kernels for a tensor network's steps, as its operator sees them.
#pragma once

#include "../steps/narrow.h"
#include "../steps/walk.h"
#include "kernels.h"

namespace tropical::cpu {

void contract(const steps::NarrowStep& step, const Host& host);

void follow(const steps::Walk& walk, const Host& host);

}  // namespace tropical::cpu
