// What the lanes of a warp find together, and the launch of work that warps or threads take alone.
#pragma once

#include "chain/recurrence.h"
#include "platform/cuda/launch.cuh"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

__device__ __forceinline__ int largest_of_warp(int key) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kWholeWarp, key);
#else
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    key = max(key, __shfl_xor_sync(kWholeWarp, key, distance));
  }
  return key;
#endif
}

// Maps the bits of floats to integers of the same order, and back.
template <class Bits>
__device__ __forceinline__ Bits as_ordered(Bits bits) {
  return bits ^ (bits >> (8 * sizeof(Bits) - 1) & highest<Bits>());
}

// The largest score, or NaN. A warp finds the maximum of integers in one instruction.
__device__ __forceinline__ float peak_of_warp(float score) {
  // A sum gives every NaN the bits of the highest integer.
  const int key = as_ordered(bit_cast<int>(__fadd_rn(score, 0)));
  return bit_cast<float>(as_ordered(largest_of_warp(key)));
}

__device__ __forceinline__ double peak_of_warp(double score) {
  const Size key = isnan(score) ? highest<Size>() : as_ordered(bit_cast<Size>(score));
  const auto own_high = static_cast<int>(key >> 32);
  const int high = largest_of_warp(own_high);
  const int own_low = static_cast<int>(key) ^ lowest<int>();
  const int low = largest_of_warp(own_high == high ? own_low : lowest<int>()) ^ lowest<int>();
  return bit_cast<double>(as_ordered(Size{high} << 32 | static_cast<unsigned>(low)));
}

template <class Score>
__device__ __forceinline__ Winner<Score> best_of_warp(Winner<Score> mine) {
  const Score peak = peak_of_warp(mine.score);
  return {peak, -largest_of_warp(attains(mine.score, peak) ? -mine.k : lowest<int>())};
}

// See chain::Alone.
struct WholeWarp {
  static __device__ int rank() { return lane_id(); }
  static __device__ int size() { return kWarpSize; }
  static __device__ void wait() { __syncwarp(); }
  static __device__ bool any(bool mine) { return __any_sync(kWholeWarp, mine) != 0; }
  static __device__ void add(double& shared, double amount) { atomicAdd(&shared, amount); }
  static __device__ Winner<double> best(Winner<double> mine) { return best_of_warp(mine); }

  static __device__ double sum(double mine) {
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      mine += __shfl_xor_sync(kWholeWarp, mine, distance);
    }
    return mine;
  }
};

constexpr int kItemBlockThreads = 128;

template <class Body>
struct Items {
  Body body;
  Size count;
};

template <class Body, int Threads>
__global__ void __launch_bounds__(kItemBlockThreads)
    take_items(const __grid_constant__ Items<Body> items) {
  const Size item = (Size{blockIdx.x} * kItemBlockThreads + threadIdx.x) / Threads;
  if (item >= items.count) return;
  if constexpr (Threads == 1) {
    items.body(item);
  } else {
    items.body(WholeWarp{}, item);
  }
}

// Threads is 1 for body(item), or a warp for body(team, item).
template <int Threads, class Body>
void launch_items(const Body& body, Size count, void* stream) {
  if (count == 0) return;
  launch_kernel(take_items<Body, Threads>, {ceil_div(count, kItemBlockThreads / Threads)},
                kItemBlockThreads, stream, Items<Body>{body, count});
}

template <class R>
__device__ __forceinline__ void prefetch_inputs(const R& recurrence, const chain::Run& run,
                                                Size turn, int state) {
  recurrence.for_each_address(run, R::step_of(run, turn), state,
                              [](const void* address) { prefetch_into_l2(address); });
}

// A dense kernel's rare way out, which would crowd its registers if it were inlined.
template <class R>
__device__ __noinline__ double from_arcs_instead(const R& recurrence, chain::Run run, Size step,
                                                 int state, double shift, const double* before) {
  const chain::OneState<double> lanes{state};
  return recurrence.from_arcs(lanes, run, step, recurrence.fetch(lanes, run, step), shift, before);
}

}  // namespace tropical::cuda
