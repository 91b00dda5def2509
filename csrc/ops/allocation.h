// Tensors from PyTorch's allocator, for results and scratch memory.
#pragma once

#include <torch/csrc/stable/ops.h>

#include <iomanip>
#include <optional>

#include "messages.h"
#include "operands.h"

namespace tropical::ops {

// A contiguous tensor on the device of `like`. The stable ABI drops the allocator's own message.
inline Tensor allocate(const Tensor& like, torch::headeronly::IntHeaderOnlyArrayRef shape,
                       ScalarType dtype) {
  try {
    return torch::stable::new_empty(like, shape, dtype);
  } catch (const std::runtime_error&) {
    auto bytes = static_cast<double>(torch::stable::new_empty(like, {0}, dtype).element_size());
    for (const int64_t size : shape) bytes *= static_cast<double>(size);
    std::ostringstream message;
    message << "out of memory: could not allocate " << std::fixed << std::setprecision(0) << bytes
            << " bytes on " << device_of(like);
    throw std::runtime_error(message.str());
  }
}

// Holds one buffer until the operator returns. On CUDA the allocator then keeps it from any other
// stream, so kernels that are still queued may go on using it.
class Scratch {
 public:
  explicit Scratch(const Tensor& like) : like_(like) {}

  void* operator()(Size bytes) {
    return buffer_.emplace(allocate(like_, {bytes}, ScalarType::Byte)).mutable_data_ptr();
  }

 private:
  const Tensor& like_;
  std::optional<Tensor> buffer_;
};

}  // namespace tropical::ops
