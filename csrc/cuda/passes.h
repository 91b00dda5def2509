// One pass of a product, on the direct or the tiled kernel.
#pragma once

#include "scratch.h"

namespace tropical::cuda {

DirectLaunch describe_direct(const Pass& pass, const DirectPlan& plan);

void run_tiled(const Pass& pass, const TiledPlan& plan, const ScratchLayout& layout, char* scratch,
               void* stream);

}  // namespace tropical::cuda
