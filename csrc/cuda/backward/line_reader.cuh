// One member's share of the outputs that send to a line of the gradient. It adds up a run of them
// with the same winner in a register, so that a shared winner costs no more than scattered ones.
#pragma once

#include "senders.cuh"

namespace tropical::cuda {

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

template <class T, int Length>
struct alignas(lesser<int>(sizeof(T) * Length, kVectorBytes)) Run {
  T entries[Length];
};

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
      indices.visit([&](const auto* typed) { read_one_batch<1, greater(2 * kLoads, 4)>(typed); });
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
      Run<T, Length> gradients[InFlight] = {};
      Run<Index, Length> ks[InFlight] = {};
#pragma unroll
      for (int i = 0; i < InFlight; ++i, gradient += stride, index += stride) {
        if (i * step >= left) continue;
        gradients[i] = *reinterpret_cast<const Run<T, Length>*>(gradient);
        ks[i] = *reinterpret_cast<const Run<Index, Length>*>(index);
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

}  // namespace tropical::cuda
