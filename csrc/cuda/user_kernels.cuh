// Puts the kernel of a user's semiring in the place of a built-in one.
#pragma once

#include "../user_semiring.h"
#include "launch.cuh"

namespace tropical::cuda {

inline std::string current_architecture() {
  int device = 0;
  int major = 0;
  int minor = 0;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
  return "sm_" + std::to_string(major) + std::to_string(minor);
}

// The runtime takes the handle of a loaded kernel wherever it takes a function.
template <class Kernel, class... Numbers>
Kernel* or_users(Kernel* built_in, const UserTerms& user, const char* name, Numbers... numbers) {
  if (user.semiring == nullptr) return built_in;
  return user_kernel<Kernel>(user, current_architecture(), name, numbers...);
}

}  // namespace tropical::cuda
