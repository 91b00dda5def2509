// Long lists of numbers reach operators as tensors, which the dispatcher does not unpack.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <span>

#include "messages.h"

namespace tropical::ops {

inline std::span<const int64_t> numbers_in(const torch::stable::Tensor& list) {
  TT_CHECK(list.is_cpu() && list.is_contiguous() &&
               list.scalar_type() == torch::headeronly::ScalarType::Long,
           "a list of numbers must be a contiguous int64 tensor on the CPU");
  return {static_cast<const int64_t*>(list.const_data_ptr()), static_cast<size_t>(list.numel())};
}

}  // namespace tropical::ops
