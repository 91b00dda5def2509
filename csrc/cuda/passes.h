// Runs one pass of a product, on either kernel.
#pragma once

#include "scratch.h"

namespace tropical::cuda {

void run_direct(const Pass& pass, const DirectPlan& plan, void* stream);

void run_tiled(const Pass& pass, const TiledPlan& plan, const ScratchLayout& layout, char* scratch,
               void* stream);

}  // namespace tropical::cuda
