// The backward kernels. Many outputs may share a winner, so a warp first adds up what its lanes
// send to the same entry, and touches global memory once for each.
#pragma once

#include "../gradient.h"
#include "tile.h"

namespace tropical::cuda {

constexpr int kScatterThreads = 256;

// The whole warp must call this. The order of the additions depends on the targets alone.
template <class T>
__device__ __forceinline__ void add_by_warp(Contribution<T> own) {
  const unsigned lane = threadIdx.x % kWarpSize;
  const unsigned peers = __match_any_sync(kWholeWarp, reinterpret_cast<Size>(own.target));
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
  if (own.target != nullptr && lane == __ffs(peers) - 1) atomicAdd(own.target, own.amount);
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
    Contribution<T> own{};
    if (const Size position = first + threadIdx.x; position < outputs) {
      const Size row = position / columns % rows;
      const Size column = position % columns;
      const BatchScatter<Semiring, T> batch(scatter, position / columns / rows);
      own = batch.from_output(left ? row : column, left ? column : row);
    }
    add_by_warp(own);
  }
}

// Deterministic: a warp owns one line of the gradient, and goes through its outputs in order.
template <class Semiring, class T>
__global__ void __launch_bounds__(kScatterThreads)
    scatter_by_line(const __grid_constant__ Scatter scatter) {
  constexpr int kWarps = kScatterThreads / kWarpSize;
  const Size lines = scatter.gradient.lines;
  const Size all_lines = scatter.batches.distinct.count() * lines;
  const Size senders = scatter.batches.repeats.count() * scatter.other.lines;
  for (Size line = Size{blockIdx.x} * kWarps + threadIdx.x / kWarpSize; line < all_lines;
       line += Size{gridDim.x} * kWarps) {
    const Size first_batch = scatter.batches.distinct.offset(line / lines);
    for (Size first = 0; first < senders; first += kWarpSize) {
      Contribution<T> own{};
      if (const Size sender = first + threadIdx.x % kWarpSize; sender < senders) {
        const Size repeat = scatter.batches.repeats.offset(sender / scatter.other.lines);
        const BatchScatter<Semiring, T> batch(scatter, first_batch + repeat);
        own = batch.from_output(line % lines, sender % scatter.other.lines);
      }
      add_by_warp(own);
      __syncwarp();  // Orders these additions before the next ones.
    }
  }
}

}  // namespace tropical::cuda
