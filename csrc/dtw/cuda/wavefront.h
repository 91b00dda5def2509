// Dynamic time warping on CUDA.
#pragma once

#include "dtw/job.h"
#include "platform/host.h"

namespace tropical::cuda {

void run(const dtw::Job& job, const Allocate& allocate, void* stream);

}  // namespace tropical::cuda
