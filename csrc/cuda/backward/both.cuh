// Both gradients of a batch of small matrices, for one reading of the outputs. A block copies the
// outputs of several whole matrices into shared memory. Each row and each column then gets a
// thread, which adds in a fixed order to sums that no other touches.
#pragma once

#include "../staging.cuh"
#include "line_reader.cuh"

namespace tropical::cuda {

struct BothLaunch {
  Scatter left;  // Of `a`, with no batch dimension broadcast on either side.
  void* right_gradient;
  bool minimizes;
  Size matrices;
  int matrices_in_block;
  SmallDivisor rows;
  SmallDivisor columns;
};

template <class T>
__device__ __forceinline__ void write_entries(const Widened<T>* sums, int count, T* gradient) {
#pragma unroll 4
  for (int i = threadIdx.x; i < count; i += kBothThreads) gradient[i] = narrow<T>(sums[i]);
}

template <class Scoring, class Index>
__global__ void __launch_bounds__(kBothThreads)
    scatter_both(const __grid_constant__ BothLaunch launch) {
  using T = typename Scoring::Entry;
  using Sum = Widened<T>;
  extern __shared__ __align__(kVectorBytes) unsigned char shared[];
  const Scatter& scatter = launch.left;
  const Size first = Size{blockIdx.x} * launch.matrices_in_block;
  const int matrices = lesser<Size>(launch.matrices_in_block, launch.matrices - first);
  const int m = scatter.own.lines;
  const int n = scatter.other.lines;
  const int k = scatter.k;

  Sum* const left_sums = reinterpret_cast<Sum*>(shared);
  Sum* const right_sums = left_sums + matrices * m * k;
  const int vectors = (matrices * (m + n) * k * sizeof(Sum) + kVectorBytes - 1) / kVectorBytes;
  unsigned char* room = shared + vectors * kVectorBytes;
  const Size first_output = first * m * n;
  const T* gradients = stage<kBothThreads>(
      room, static_cast<const T*>(scatter.output_gradients) + first_output, matrices * m * n);
  const Index* indices = stage<kBothThreads>(
      room, static_cast<const Index*>(scatter.indices.data) + first_output, matrices * m * n);
#pragma unroll 1
  for (int i = threadIdx.x; i < vectors; i += kBothThreads) reinterpret_cast<int4*>(shared)[i] = {};
  await_staging();

#pragma unroll 1
  for (int number = threadIdx.x; number < matrices * (m + n); number += kBothThreads) {
    const bool left = number < matrices * m;
    const auto [matrix, line] =
        (left ? launch.rows : launch.columns).divide(left ? number : number - matrices * m);
    const Derivative<Scoring> derivative({launch.minimizes}, left ? scatter.own : scatter.other,
                                         left ? scatter.other : scatter.own, left, first + matrix);
    RunningSum<Sum, true> sum(left ? left_sums + number * k : right_sums + matrix * n * k + line,
                              left ? 1 : n);
    const int senders = left ? n : m;
    const int start = matrix * m * n + line * (left ? n : 1);
    // Rows of even length start at different places, which keeps them on different banks.
    int sender = left && n % 2 == 0 ? launch.columns.divide(line).remainder : 0;
#pragma unroll 2
    for (int step = 0; step < senders; ++step, sender = sender + 1 == senders ? 0 : sender + 1) {
      const int output = start + sender * (left ? 1 : n);
      sum.add(derivative.send(gradients[output], line, sender, checked_index(indices[output], k)));
    }
    sum.flush();
  }
  __syncthreads();

  write_entries(left_sums, matrices * m * k,
                static_cast<T*>(scatter.gradient.data) + first * m * k);
  write_entries(right_sums, matrices * n * k,
                static_cast<T*>(launch.right_gradient) + first * n * k);
}

}  // namespace tropical::cuda
