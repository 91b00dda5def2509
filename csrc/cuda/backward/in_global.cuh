// Backward kernels that add straight into global memory. Many outputs may share a winner, so a warp
// first adds up what its lanes send to the same entry.
#pragma once

#include "senders.cuh"

namespace tropical::cuda {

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

// The sums of a line, in this block's part. They start as zeros.
template <class Sum>
__device__ __forceinline__ Sum* sums_of_line(const ScatterLaunch& launch, Size batch, Size line) {
  const Operand& gradient = launch.scatter.gradient;
  return static_cast<Sum*>(launch.partials ? launch.partials : gradient.data) +
         blockIdx.y * launch.entries + gradient.batch.offset(batch) + gradient.offset(line, 0);
}

// A thread takes one output.
template <class Scoring>
__global__ void __launch_bounds__(kScatterThreads)
    scatter_by_output(const __grid_constant__ ScatterLaunch launch) {
  using Sum = typename Scoring::Score;
  const Scatter& scatter = launch.scatter;
  const bool left = scatter.own_is_left;
  const Size rows = left ? scatter.gradient.lines : scatter.other.lines;
  const Size columns = left ? scatter.other.lines : scatter.gradient.lines;
  Contribution<Sum> own;
  Sum* sums = nullptr;
  if (const Size position = Size{blockIdx.x} * kScatterThreads + threadIdx.x;
      position < scatter.outputs()) {
    const Size batch = position / columns / rows;
    const Size row = position / columns % rows;
    const Size column = position % columns;
    const Size line = left ? row : column;
    own = BatchScatter<Scoring>(scatter, {launch.minimizes}, batch)
              .from_output(line, left ? column : row);
    sums = sums_of_line<Sum>(launch, batch, line);
  }
  add_by_warp(sums, scatter.gradient.k_stride, own);
}

// Deterministic: a warp owns one line of one part, and goes through its senders in order.
template <class Scoring>
__global__ void __launch_bounds__(kScatterThreads)
    scatter_by_line(const __grid_constant__ ScatterLaunch launch) {
  using Sum = typename Scoring::Score;
  const Scatter& scatter = launch.scatter;
  const Size number = (Size{blockIdx.x} * kScatterThreads + threadIdx.x) / kWarpSize;
  if (number >= launch.matrices * scatter.gradient.lines) return;
  const Size first_batch = scatter.batches.distinct.offset(number / scatter.gradient.lines);
  const Size line = number % scatter.gradient.lines;
  Sum* const sums = sums_of_line<Sum>(launch, first_batch, line);
  const int count = launch.part_length();
  for (int first = 0; first < count; first += kWarpSize) {
    Contribution<Sum> own;
    if (const int sender = first + threadIdx.x % kWarpSize; sender < count) {
      own = from_sender<Scoring>(launch, first_batch, line, launch.part_start() + sender);
    }
    add_by_warp(sums, scatter.gradient.k_stride, own);
    __syncwarp();  // Orders these additions before the next ones.
  }
}

}  // namespace tropical::cuda
