// The backward kernels. Each output sends its gradient to the entry that took part in its winning
// term, so the outputs that add to one line of the gradient are called its senders.
#pragma once

#include "matmul/cuda/backward.h"
#include "matmul/gradient.h"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

struct ScatterLaunch {
  Scatter scatter;
  ScatterPlan plan;
  bool minimizes;
  // One array for each part, laid out like the gradient. If null, sums go to the gradient itself.
  void* partials;
  Size entries;
  Size matrices;
  Size senders;
  Divisor other_lines;
  Divisor group_lines;
  Divisor groups_in_matrix;
  bool reads_runs;  // Of kOutputsInRun outputs, as vectors.

  __device__ Size part_start() const { return blockIdx.y * plan.part_length; }
  __device__ int part_length() const {
    return static_cast<int>(min(plan.part_length, senders - part_start()));
  }
};

// Senders are numbered through the other operand's lines, then through the batches that share the
// gradient's matrix, of which `first_batch` is the first.
template <class Scoring>
__device__ __forceinline__ auto from_sender(const ScatterLaunch& launch, Size first_batch,
                                            Size line, Size sender) {
  const auto [repeat, other_line] = launch.other_lines.divide(sender);
  const Size batch = first_batch + launch.scatter.batches.repeats.offset(repeat);
  return BatchScatter<Scoring>(launch.scatter, {launch.minimizes}, batch)
      .from_output(line, other_line);
}

// Adds up consecutive contributions with the same winner in a register, so that a shared winner
// costs no more than scattered ones.
template <class Sum, bool Private>
class RunningSum {
 public:
  __device__ RunningSum(Sum* entries, int k_stride) : entries_(entries), k_stride_(k_stride) {}

  __device__ void add(Contribution<Sum> sent) {
    const int k = static_cast<int>(sent.k);
    if (k != k_) flush();
    sum_ = k != k_ ? sent.amount : sum_ + sent.amount;
    k_ = k;
  }

  __device__ void flush() const {
    if (k_ == kNoWinner) return;
    if constexpr (Private) {
      entries_[k_ * k_stride_] += sum_;
    } else {
      atomicAdd(entries_ + k_ * k_stride_, sum_);
    }
  }

 private:
  Sum* entries_;
  int k_stride_;
  int k_ = kNoWinner;
  Sum sum_ = 0;
};

// Adds up one team member's share of the senders of a line.
template <class Scoring, bool Private>
struct LineReader {
  using T = typename Scoring::Entry;
  using Sum = Widened<T>;

  const ScatterLaunch& launch;
  Size first_batch;
  Size line;
  int member;
  RunningSum<Sum, Private> sum;

  __device__ void read() {
    const Indices& indices = launch.scatter.indices;
    // A term that reads its operands has loads of its own in flight.
    constexpr int kLoads = Scoring::Operation::kGradientReadsOperands ? 1 : 4;
    if (launch.scatter.batches.repeats.rank > 0) {
      read_across_batches();
    } else if (launch.reads_runs) {
      read_one_batch<kOutputsInRun, kLoads>(static_cast<const short*>(indices.data));
    } else {
      indices.visit([&](const auto* typed) { read_one_batch<1, max(2 * kLoads, 4)>(typed); });
    }
    sum.flush();
  }

 private:
  template <int Length, int InFlight, class Index>
  __device__ void read_one_batch(const Index* indices) {
    const Scatter& scatter = launch.scatter;
    const BatchScatter<Scoring> batch(scatter, {launch.minimizes}, first_batch);
    const int step = Length << launch.plan.group.team_bits;
    const Size stride = scatter.own_is_left ? step : step * scatter.gradient.lines;
    Size sender = launch.part_start() + member * Length;
    const Size first = scatter.position(first_batch, line, sender);
    const T* gradient = static_cast<const T*>(scatter.output_gradients) + first;
    const Index* index = indices + first;
    for (int left = launch.part_length() - member * Length; left > 0; left -= InFlight * step) {
      Vector<T, Length> gradients[InFlight] = {};
      Vector<Index, Length> ks[InFlight] = {};
#pragma unroll
      for (int i = 0; i < InFlight; ++i, gradient += stride, index += stride) {
        if (i * step >= left) continue;
        gradients[i] = *reinterpret_cast<const Vector<T, Length>*>(gradient);
        ks[i] = *reinterpret_cast<const Vector<Index, Length>*>(index);
      }
#pragma unroll
      for (int i = 0; i < InFlight; ++i, sender += step) {
        if (i * step >= left) continue;
#pragma unroll
        for (int e = 0; e < Length; ++e) {
          sum.add(batch.from_output(ks[i].entries[e], gradients[i].entries[e], line, sender + e));
        }
      }
    }
  }

  __device__ void read_across_batches() {
    constexpr int kInFlight = 4;
    const int step = 1 << launch.plan.group.team_bits;
    const int count = launch.part_length();
    for (int first = member; first < count; first += kInFlight * step) {
      Contribution<Sum> sent[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const Size sender = launch.part_start() + min(first + i * step, count - 1);
        sent[i] = from_sender<Scoring>(launch, first_batch, line, sender);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * step < count) sum.add(sent[i]);
      }
    }
  }
};

struct GroupPlace {
  Size first_matrix;
  Size first_line;
  int matrices;  // Those of the group's that exist.
  int lines;
};

template <class Target, class Sum>
__device__ __forceinline__ void write_sums(const ScatterLaunch& launch, const GroupPlace& place,
                                           const Sum* sums, int copies, Target* target) {
  const Operand& gradient = launch.scatter.gradient;
  const Group& group = launch.plan.group;
  const int k = static_cast<int>(launch.scatter.k);
  const int size = group.matrices * group.lines * k;
  const auto total = [&](int i) {
    Sum sum = sums[i];
#pragma unroll 1
    for (int copy = 1; copy < copies; ++copy) sum += sums[copy * size + i];
    return narrow<Target>(sum);
  };
  target += place.first_matrix * gradient.lines * k + gradient.offset(place.first_line, 0);
  if (launch.scatter.own_is_left || group.lines == gradient.lines) {
#pragma unroll 4
    for (int i = threadIdx.x; i < place.matrices * place.lines * k; i += group.threads) {
      target[i] = total(i);
    }
  } else if (const int line = threadIdx.x & (group.lines - 1); line < place.lines) {
    const int line_bits = __ffs(group.lines) - 1;
    const Size step = (group.threads >> line_bits) * gradient.lines;
    target += (threadIdx.x >> line_bits) * gradient.lines + line;
#pragma unroll 4
    for (int i = threadIdx.x; i < size; i += group.threads, target += step) *target = total(i);
  }
}

// For lines that fit in shared memory. A block owns a group of the gradient's lines and adds up
// their entries there, laid out as in the gradient, which it then writes once. Where lines are
// short, each thread has a private copy of its line, and needs no atomics.
template <class Scoring, bool Private>
__global__ void __launch_bounds__(kMostGroupThreads)
    scatter_in_shared(const __grid_constant__ ScatterLaunch launch) {
  using T = typename Scoring::Entry;
  using Sum = Widened<T>;
  extern __shared__ __align__(kVectorBytes) unsigned char shared[];
  const Scatter& scatter = launch.scatter;
  const Group& group = launch.plan.group;
  for (int i = threadIdx.x; i < group.shared_bytes / kVectorBytes; i += group.threads) {
    reinterpret_cast<int4*>(shared)[i] = {};
  }
  __syncthreads();

  const auto [down, across] = launch.groups_in_matrix.divide(blockIdx.x);
  GroupPlace place{down * group.matrices, across * group.lines};
  place.matrices = min<Size>(group.matrices, launch.matrices - place.first_matrix);
  place.lines = min<Size>(group.lines, scatter.gradient.lines - place.first_line);

  // Neighbouring threads read neighbouring outputs: along a row for `a`, across columns for `b`.
  const bool left = scatter.own_is_left;
  const int team = 1 << group.team_bits;
  const auto [rest, slot] = launch.group_lines.divide(threadIdx.x >> (left ? group.team_bits : 0));
  const int line = static_cast<int>(slot);
  const int member = (left ? threadIdx.x : static_cast<int>(rest)) & (team - 1);
  const int matrix = static_cast<int>(rest) >> (left ? 0 : group.team_bits);
  Sum* const sums = reinterpret_cast<Sum*>(shared);
  if (matrix < place.matrices && line < place.lines) {
    const int k = static_cast<int>(scatter.k);
    Sum* const own_matrix =
        sums + ((Private ? member * group.matrices : 0) + matrix) * group.lines * k;
    LineReader<Scoring, Private>{launch,
                                 scatter.batches.distinct.offset(place.first_matrix + matrix),
                                 place.first_line + line,
                                 member,
                                 {own_matrix + line * (left ? k : 1), left ? 1 : group.lines}}
        .read();
  }
  __syncthreads();

  const int copies = Private ? team : 1;
  if (launch.partials == nullptr) {
    write_sums(launch, place, sums, copies, static_cast<T*>(scatter.gradient.data));
  } else {
    write_sums(launch, place, sums, copies,
               static_cast<Sum*>(launch.partials) + blockIdx.y * launch.entries);
  }
}

// Adds into global memory. Many outputs may share a winner, so the whole warp must call this, and
// first adds up what its lanes send to the same entry, in an order that only the targets decide.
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

// Not deterministic: a thread takes one output.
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

// Both gradients of a batch of small matrices, for one reading of the outputs. A block copies the
// outputs of several whole matrices into shared memory. Each row and each column then gets a
// thread, which adds in a fixed order to sums that no other touches.
template <class Scoring, class Index>
__global__ void __launch_bounds__(kBothThreads)
    scatter_both(const __grid_constant__ BothLaunch launch) {
  using T = typename Scoring::Entry;
  using Sum = Widened<T>;
  extern __shared__ __align__(kVectorBytes) unsigned char shared[];
  const Scatter& scatter = launch.left;
  const Size first = Size{blockIdx.x} * launch.matrices_in_block;
  const int matrices = min<Size>(launch.matrices_in_block, launch.matrices - first);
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
