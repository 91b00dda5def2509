// Copies an operand into lines that the tiled kernel can read as vectors: contiguous, padded to a
// whole vector by repeating the last entry and, for `b`, with each pair of k swapped.
//
// A block moves one square patch through shared memory, so that reads and writes both coalesce
// whichever way the operand lies.
#pragma once

#include "memory.cuh"

namespace tropical::cuda {

constexpr int kPatch = 64;
constexpr int kPackThreads = 256;

struct PackLaunch {
  Operand source;  // Without its broadcast dimensions.
  void* target;
  Size k;
  Size patches;
  bool swap_pairs;
};

template <class T>
__global__ void __launch_bounds__(kPackThreads) pack(const __grid_constant__ PackLaunch launch) {
  constexpr int kWidth = kVectorWidth<T>;
  constexpr int kStep = kPackThreads / kPatch;
  __shared__ T patch[kPatch][kPatch + 1];

  const Operand& source = launch.source;
  const Size pitch = round_up(launch.k, kWidth);
  const Size down = ceil_div(source.lines, kPatch);
  const Size across = ceil_div(launch.k, kPatch);
  const bool along_k = source.k_stride <= source.line_stride;

  for (Size number = blockIdx.x; number < launch.patches; number += gridDim.x) {
    const Size band = number / across;
    const Size batch = band / down;
    const Size first_k = (number - band * across) * kPatch;
    const Size first_line = (band - batch * down) * kPatch;
    const int last_k = static_cast<int>(lesser<Size>(launch.k - first_k, kPatch)) - 1;
    const int last_line = static_cast<int>(lesser<Size>(source.lines - first_line, kPatch)) - 1;
    const T* corner =
        source.matrix<const T>(batch) + first_line * source.line_stride + first_k * source.k_stride;

    const int near = threadIdx.x % kPatch;
#pragma unroll
    for (int step = 0; step < kPatch; step += kStep) {
      const int far = threadIdx.x / kPatch + step;
      const int line = along_k ? far : near;
      const int k = along_k ? near : far;
      start_copy<1>(
          &patch[line][k ^ launch.swap_pairs],
          corner + min(line, last_line) * source.line_stride + min(k, last_k) * source.k_stride);
    }
    close_copy_group();
    await_copy_groups<0>();
    __syncthreads();

    constexpr int kLanes = kPatch / kWidth;
    const int k = threadIdx.x % kLanes * kWidth;
    T* target = static_cast<T*>(launch.target) + (batch * source.lines + first_line) * pitch;
    for (int line = threadIdx.x / kLanes; line <= last_line && k <= last_k;
         line += kPackThreads / kLanes) {
      Vector<T> vector;
#pragma unroll
      for (int e = 0; e < kWidth; ++e) vector.entries[e] = patch[line][k + e];
      *reinterpret_cast<Vector<T>*>(target + line * pitch + first_k + k) = vector;
    }
    __syncthreads();
  }
}

}  // namespace tropical::cuda
