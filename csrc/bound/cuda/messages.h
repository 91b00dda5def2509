// The bound's kernel on CUDA, and its copies.
#pragma once

#include <span>

#include "bound/phase.h"
#include "platform/cuda/device.h"

namespace tropical::cuda {

void run(std::span<const bound::Phase> phases, const bound::Workspace& space, const Device& device,
         void* stream);

// In either direction. It waits for the stream.
void copy(void* to, const void* from, Size bytes, void* stream);

}  // namespace tropical::cuda
