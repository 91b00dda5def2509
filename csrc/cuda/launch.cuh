// Checked kernel launches.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "hardware.h"

namespace tropical::cuda {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Otherwise the error would be reported again by the next call.
  std::string message = std::string("CUDA error: ") + cudaGetErrorString(status);
  if (status == cudaErrorNoKernelImageForDevice) {
    message += ". Reinstall torch_tropical with this card in TORCH_CUDA_ARCH_LIST";
  }
  throw std::runtime_error(message);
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

// The kernel may start before the one ahead of it ends. See overlap.cuh.
template <class Argument>
void launch_early(void (*kernel)(Argument), Size blocks, int threads, void* stream,
                  const Argument& argument, int shared_bytes = 0) {
  // Code made for an older card does not wait, whichever card runs it.
  cudaFuncAttributes built;
  check(cudaFuncGetAttributes(&built, kernel));
  if (built.ptxVersion < 90 || blocks > kMaxBlocks) {
    return launch_kernel(kernel, {blocks}, threads, stream, argument, shared_bytes);
  }
  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(blocks),
                                  dim3(threads),
                                  static_cast<size_t>(shared_bytes),
                                  static_cast<cudaStream_t>(stream),
                                  &early,
                                  1};
  check(cudaLaunchKernelEx(&config, kernel, argument));
}

// A kernel has to ask for more than 48 KiB.
template <class Argument>
void allow_shared_bytes(void (*kernel)(Argument), int bytes) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
}

inline void fill_with_zeros(void* memory, Size bytes, void* stream) {
  check(cudaMemsetAsync(memory, 0, bytes, static_cast<cudaStream_t>(stream)));
}

}  // namespace tropical::cuda
