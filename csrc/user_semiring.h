// Gives the host the kernels of a user's semiring.
#pragma once

#include <string>

#include "user_terms.h"

namespace tropical {

// For one dtype. It lives as long as the process, and so do its kernels.
class UserSemiring {
 public:
  virtual ~UserSemiring() = default;

  // `target` is an instruction set of the CPU, or a card's architecture such as sm_90. `name` is a
  // function of jit/cpu_kernels.h or jit/cuda_kernels.cuh.
  virtual void* kernel(const std::string& target, Reading reading,
                       const std::string& name) const = 0;
};

// The numbers take the places of the signs # in the pattern of its name.
template <class Function, class... Numbers>
Function* user_kernel(const UserTerms& user, const std::string& target, const char* pattern,
                      Numbers... numbers) {
  std::string name = pattern;  // NOLINT(misc-const-correctness): there may be no numbers.
  (name.replace(name.find('#'), 1, std::to_string(static_cast<int>(numbers))), ...);
  return reinterpret_cast<Function*>(user.semiring->kernel(target, user.reading, name));
}

}  // namespace tropical
