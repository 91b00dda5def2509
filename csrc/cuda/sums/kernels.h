// The CUDA kernels for sums, as the operators see them.
#pragma once

#include "../../sums/draw.h"
#include "../../sums/job.h"
#include "../hardware.h"

namespace tropical::cuda {

void run(const sums::Job& job, const sums::Workspace& workspace, const Card& card, void* stream);

void draw(const sums::Draw& step, Dtype dtype, void* stream);

}  // namespace tropical::cuda
