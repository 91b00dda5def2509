// Tensors from PyTorch's allocator, for results and scratch memory.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <iomanip>
#include <vector>

#include "../out_of_memory.h"
#include "messages.h"
#include "operands.h"

namespace tropical::ops {

// A contiguous tensor on the device of `like`. Calling the allocator directly saves the
// microseconds that torch::stable::empty spends on finding its operator.
inline Tensor allocate(const Tensor& like, torch::headeronly::IntHeaderOnlyArrayRef shape,
                       ScalarType dtype) {
  using torch::stable::detail::from;
  using torch::stable::detail::to;
  const auto dtype_code = to<int32_t>(from(dtype));
  int32_t device_type = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(like.get(), &device_type));

  // Counted in floating point, which cannot overflow.
  auto bytes = static_cast<double>(aoti_torch_dtype_element_size(dtype_code));
  std::vector<int64_t> strides(shape.size());
  uint64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    strides[dim] = static_cast<int64_t>(stride);
    stride *= std::max<int64_t>(shape[dim], 1);
    bytes *= static_cast<double>(shape[dim]);
  }

  AtenTensorHandle handle = nullptr;
  const AOTITorchError status =
      aoti_torch_empty_strided(static_cast<int64_t>(shape.size()), shape.data(), strides.data(),
                               dtype_code, device_type, like.get_device_index(), &handle);
  // The stable ABI drops the allocator's own message. _dispatch.py looks for this one.
  if (status != AOTI_TORCH_SUCCESS) {
    throw OutOfMemory(concatenated(like.is_cuda() ? "CUDA " : "",
                                   "out of memory: could not allocate ", std::fixed,
                                   std::setprecision(0), bytes, " bytes on ", device_of(like)));
  }
  return Tensor(handle);
}

// Each call gives a new buffer, held until the operator returns. On CUDA the allocator then keeps
// it from any other stream, so kernels that are still queued may go on using it.
class Scratch {
 public:
  explicit Scratch(const Tensor& like) : like_(like) {}

  void* operator()(Size bytes) {
    return buffers_.emplace_back(allocate(like_, {bytes}, ScalarType::Byte)).mutable_data_ptr();
  }

 private:
  const Tensor& like_;
  std::vector<Tensor> buffers_;
};

}  // namespace tropical::ops
