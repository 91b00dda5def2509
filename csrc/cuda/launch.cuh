// Checked kernel launches.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "tiles.h"

namespace tropical::cuda {

constexpr Size kMaxBlocks = 0x7fffffff;

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Otherwise the error would be reported again by the next call.
  std::string message = std::string("CUDA error: ") + cudaGetErrorString(status);
  if (status == cudaErrorNoKernelImageForDevice) {
    message += ". Reinstall torch_tropical with this card in TORCH_CUDA_ARCH_LIST";
  }
  throw std::runtime_error(message);
}

// A kernel that may be given more than kMaxBlocks must loop over the rest itself.
template <class Argument>
void launch_kernel(void (*kernel)(Argument), Size blocks, int threads, void* stream,
                   const Argument& argument, int shared_bytes = 0) {
  void* arguments[] = {const_cast<Argument*>(&argument)};
  check(cudaLaunchKernel(kernel, static_cast<unsigned>(lesser(blocks, kMaxBlocks)), threads,
                         arguments, shared_bytes, static_cast<cudaStream_t>(stream)));
}

// Defined in launch_tiled.cuh, and instantiated in files of its own that compile in parallel.
template <class T, bool WithIndices>
void launch_tiled(TiledLaunch& launch, TileShape shape, void* stream);

}  // namespace tropical::cuda
