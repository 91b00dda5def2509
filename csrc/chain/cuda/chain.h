// The CUDA kernels for sequences. None waits for the device.
#pragma once

#include "chain/run.h"
#include "platform/cuda/device.h"

namespace tropical::cuda {

void run(const chain::Task& task, const chain::Overrides& overrides, const Allocate& allocate,
         const Device& device, void* stream);

}  // namespace tropical::cuda
