// Takes a recurrence through dense steps of at most 64 states.
//
// A lane owns a state, and keeps its column of the table in registers. The lanes of a run exchange
// their messages in shared memory. Up to 32 states they are of one warp, and wait for no barrier.
// What the steps read from memory does not depend on their results, and is fetched ahead.
#pragma once

#include "chain/cuda/warp.cuh"

namespace tropical::cuda {

constexpr int kFewStatesThreads = 64;
constexpr int kMostFewStates = kFewStatesThreads;

template <int Width>
constexpr int kLanesOfRun = Width <= kWarpSize ? Width : kFewStatesThreads;

// Varying is the type of the table's entries if they vary in time, and otherwise void.
template <class R, int Width, class Varying = void>
class Lane {
  using Lanes = chain::OneState<double>;
  using Inputs = typename R::template Inputs<Lanes>;
  static constexpr bool kTakesMaxima = R::Terms::kIdempotent;
  static constexpr bool kVaries = !is_same_v<Varying, void>;
  using Entry = conditional_t<kVaries, Varying, double>;
  // The steps that are fetched together. The quicker they are, the more it takes to hide the wait.
  static constexpr int kChunk = !kTakesMaxima        ? 1
                                : kVaries            ? min(8, kWarpSize / Width)
                                : Width < kWarpSize  ? 8
                                : Width == kWarpSize ? 4
                                                     : 2;

 public:
  static constexpr int kLanes = kLanesOfRun<Width>;

  __device__ explicit Lane(const R& recurrence)
      : recurrence_(recurrence), lanes_{static_cast<int>(threadIdx.x % kLanes)} {
    const Size number = (blockIdx.x * Size{kFewStatesThreads} + threadIdx.x) / kLanes;
    has_run_ = number < recurrence.runs();
    run_ = recurrence.run(has_run_ ? number : 0);
    most_turns_ = has_run_ ? run_.turns : -1;
    turns_ = lanes_.state < recurrence.sequences.states ? most_turns_ : -1;
    const chain::StateScores& all = recurrence.sequences.emissions;
    emission_ = {
        all.scores.address(all.row(run_.sequence, run_.first) + state() * all.state_stride),
        all.scores.is_wide};
    for (int distance = kLanes; distance < kWarpSize; distance *= 2) {
      most_turns_ = max(most_turns_, __shfl_xor_sync(kWholeWarp, most_turns_, distance));
    }
  }

  __device__ const chain::Run& run() const { return run_; }
  __device__ bool has_run() const { return has_run_; }
  __device__ int state() const { return lanes_.state; }
  __device__ Size most_turns() const { return most_turns_; }  // In the warp.
  // Spare lanes never are, but they take part in every exchange.
  __device__ bool is_active(Size turn) const { return turn <= turns_; }

  static __device__ void wait() { kLanes <= kWarpSize ? __syncwarp() : __syncthreads(); }

  // Returns the last value. With maxima it stores the best predecessor of each step after the
  // first, a row of the states apart, unless `predecessor` is null.
  __device__ double go_forward(unsigned char* predecessor = nullptr) {
    const int states = recurrence_.sequences.states;
    const Size last_kept = predecessor == nullptr ? -1 : turns_;
    const bool stores = recurrence_.values != nullptr && run_.records();
    const Size last_stored = stores ? turns_ - (run_.ends_sequence ? 0 : 1) : -1;
    double* stored = recurrence_.row(run_, run_.first) + state();
    Inputs inputs[kChunk] = {};
    Inputs upcoming[kChunk] = {};
    Entry columns[kVaries ? kChunk : 1][Width];
    fetch(1, upcoming);
#pragma unroll
    for (int i = 0; i < (kVaries ? kChunk : 1); ++i) fetch_column(1 + i, columns[i]);
    if (is_active(0)) {
      value_ = chain::first_value(recurrence_, run_, state());
      inputs[0] = recurrence_.fetch(lanes_, run_, run_.first);
    }
    if (last_stored >= 0) *stored = value_;
    publish(0, inputs[0]);
    for (Size first = 1; first <= most_turns_; first += kChunk) {
      const int active = turns_in_chunk(first, turns_);
      const int keeping = turns_in_chunk(first, last_kept);
      const int storing = turns_in_chunk(first, last_stored);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) inputs[i] = upcoming[i];
      fetch(first + kChunk, upcoming);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        const Size turn = first + i;
        const int parity = (kChunk % 2 == 0 ? 1 + i : turn) & 1;
        double column[Width];
        unrolled<Width>([&](int from) { column[from] = columns[kVaries ? i : 0][from]; });
        if constexpr (kVaries) {
          fetch_column(turn + kChunk, columns[i]);
          prefetch(turn + kChunk + kStepsPrefetched);
        }
        const auto terms = reduce(row_of(1 - parity).messages, column);
        if constexpr (kTakesMaxima) {
          const double next = recurrence_.from_table(lanes_, run_, 0, inputs[i], 0, terms.score);
          value_ = i < active ? next : value_;
          predecessor += states;
          if (i < keeping) *predecessor = terms.k;
        } else if (i < active) {
          advance(R::step_of(run_, turn), inputs[i], terms, row_of(1 - parity).values);
        }
        publish(parity, inputs[i]);
        stored += R::kDirection * recurrence_.step_stride;
        if (i < storing) *stored = value_;
      }
    }
    if (is_active(0) && !run_.records()) {
      run_.transfer[state()] = value_;
      if (lanes_.is_first()) run_.transfer[recurrence_.sequences.states] = shifts_so_far_;
    }
    return value_;
  }

 private:
  struct Row {
    double* messages;
    double* values;  // Only from_arcs reads these.
  };

  // Turns alternate between two rows, so each needs only one barrier.
  static __device__ Row row_of(int parity) {
    __shared__ __align__(kVectorBytes) double rows[2][kTakesMaxima ? 1 : 2][kFewStatesThreads];
    const unsigned first = threadIdx.x / kLanes * kLanes;
    return {rows[parity][0] + first, rows[parity][kTakesMaxima ? 0 : 1] + first};
  }

  // Tests against such a count are short enough to need no branch.
  static __device__ int turns_in_chunk(Size first, Size last) {
    return static_cast<int>(max<Size>(min<Size>(last - first + 1, kChunk), 0));
  }

  __device__ void advance(Size step, const Inputs& inputs, double sum, const double* before) {
    value_ = R::trusts(sum, inputs)
                 ? recurrence_.from_table(lanes_, run_, step, inputs, shift_, sum)
                 : from_arcs_instead(recurrence_, run_, step, state(), shift_, before);
    if constexpr (R::kLowers) shifts_so_far_ += shift_;
  }

  __device__ void publish(int parity, const Inputs& inputs) {
    if constexpr (R::kLowers) shift_ = R::shift_of(peak());
    const Row row = row_of(parity);
    row.messages[state()] = R::message(R::outgoing(value_, inputs), shift_);
    if constexpr (!kTakesMaxima) row.values[state()] = value_;
    wait();
  }

  __device__ double peak() const {
    if constexpr (kLanes < kWarpSize) {
      double best = value_;
#pragma unroll
      for (int distance = 1; distance < kLanes; distance *= 2) {
        best = maximum(best, __shfl_xor_sync(kWholeWarp, best, distance));
      }
      return best;
    } else if constexpr (kLanes == kWarpSize) {
      return peak_of_warp(value_);
    } else {
      __shared__ double of_warps[2];
      const double own = peak_of_warp(value_);
      if (lane_id() == 0) of_warps[warp_id()] = own;
      __syncthreads();
      return maximum(of_warps[0], of_warps[1]);
    }
  }

  // Takes the chunks in order. A step of maxima is too short to work out an address from its
  // number.
  __device__ void fetch(Size first, Inputs (&inputs)[kChunk]) {
    const int active = turns_in_chunk(first, turns_);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if constexpr (kTakesMaxima) {
        emission_.data = emission_.address(recurrence_.sequences.emissions.step_stride);
        if (i < active) inputs[i] = {Lanes{0}.fetch(emission_, 0, 0)};
      } else if (i < active) {
        inputs[i] = recurrence_.fetch(lanes_, run_, R::step_of(run_, first + i));
        prefetch_inputs(recurrence_, run_, min(first + kStepsPrefetched, turns_), state());
      }
    }
  }

  __device__ Size column_of(Size turn) const {
    const chain::Table& table = recurrence_.table;
    return table.matrix(run_.family, R::later(R::step_of(run_, turn))) + table.entry(0, state());
  }

  // Entries that vary stay in their dtype, because widening them here would wait for the loads.
  __device__ void fetch_column(Size turn, Entry (&column)[Width]) const {
    const chain::Table& table = recurrence_.table;
    const int rows = is_active(turn) ? table.states : 0;
    const auto load = [&](const auto* entries) {
#pragma unroll
      for (int from = 0; from < Width; ++from, entries += table.from_stride) {
        column[from] = from < rows ? *entries : 0;
      }
    };
    if (!kVaries && kTakesMaxima && !table.scores.is_wide) {
      load(table.scores.template as<float>() + column_of(turn));
    } else {
      load(table.scores.template as<Entry>() + column_of(turn));
    }
  }

  // Registers hold too few matrices to hide the wait for memory. Each lane prefetches its diagonal
  // entry, which covers the matrix whether it is stored by rows or by columns.
  __device__ void prefetch(Size turn) const {
    if (!is_active(turn)) return;
    const chain::Table& table = recurrence_.table;
    prefetch_into_l2(table.scores.template as<Entry>() + column_of(turn) +
                     state() * table.from_stride);
    prefetch_inputs(recurrence_, run_, turn, state());
  }

  // A tournament, whose chain of dependent operations is short.
  template <int First = 0, int Count = Width>
  static __device__ auto reduce(const double* messages, const double (&column)[Width]) {
    if constexpr (Count == 2) {
      const auto [earlier, later] = load_vector(messages + First).entries;
      if constexpr (kTakesMaxima) {
        return better(Winner<double>{earlier + column[First], First},
                      {later + column[First + 1], First + 1});
      } else {
        return earlier * column[First] + later * column[First + 1];
      }
    } else {
      constexpr int kHalf = (Count + 2) / 4 * 2;
      const auto earlier = reduce<First, kHalf>(messages, column);
      const auto later = reduce<First + kHalf, Count - kHalf>(messages, column);
      if constexpr (kTakesMaxima) {
        return better(earlier, later);
      } else {
        return earlier + later;
      }
    }
  }

  static __device__ Winner<double> better(Winner<double> earlier, Winner<double> later) {
    const bool wins = beats(later.score, earlier.score);
    return {wins ? later.score : earlier.score, wins ? later.k : earlier.k};
  }

  static constexpr int kStepsPrefetched = 4;

  const R& recurrence_;
  Lanes lanes_;
  chain::Run run_;
  Size turns_;
  Size most_turns_;
  bool has_run_;
  chain::Floats emission_;  // The last that was fetched.
  double value_ = R::zero();
  double shift_ = 0;
  double shifts_so_far_ = 0;
};

// Calls launch<Width>(blocks) with the narrowest of the widths that holds the states.
template <int Width, int... Wider, class R, class Launch>
void with_narrowest_width(const R& recurrence, const Launch& launch) {
  if constexpr (sizeof...(Wider) > 0) {
    if (recurrence.sequences.states > Width) {
      return with_narrowest_width<Wider...>(recurrence, launch);
    }
  }
  launch.template operator()<Width>(
      Grid{ceil_div(recurrence.runs() * kLanesOfRun<Width>, kFewStatesThreads)});
}

}  // namespace tropical::cuda
