// Checked kernel launches, of built-in kernels and of those that a user's semiring compiles.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "platform/cuda/device.h"
#include "platform/host.h"

namespace tropical::cuda {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Otherwise the error would be reported again by the next call.
  std::string message = std::string("CUDA error: ") + cudaGetErrorString(status);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInsufficientDriver ||
      status == cudaErrorUnsupportedPtxVersion) {
    message +=
        ". print(torch_tropical.build_info()) tells how to rebuild for this device and driver";
  }
  throw std::runtime_error(message);
}

inline int current_device() {
  int device = 0;
  check(cudaGetDevice(&device));
  return device;
}

inline int device_attribute(cudaDeviceAttr attribute, int device = current_device()) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

struct Grid {
  Size x;
  Size y = 1;
};

template <class Argument>
void launch_kernel(void (*kernel)(Argument), Grid grid, int threads, void* stream,
                   const Argument& argument, int shared_bytes = 0) {
  if (grid.x > kMaxBlocks || grid.y > kMaxBlocksInY) check(cudaErrorInvalidConfiguration);
  void* arguments[] = {const_cast<Argument*>(&argument)};
  check(cudaLaunchKernel(kernel, dim3(grid.x, grid.y), threads, arguments, shared_bytes,
                         static_cast<cudaStream_t>(stream)));
}

// All blocks run at once, so they can wait for each other. There are as many as fit, up to `most`.
template <class Argument>
void launch_cooperatively(void (*kernel)(Argument), Size most, int threads, const Device& device,
                          void* stream, const Argument& argument, int shared_bytes) {
  int resident = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, threads, shared_bytes));
  void* arguments[] = {const_cast<Argument*>(&argument)};
  check(cudaLaunchCooperativeKernel(kernel, min(most, Size{resident} * device.multiprocessors),
                                    threads, arguments, shared_bytes,
                                    static_cast<cudaStream_t>(stream)));
}

// The architecture for which the current device's code of a kernel was written, such as 90.
template <class Argument>
int ptx_version_of(void (*kernel)(Argument)) {
  cudaFuncAttributes built;
  check(cudaFuncGetAttributes(&built, kernel));
  return built.ptxVersion;
}

// A programmatic dependent launch: the kernel may start before the one ahead of it ends. It must
// call wait_for_prerequisite_grids().
template <class Argument>
void launch_dependent(void (*kernel)(Argument), Size blocks, int threads, void* stream,
                      const Argument& argument, int shared_bytes = 0,
                      int shared_percent = cudaSharedmemCarveoutDefault) {
  // Code made for an older device does not wait, whichever device runs it.
  if (ptx_version_of(kernel) < 90 || blocks > kMaxBlocks) {
    return launch_kernel(kernel, {blocks}, threads, stream, argument, shared_bytes);
  }
  cudaLaunchAttribute attributes[] = {{.id = cudaLaunchAttributeProgrammaticStreamSerialization},
                                      {.id = cudaLaunchAttributePreferredSharedMemoryCarveout}};
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].val.sharedMemCarveout = shared_percent;
  const cudaLaunchConfig_t config{dim3(blocks),
                                  dim3(threads),
                                  static_cast<size_t>(shared_bytes),
                                  static_cast<cudaStream_t>(stream),
                                  attributes,
                                  shared_percent == cudaSharedmemCarveoutDefault ? 1U : 2U};
  check(cudaLaunchKernelEx(&config, kernel, argument));
}

// The carveout that `blocks` blocks need, in percent of a multiprocessor's shared memory.
template <class Argument>
int shared_percent(void (*kernel)(Argument), int blocks) {
  int driver = 0;
  check(cudaDriverGetVersion(&driver));
  if (driver < 12050) return cudaSharedmemCarveoutDefault;  // It has no carveout per launch.
  const int whole = device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  cudaFuncAttributes built;
  check(cudaFuncGetAttributes(&built, kernel));
  return min<Size>(ceil_div(100 * blocks * built.sharedSizeBytes, whole), 100);
}

// A kernel has to ask for more than 48 KiB.
template <class Argument>
void allow_shared_bytes(void (*kernel)(Argument), int bytes) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
}

inline void fill_with_zeros(void* memory, Size bytes, void* stream) {
  check(cudaMemsetAsync(memory, 0, bytes, static_cast<cudaStream_t>(stream)));
}

inline std::string current_architecture() {
  return "sm_" + std::to_string(device_attribute(cudaDevAttrComputeCapabilityMajor)) +
         std::to_string(device_attribute(cudaDevAttrComputeCapabilityMinor));
}

// The built-in kernel, or in a user's semiring the one of that name.
// The runtime takes the handle of a loaded kernel wherever it takes a function.
template <class Kernel, class... Numbers>
Kernel* or_users(Kernel* built_in, const UserTerms& user, const char* name, Numbers... numbers) {
  if (user.semiring == nullptr) return built_in;
  return user_kernel<Kernel>(user, current_architecture(), name, numbers...);
}

}  // namespace tropical::cuda
