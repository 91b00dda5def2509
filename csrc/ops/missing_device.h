// The error for tensors on a device that has no kernel.
#pragma once

#include "messages.h"

namespace tropical::ops {

// `subject` names the tensors, as in "a and b are".
inline void refuse_device(const torch::stable::Tensor& like, const char* subject) {
  TT_CHECK(like.is_cuda(), subject, " on ", device_of(like),
           ", but the accepted devices are cpu, cuda");
  TT_CHECK(false, subject, " on ", device_of(like),
           ", but torch_tropical was built without CUDA. Put nvcc on PATH or set "
           "CUDA_HOME, then run `pip install --force-reinstall --no-deps .` in its source");
}

}  // namespace tropical::ops
