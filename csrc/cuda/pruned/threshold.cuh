// Finds a line's threshold among the maxima of its groups, which a warp holds in registers.
#pragma once

#include "../winner.cuh"
#include "lists.h"

namespace tropical::cuda {

constexpr int kGroupsInLane = pruning::kGroups / kWarpSize;

__device__ __forceinline__ int sum_of_lanes(int count) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(kWholeWarp, count);
#else
  for (int gap = 1; gap < kWarpSize; gap *= 2) count += __shfl_xor_sync(kWholeWarp, count, gap);
  return count;
#endif
}

__device__ __forceinline__ unsigned sum_up_to_lane(unsigned count) {
#pragma unroll
  for (int gap = 1; gap < kWarpSize; gap *= 2) {
    const unsigned earlier = __shfl_up_sync(kWholeWarp, count, gap);
    if (threadIdx.x % kWarpSize >= gap) count += earlier;
  }
  return count;
}

// The highest score that more than `rank` of a warp's maxima reach, found a bit at a time.
template <class Score>
__device__ Score score_at_rank(const Score (&maxima)[kGroupsInLane], int rank) {
  using Key = Either<sizeof(Score) == sizeof(int), unsigned, unsigned long long>;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  // Keys order as their scores do. Those beyond either infinity are NaN, which nothing reaches.
  const auto score_of = [](Key key) {
    return bit_cast<Score>(kIsFloat<Score> && key < kSign ? ~key : key ^ kSign);
  };
  Key found = 0;
#pragma unroll 1
  for (Key bit = kSign; bit > 0; bit /= 2) {
    const Score trial = score_of(found | bit);
    int reached = 0;
#pragma unroll
    for (const Score maximum : maxima) reached += maximum >= trial ? 1 : 0;
    if (sum_of_lanes(reached) > rank) found |= bit;
  }
  return found == 0 ? lowest<Score>() : score_of(found);
}

}  // namespace tropical::cuda
