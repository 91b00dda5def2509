// The CUDA kernels for a tensor network's steps, as its operator sees them.
#pragma once

#include "../../steps/walk.h"
#include "convoy.h"

namespace tropical::cuda {

// Narrow steps store their indices in one byte.
constexpr Size kLongestNarrowK = 256;

void contract(const steps::NarrowStep& step, void* stream);
void contract(const Convoy& convoy, void* stream);
void follow(const steps::Walk& walk, void* stream);

}  // namespace tropical::cuda
