// What the host code of the kernels gets from the operators: memory, and users' kernels.
#pragma once

#include <functional>
#include <optional>
#include <stdexcept>
#include <string>

#include "core/semiring.h"

namespace tropical {

// Returns memory that is aligned to 64 bytes, and lives until the operator returns.
using Allocate = std::function<void*(Size bytes)>;

// What an allocation throws. A kernel may then go on without scratch memory that only adds speed.
struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Overrides a choice that a plan would make.
enum class When : unsigned char { kNever, kAlways };

inline Size splits_unless(std::optional<When> forced, Size splits) {
  return forced == When::kAlways ? max<Size>(splits, 3) : forced ? 1 : splits;
}

// A user's semiring in one dtype. It lives as long as the process, and so do its kernels.
class UserSemiring {
 public:
  virtual ~UserSemiring() = default;

  // `target` is an instruction set of the CPU, or a GPU's architecture such as sm_90. `name` is a
  // function that jit/cpu_kernels.h or jit/cuda_kernels.cuh declares.
  virtual void* kernel(const std::string& target, OperandOrder order,
                       const std::string& name) const = 0;
};

// Each # in the pattern of the kernel's name stands for the next number.
template <class Function, class... Numbers>
Function* user_kernel(const UserTerms& user, const std::string& target, const char* pattern,
                      Numbers... numbers) {
  std::string name = pattern;  // NOLINT(misc-const-correctness): there may be no numbers.
  (name.replace(name.find('#'), 1, std::to_string(static_cast<int>(numbers))), ...);
  return reinterpret_cast<Function*>(user.semiring->kernel(target, user.order, name));
}

}  // namespace tropical
