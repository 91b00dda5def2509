// The semirings that users define. torch_tropical/_semiring/jit reads their definitions and
// compiles their kernels, and the answers are cached here.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <tuple>

#include "torch/tensors.h"

namespace tropical::ops {

class DefinedSemiring final : public UserSemiring {
 public:
  // In the order of ADDITIONS in torch_tropical/_semiring/jit/kernels.py.
  enum class Addition : unsigned char { kMax, kMin, kFunction, kSum, kLogSumExp };

  static bool is_definition(const std::string& text) { return text.starts_with("semiring="); }
  // Refuses a damaged definition, and a dtype that the semiring does not take.
  static const DefinedSemiring& find(const std::string& definition, ScalarType dtype);

  DefinedSemiring(std::string definition, ScalarType dtype);

  Addition addition() const { return addition_; }
  double zero() const { return zero_; }
  void* kernel(const std::string& target, OperandOrder order,
               const std::string& name) const override;

 private:
  std::string definition_;
  ScalarType dtype_;
  Addition addition_;
  double zero_;
  mutable std::mutex mutex_;
  mutable std::map<std::tuple<std::string, OperandOrder, std::string>, void*> kernels_;
};

}  // namespace tropical::ops
