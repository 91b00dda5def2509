// Spells values for error messages as Python users know them.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <cctype>
#include <sstream>
#include <stdexcept>
#include <string>

// Raises a RuntimeError. Unlike STD_TORCH_CHECK it puts no source location before the message.
#define TT_CHECK(condition, ...) \
  if (!(condition)) throw std::runtime_error(tropical::ops::concatenated(__VA_ARGS__))

namespace tropical::ops {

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

inline std::string shape_of(const torch::stable::Tensor& tensor) {
  return "[" + joined(tensor.sizes()) + "]";
}

inline std::string device_of(const torch::stable::Tensor& tensor) {
  if (tensor.is_cuda()) return "cuda:" + std::to_string(tensor.get_device_index());
  return tensor.is_cpu() ? "cpu" : "a device that is neither cpu nor cuda";
}

inline std::string lowercase(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

inline std::string name_of(torch::headeronly::ScalarType dtype) {
  using enum torch::headeronly::ScalarType;
  static constexpr std::pair<torch::headeronly::ScalarType, const char*> kRenamed[] = {
      {Byte, "uint8"},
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

}  // namespace tropical::ops
