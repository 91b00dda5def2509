// Starts copying a block's part of an operand into shared memory.
#pragma once

#include "../staging.cuh"
#include "block.h"

namespace tropical::cuda {

// `first` is the part's first entry. Like stage(), this moves `room` on and returns the copy.
template <class T>
__device__ __forceinline__ const T* stage_operand(unsigned char*& room, const StagedLaunch& launch,
                                                  const Operand& operand, const LocalOperand& local,
                                                  const T* first, int matrices, int lines) {
  const int length = launch.pass.product.k;
  const int bytes = local.reach(matrices, lines, length) + sizeof(T);
  if constexpr (sizeof(T) >= sizeof(int)) {
    if (local.copy != Copy::kStretch) {
      unsigned char* const start = room;
      room += staged_bytes(bytes);
      const bool of_lines = local.copy == Copy::kRunsOfLines;
      // A warp takes a run.
#pragma unroll 1
      for (int run = threadIdx.x / kWarpSize; run < (of_lines ? 1 : lines) * length;
           run += kStagedThreads / kWarpSize) {
        const auto [line, k] = launch.terms.divide(run);
        T* const target = reinterpret_cast<T*>(start + line * local.line + k * local.k);
        const T* const source = first + operand.offset(line, k);
#pragma unroll 2
        for (int i = threadIdx.x % kWarpSize; i < (of_lines ? lines : matrices); i += kWarpSize) {
          start_copy<1>(target + i, source + i);
        }
      }
      return reinterpret_cast<const T*>(start);
    }
  }
  return stage<kStagedThreads>(room, first, bytes / sizeof(T));
}

}  // namespace tropical::cuda
