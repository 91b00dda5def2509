// Copies a stretch of global memory into shared memory as it is, in vectors wherever it starts.
#pragma once

#include "memory.cuh"

namespace tropical::cuda {

// Starts the copy into `room`, which has staged_bytes() for it and moves past them. Returns where
// the entries will be, once the block has awaited its copies and met at a barrier.
template <int Threads, class T>
__device__ __forceinline__ const T* stage(unsigned char*& room, const T* source, int count) {
  constexpr int kWidth = kVectorWidth<T>;
  const int skew = reinterpret_cast<Size>(source) % kVectorBytes / sizeof(T);
  T* const target = reinterpret_cast<T*>(room) + skew;
  room += staged_bytes(count * static_cast<int>(sizeof(T)));
  const int head = min((kWidth - skew) % kWidth, count);
  const int tail = count - (count - head) % kWidth;
#pragma unroll 1
  for (int i = head + threadIdx.x * kWidth; i < tail; i += Threads * kWidth) {
    start_copy<kWidth>(target + i, source + i);
  }
  if (const int i = threadIdx.x < head ? threadIdx.x : threadIdx.x - head + tail; i < count) {
    target[i] = source[i];
  }
  return target;
}

__device__ __forceinline__ void await_staging() {
  close_copy_group();
  await_copy_groups<0>();
  __syncthreads();
}

}  // namespace tropical::cuda
