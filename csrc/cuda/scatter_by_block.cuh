// The backward kernel for lines that receive many outputs. A block owns a group of the gradient's
// lines and adds up their entries in shared memory, so that global memory sees each entry once.
// A thread keeps to one line, and adds up a run of outputs with the same winner in a register.
#pragma once

#include "../gradient.h"

namespace tropical::cuda {

constexpr int kMostGroupThreads = 1024;

struct GroupShape {
  int lines;  // A power of two, like the number of threads.
  int threads;
  unsigned groups;  // In one matrix.
  // A line's outputs come in pieces of this many, which `sharers` blocks take in turn.
  int piece;
  unsigned pieces_per_batch;
  unsigned pieces;
  unsigned sharers;
};

struct GroupLaunch {
  Scatter scatter;
  GroupShape shape;
};

template <class T>
class RunningSum {
 public:
  __device__ RunningSum(T* entries, int k_stride) : entries_(entries), k_stride_(k_stride) {}

  __device__ void add(Contribution<T> sent) {
    if (static_cast<int>(sent.k) != k_) {
      flush();
      k_ = static_cast<int>(sent.k);
      sum_ = 0;
    }
    sum_ += sent.amount;
  }

  __device__ void flush() const {
    if (k_ != kNoWinner) atomicAdd(entries_ + k_ * k_stride_, sum_);
  }

 private:
  T* entries_;
  int k_stride_;
  int k_ = kNoWinner;
  T sum_ = 0;
};

template <class Semiring, class T, class Index>
__device__ __forceinline__ void gather_line(const GroupLaunch& launch, const Index* indices,
                                            Size first_batch, Size line, int lane,
                                            RunningSum<T> sum) {
  constexpr int kLoadsInFlight = 8;
  const auto& [scatter, shape] = launch;
  const int lanes = shape.threads / shape.lines;
  for (unsigned piece = blockIdx.x % shape.sharers; piece < shape.pieces; piece += shape.sharers) {
    const BatchScatter<Semiring, T> batch(
        scatter, first_batch + scatter.batches.repeats.offset(piece / shape.pieces_per_batch));
    const Size first = Size{piece % shape.pieces_per_batch} * shape.piece;
    const int count = static_cast<int>(lesser<Size>(shape.piece, scatter.other.lines - first));
    for (int step = lane; step < count; step += lanes * kLoadsInFlight) {
      Contribution<T> sent[kLoadsInFlight];
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        sent[i] = batch.from_output(indices, line, first + min(step + i * lanes, count - 1));
      }
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        if (step + i * lanes < count) sum.add(sent[i]);
      }
    }
  }
  sum.flush();
}

template <class Semiring, class T>
__global__ void __launch_bounds__(kMostGroupThreads)
    scatter_by_block(const __grid_constant__ GroupLaunch launch) {
  extern __shared__ __align__(sizeof(double)) unsigned char shared[];
  T* const sums = reinterpret_cast<T*>(shared);
  const Scatter& scatter = launch.scatter;
  const GroupShape& shape = launch.shape;
  const int k = static_cast<int>(scatter.k);
  for (int i = threadIdx.x; i < shape.lines * k; i += shape.threads) sums[i] = 0;
  __syncthreads();

  const unsigned group = blockIdx.x / shape.sharers;
  const Size first_batch = scatter.batches.distinct.offset(group / shape.groups);
  const Size first_line = Size{group % shape.groups} * shape.lines;
  // Neighbouring threads read neighbouring outputs, and the sums lie as the gradient does.
  const bool left = scatter.gradient_is_left;
  const unsigned lanes = shape.threads / shape.lines;
  const int own_line = left ? threadIdx.x / lanes : threadIdx.x % shape.lines;
  const int lane = left ? threadIdx.x % lanes : threadIdx.x / shape.lines;
  if (first_line + own_line < scatter.gradient.lines) {
    const RunningSum<T> sum(sums + own_line * (left ? k : 1), left ? 1 : shape.lines);
    scatter.indices.visit([&](const auto* indices) {
      gather_line<Semiring>(launch, indices, first_batch, first_line + own_line, lane, sum);
    });
  }
  __syncthreads();

  T* const gradient =
      scatter.gradient.matrix<T>(first_batch) + scatter.gradient.offset(first_line, 0);
  const int line_bits = __ffs(shape.lines) - 1;
#pragma unroll 4
  for (int i = threadIdx.x; i < shape.lines * k; i += shape.threads) {
    // Lines past the edge received nothing, so they are skipped too.
    if (sums[i] == 0) continue;
    const Size offset = left ? i : scatter.gradient.offset(i & (shape.lines - 1), i >> line_bits);
    atomicAdd(gradient + offset, sums[i]);
  }
}

}  // namespace tropical::cuda
