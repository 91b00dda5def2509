// Decodes sequences of at most 32 states, forward and back, in one launch.
//
// Width lanes own a sequence, one state each. Alphas and transitions stay in registers as float64,
// and lanes talk by shuffles, so a step waits for no barrier. What the steps read from memory does
// not depend on their results, and is fetched ahead.
#include "chain/cuda/viterbi.h"
#include "platform/cuda/launch.cuh"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

constexpr int kWarpDecoderThreads = 64;

struct WarpDecoding : Decoding {
  unsigned char* predecessors;  // A lane reads only those that it wrote.
};

template <class T, int Width, bool VariesInTime>
class Lane {
 public:
  using Score = double;

  __device__ explicit Lane(const WarpDecoding& problem) : problem_(problem) {
    const Size thread = blockIdx.x * Size{kWarpDecoderThreads} + threadIdx.x;
    // Spare lanes only take part in the shuffles.
    has_sequence_ = thread / Width < problem.count;
    sequence_ = has_sequence_ ? thread / Width : 0;
    state_ = threadIdx.x % Width;
    has_state_ = has_sequence_ && state_ < problem.states;
    length_ = has_sequence_ ? problem.length(sequence_) : 0;
    longest_ = length_;
    for (int distance = Width; distance < kWarpSize; distance *= 2) {
      longest_ = max(longest_, __shfl_xor_sync(kWholeWarp, longest_, distance));
    }
  }

  // Returns the last alpha. That of a spare lane is -inf, and never wins.
  __device__ Score go_forward() const {
    constexpr int kChunk = VariesInTime        ? min(8, kWarpSize / Width)
                           : Width <= 4        ? 16
                           : Width < kWarpSize ? 8
                                               : 4;
    const Transitions& transitions = problem_.transitions;
    const T* const matrices = transitions.matrix<T>(sequence_, 1);
    Score alpha = has_state_ ? problem_.first_alpha<T, Score>(sequence_, state_) : lowest<T>();
    Score column[Width];
    T columns[VariesInTime ? kChunk : 1][Width];
    T emissions[kChunk] = {};
    T upcoming[kChunk] = {};
    fetch_emissions(1, upcoming);
#pragma unroll
    for (int i = 0; i < (VariesInTime ? kChunk : 1); ++i) fetch_column(1 + i, matrices, columns[i]);
    if constexpr (!VariesInTime) widen_column(columns[0], column);
    for (Size first = 1; first < longest_; first += kChunk) {
#pragma unroll
      for (int i = 0; i < kChunk; ++i) emissions[i] = upcoming[i];
      fetch_emissions(first + kChunk, upcoming);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        if constexpr (VariesInTime) {
          widen_column(columns[i], column);
          fetch_column(first + i + kChunk, matrices, columns[i]);
          prefetch(first + i + kChunk + kStepsPrefetched, matrices);
        }
        const auto best = best_predecessor(alpha, column);
        if (is_active(first + i)) {
          alpha = best.score + widen(emissions[i]);
          predecessor_at(first + i) = best.k;
        }
      }
    }
    return alpha;
  }

  __device__ void go_back(Score alpha) const {
    constexpr int kChunk = 32;
    if (has_state_) alpha += problem_.final.at<T>(sequence_, 0, state_);
    auto [best, state] = best_of_lanes<Width>(Winner<Score>{alpha, state_});
    const bool writes = has_sequence_ && state_ == 0;
    const Size path_length = problem_.conclude<T>(sequence_, length_, best, writes);
    Size* const path = problem_.paths + sequence_ * problem_.steps;
    for (Size last = longest_ - 1; last >= 0; last -= kChunk) {
      int predecessors[kChunk];
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        predecessors[i] = last - i > 0 && is_active(last - i) ? predecessor_at(last - i) : state_;
      }
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        if (writes && last - i >= 0 && last - i < path_length) path[last - i] = state;
        state = __shfl_sync(kWholeWarp, predecessors[i], state, Width);
      }
    }
    if (!has_sequence_) return;
    for (Size step = path_length + state_; step < problem_.steps; step += Width) {
      path[step] = kNoWinner;
    }
  }

 private:
  __device__ bool is_active(Size step) const { return has_state_ && step < length_; }

  __device__ unsigned char& predecessor_at(Size step) const {
    return problem_.predecessors[problem_.position(sequence_, step, state_)];
  }

  __device__ const T* own_emissions() const {
    const StateScores& all = problem_.emissions;
    return static_cast<const T*>(all.data) + sequence_ * all.sequence_stride +
           state_ * all.state_stride;
  }

  // They stay in their dtype, because widening them here would wait for the loads.
  template <int Chunk>
  __device__ void fetch_emissions(Size first, T (&emissions)[Chunk]) const {
    const T* const own = own_emissions();
#pragma unroll
    for (int i = 0; i < Chunk; ++i) {
      if (is_active(first + i)) emissions[i] = own[(first + i) * problem_.emissions.step_stride];
    }
  }

  __device__ void fetch_column(Size step, const T* matrices, T (&column)[Width]) const {
    const Transitions& all = problem_.transitions;
    const T* const entries = matrices + (step - 1) * all.step_stride + state_ * all.to_stride;
    const int rows = is_active(step) ? static_cast<int>(problem_.states) : 0;
#pragma unroll
    for (int from = 0; from < Width; ++from) {
      column[from] = from < rows ? entries[from * all.from_stride] : T{};
    }
  }

  static __device__ void widen_column(const T (&entries)[Width], Score (&column)[Width]) {
#pragma unroll
    for (int from = 0; from < Width; ++from) column[from] = widen(entries[from]);
  }

  // Registers hold too few matrices to hide the wait for memory. Each lane prefetches its diagonal
  // entry, which covers the matrix whether it is stored by rows or by columns.
  __device__ void prefetch(Size step, const T* matrices) const {
    if (!is_active(step)) return;
    const Transitions& all = problem_.transitions;
    prefetch_into_l2(matrices + (step - 1) * all.step_stride +
                     state_ * (all.from_stride + all.to_stride));
    prefetch_into_l2(own_emissions() + step * problem_.emissions.step_stride);
  }

  // A tournament, whose chain of dependent comparisons is short.
  template <int First = 0, int Count = Width>
  static __device__ Winner<Score> best_predecessor(Score alpha, const Score (&column)[Width]) {
    if constexpr (Count == 1) {
      return {__shfl_sync(kWholeWarp, alpha, First, Width) + column[First], First};
    } else {
      const auto earlier = best_predecessor<First, Count / 2>(alpha, column);
      const auto later = best_predecessor<First + Count / 2, Count / 2>(alpha, column);
      const bool wins = beats(later.score, earlier.score);
      return {wins ? later.score : earlier.score, wins ? later.k : earlier.k};
    }
  }

  static constexpr int kStepsPrefetched = 4;

  const WarpDecoding& problem_;
  Size sequence_;
  Size length_;
  Size longest_;  // In the warp.
  int state_;
  bool has_sequence_;
  bool has_state_;
};

template <class T, int Width, bool VariesInTime>
__global__ void __launch_bounds__(kWarpDecoderThreads)
    decode_by_lanes(const __grid_constant__ WarpDecoding problem) {
  const Lane<T, Width, VariesInTime> lane(problem);
  lane.go_back(lane.go_forward());
}

namespace {

template <class T, int Width = 2>
void launch_narrowest(const WarpDecoding& problem, void* stream) {
  if constexpr (Width < kMostStatesInWarp) {
    if (problem.states > Width) return launch_narrowest<T, 2 * Width>(problem, stream);
  }
  const auto kernel = problem.transitions.step_stride != 0 ? decode_by_lanes<T, Width, true>
                                                           : decode_by_lanes<T, Width, false>;
  launch_kernel(kernel, {ceil_div(problem.count * Width, kWarpDecoderThreads)}, kWarpDecoderThreads,
                stream, problem);
}

}  // namespace

void decode_in_warps(const Decoding& decoding, void* predecessors, void* stream) {
  const WarpDecoding problem{decoding, static_cast<unsigned char*>(predecessors)};
  visit_type(FloatTypes{}, static_cast<int>(decoding.dtype),
             [&]<class T>(T) { launch_narrowest<T>(problem, stream); });
}

}  // namespace tropical::cuda
