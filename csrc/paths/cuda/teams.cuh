// The GPU's teams. See paths/team.h.
#pragma once

#include <cooperative_groups.h>

#include "paths/team.h"

namespace tropical::cuda {

struct Atomics {
  static __device__ void fence() { __threadfence(); }
  static __device__ void raise(unsigned long long& shared, unsigned long long mine) {
    atomicMax(&shared, mine);
  }

  template <class T>
  static __device__ T lower(T& shared, T mine) {
    return atomicMin(&shared, mine);
  }

  template <class T>
  static __device__ T add(T& shared, T mine) {
    return atomicAdd(&shared, mine);
  }
};

struct WholeBlock : Atomics {
  static __device__ int rank() { return threadIdx.x; }
  static __device__ int size() { return blockDim.x; }
  static __device__ void wait() { __syncthreads(); }
  static __device__ bool any(bool mine) { return __syncthreads_or(mine) != 0; }

  static __device__ unsigned long long least(unsigned long long mine) {
    __shared__ unsigned long long smallest;
    wait();
    if (rank() == 0) smallest = ~0ULL;
    wait();
    if (mine != ~0ULL) atomicMin(&smallest, mine);
    wait();
    return smallest;
  }

  template <class Wanted>
  static __device__ int collect(int count, int* list, const Wanted& wanted) {
    __shared__ int length;
    wait();
    if (rank() == 0) length = 0;
    wait();
    for (int i = rank(); i < count; i += size()) {
      if (wanted(i)) list[atomicAdd(&length, 1)] = i;
    }
    wait();
    return length;
  }
};

// Needs a cooperative launch.
struct WholeGrid : Atomics {
  static __device__ int rank() { return blockIdx.x * blockDim.x + threadIdx.x; }
  static __device__ int size() { return gridDim.x * blockDim.x; }
  static __device__ void wait() { cooperative_groups::this_grid().sync(); }
};

}  // namespace tropical::cuda
