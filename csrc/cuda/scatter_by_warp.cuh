// Backward kernels that add straight into global memory. Many outputs may share a winner, so a warp
// first adds up what its lanes send to the same entry.
#pragma once

#include "../gradient.h"
#include "tile.h"

namespace tropical::cuda {

constexpr int kScatterThreads = 256;

// The whole warp must call this. The order of the additions depends on the targets alone.
template <class T>
__device__ __forceinline__ void add_by_warp(T* line, Size k_stride, Contribution<T> own) {
  T* const target = own.k == kNoWinner ? nullptr : line + own.k * k_stride;
  const unsigned lane = threadIdx.x % kWarpSize;
  const unsigned peers = __match_any_sync(kWholeWarp, reinterpret_cast<Size>(target));
  // Peers form a list. Each round adds the next one's partial sum, and then skips over it.
  int next = __ffs(peers & (~1U << lane)) - 1;
  while (__any_sync(kWholeWarp, next >= 0)) {
    const T amount = __shfl_sync(kWholeWarp, own.amount, next);
    const int after_next = __shfl_sync(kWholeWarp, next, next);
    if (next >= 0) {
      own.amount += amount;
      next = after_next;
    }
  }
  if (target != nullptr && lane == __ffs(peers) - 1) atomicAdd(target, own.amount);
}

// A thread takes one output.
template <class Semiring, class T>
__global__ void __launch_bounds__(kScatterThreads)
    scatter_by_output(const __grid_constant__ Scatter scatter) {
  const bool left = scatter.gradient_is_left;
  const Size rows = left ? scatter.gradient.lines : scatter.other.lines;
  const Size columns = left ? scatter.other.lines : scatter.gradient.lines;
  const Size outputs = scatter.outputs();
  for (Size first = Size{blockIdx.x} * kScatterThreads; first < outputs;
       first += Size{gridDim.x} * kScatterThreads) {
    Contribution<T> own;
    T* entries = nullptr;
    if (const Size position = first + threadIdx.x; position < outputs) {
      const Size batch = position / columns / rows;
      const Size row = position / columns % rows;
      const Size column = position % columns;
      const Size line = left ? row : column;
      own = BatchScatter<Semiring, T>(scatter, batch).from_output(line, left ? column : row);
      entries = scatter.gradient.matrix<T>(batch) + scatter.gradient.offset(line, 0);
    }
    add_by_warp(entries, scatter.gradient.k_stride, own);
  }
}

// Deterministic: a warp owns one line of the gradient, and goes through its outputs in order.
template <class Semiring, class T>
__global__ void __launch_bounds__(kScatterThreads)
    scatter_by_line(const __grid_constant__ Scatter scatter) {
  constexpr int kWarps = kScatterThreads / kWarpSize;
  const Size lines = scatter.gradient.lines;
  const Size all_lines = scatter.batches.distinct.count() * lines;
  const Size senders = scatter.senders();
  for (Size number = Size{blockIdx.x} * kWarps + threadIdx.x / kWarpSize; number < all_lines;
       number += Size{gridDim.x} * kWarps) {
    const Size first_batch = scatter.batches.distinct.offset(number / lines);
    const Size line = number % lines;
    T* const entries = scatter.gradient.matrix<T>(first_batch) + scatter.gradient.offset(line, 0);
    for (Size first = 0; first < senders; first += kWarpSize) {
      Contribution<T> own;
      if (const Size sender = first + threadIdx.x % kWarpSize; sender < senders) {
        const Size repeat = scatter.batches.repeats.offset(sender / scatter.other.lines);
        const BatchScatter<Semiring, T> batch(scatter, first_batch + repeat);
        own = batch.from_output(line, sender % scatter.other.lines);
      }
      add_by_warp(entries, scatter.gradient.k_stride, own);
      __syncwarp();  // Orders these additions before the next ones.
    }
  }
}

}  // namespace tropical::cuda
