// Where an operator's CUDA work goes: to its operands' device, on the current stream.
#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/tensor.h>

#include "../../cuda/kernels.h"

namespace tropical::ops {

// Makes that device the current one while it lives.
struct Queue {
  explicit Queue(const torch::stable::Tensor& like)
      : guard(like.get_device_index()), card(cuda::describe_card(like.get_device_index())) {
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(like.get_device_index(), &stream));
  }

  torch::stable::accelerator::DeviceGuard guard;
  cuda::Card card;
  void* stream = nullptr;
};

// Heeds the settings that force a kernel.
void multiply_on_cuda(const Product& product, const Queue& queue,
                      const torch::stable::Tensor& like);

}  // namespace tropical::ops
