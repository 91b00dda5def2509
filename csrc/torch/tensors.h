// What every operator needs of LibTorch: error messages, boxed strings, allocation, and lists.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <cctype>
#include <functional>
#include <iomanip>
#include <optional>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "platform/host.h"

// Raises a RuntimeError. Unlike STD_TORCH_CHECK it puts no source location before the message.
#define TT_CHECK(condition, ...) \
  if (!(condition)) throw std::runtime_error(tropical::ops::concatenated(__VA_ARGS__))

namespace tropical::ops {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;
using Shape = torch::headeronly::IntHeaderOnlyArrayRef;

template <class... Parts>
std::string concatenated(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class Items>
std::string joined(const Items& items) {
  std::ostringstream text;
  const char* separator = "";
  for (const auto& item : items) {
    text << separator << item;
    separator = ", ";
  }
  return text.str();
}

inline std::string shape_of(const Tensor& tensor) { return "[" + joined(tensor.sizes()) + "]"; }

inline std::string device_of(const Tensor& tensor) {
  if (tensor.is_cuda()) return "cuda:" + std::to_string(tensor.get_device_index());
  return tensor.is_cpu() ? "cpu" : "a device that is neither cpu nor cuda";
}

inline std::string lowercase(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

inline std::string name_of(ScalarType dtype) {
  using enum ScalarType;
  static constexpr std::pair<ScalarType, const char*> kRenamed[] = {{Byte, "uint8"},
                                                                    {Char, "int8"},
                                                                    {Short, "int16"},
                                                                    {Int, "int32"},
                                                                    {Long, "int64"},
                                                                    {Half, "float16"},
                                                                    {Float, "float32"},
                                                                    {Double, "float64"},
                                                                    {ComplexHalf, "complex32"},
                                                                    {ComplexFloat, "complex64"},
                                                                    {ComplexDouble, "complex128"}};
  for (const auto& [known, name] : kRenamed) {
    if (known == dtype) return name;
  }
  return lowercase(toString(dtype));
}

// Before 2.14, PyTorch's headers leak a copy of each string that they take off an operator's stack.
// Arguments are unboxed as this type instead.
struct Text : std::string {
  using std::string::string;
};

}  // namespace tropical::ops

template <>
struct torch::stable::detail::ToImpl<tropical::ops::Text> {
  static tropical::ops::Text call(StableIValue value, uint64_t /*version*/, bool /*is_internal*/) {
    auto* const handle = to<StringHandle>(value);
    size_t length = 0;
    const char* data = nullptr;
    TORCH_ERROR_CODE_CHECK(torch_string_length(handle, &length));
    TORCH_ERROR_CODE_CHECK(torch_string_c_str(handle, &data));
    tropical::ops::Text text(data, length);
    TORCH_ERROR_CODE_CHECK(torch_delete_string(handle));
    return text;
  }
};

template <>
struct torch::stable::detail::UnboxType<std::string> {
  using type = tropical::ops::Text;
};

namespace tropical::ops {

inline std::vector<int64_t> contiguous_strides(Shape shape) {
  std::vector<int64_t> strides(shape.size());
  uint64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    strides[dim] = static_cast<int64_t>(stride);
    stride *= std::max<int64_t>(shape[dim], 1);
  }
  return strides;
}

// A tensor on the device of `like`. Calling the allocator directly saves the microseconds that
// torch::stable::empty spends on finding its operator.
inline Tensor allocate(const Tensor& like, Shape shape, Shape strides, ScalarType dtype) {
  using torch::stable::detail::from;
  using torch::stable::detail::to;
  const auto dtype_code = to<int32_t>(from(dtype));
  int32_t device_type = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(like.get(), &device_type));

  // Counted in floating point, which cannot overflow.
  auto bytes = static_cast<double>(aoti_torch_dtype_element_size(dtype_code));
  for (const int64_t size : shape) bytes *= static_cast<double>(size);

  AtenTensorHandle handle = nullptr;
  const AOTITorchError status =
      aoti_torch_empty_strided(static_cast<int64_t>(shape.size()), shape.data(), strides.data(),
                               dtype_code, device_type, like.get_device_index(), &handle);
  // The stable ABI drops the allocator's own message. _torch/modes.py matches this one.
  if (status != AOTI_TORCH_SUCCESS) {
    throw OutOfMemory(concatenated(like.is_cuda() ? "CUDA " : "",
                                   "out of memory: could not allocate ", std::fixed,
                                   std::setprecision(0), bytes, " bytes on ", device_of(like)));
  }
  return Tensor(handle);
}

inline Tensor allocate(const Tensor& like, Shape shape, ScalarType dtype) {
  return allocate(like, shape, contiguous_strides(shape), dtype);
}

// Not mutable_data_ptr(), which would copy a lazily cloned tensor.
inline void* data_of(const Tensor& tensor) { return const_cast<void*>(tensor.const_data_ptr()); }

inline void* data_of(const OptionalTensor& tensor) { return tensor ? data_of(*tensor) : nullptr; }

// Each call gives a new buffer, held until the operator returns. On CUDA the allocator then keeps
// it from any other stream, so kernels that are still queued may go on using it.
class Scratch {
 public:
  explicit Scratch(const Tensor& like) : like_(like) {}

  void* operator()(Size bytes) {
    if (bytes == 0) return nullptr;
    return buffers_.emplace_back(allocate(like_, {bytes}, ScalarType::Byte)).mutable_data_ptr();
  }

 private:
  const Tensor& like_;
  std::vector<Tensor> buffers_;
};

// For a private operator that has one kernel for all devices, and no derivatives.
inline void define(torch::stable::detail::StableLibrary& library, const std::string& schema,
                   void (*kernel)(StableIValue*, uint64_t, uint64_t)) {
  library.def(schema.c_str()).impl(schema.substr(0, schema.find('(')).c_str(), kernel);
}

// Calls body(0) ... body(workers - 1) on PyTorch's threads.
inline void run_workers(int workers, const std::function<void(int)>& body) {
  torch::stable::parallel_for(0, workers, 1, [&](int64_t begin, int64_t end) {
    for (int64_t worker = begin; worker < end; ++worker) body(static_cast<int>(worker));
  });
}

// Long lists of numbers reach operators as tensors, which the dispatcher does not unpack.
inline std::span<const int64_t> numbers_in(const Tensor& list) {
  TT_CHECK(list.is_cpu() && list.is_contiguous() && list.scalar_type() == ScalarType::Long,
           "a list of numbers must be a contiguous int64 tensor on the CPU");
  const auto* const numbers = static_cast<const int64_t*>(list.const_data_ptr());
  TT_CHECK(numbers != nullptr || list.numel() == 0, "a list of numbers must not be a fake tensor");
  return {numbers, static_cast<size_t>(list.numel())};
}

}  // namespace tropical::ops
