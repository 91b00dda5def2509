// From Hopper on, a kernel can start while the one before it still runs. That hides most of the
// cost of launching kernels that may have nothing to do.
#pragma once

namespace tropical::cuda {

__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Some block of a kernel that is started early must call this, or the next one would wait for too
// little. So must each block that reads what the kernel before it writes.
__device__ __forceinline__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace tropical::cuda
