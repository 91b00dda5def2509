// The kernel for a network's narrow steps. A task owns a run of neighbouring outputs. For each k it
// gathers their entries into two buffers, through tables that all runs share, and reduces those in
// a loop that the compiler vectorizes.
#pragma once

#include <algorithm>
#include <array>

#include "network/narrow_step.h"

namespace tropical::cpu {

constexpr int kLongestRun = 256;
constexpr int kShortestBufferedRun = 8;

// Where the outputs of a run find their entries in one input.
struct StepTable {
  std::array<Size, kLongestRun> offsets;
  bool is_constant = true;
  bool is_contiguous = true;

  void repeat(int length, int times, Size stride) {
    if (times == 1) return;
    is_constant = is_constant && stride == 0;
    is_contiguous = is_contiguous && stride == length;
    for (int i = length; i < length * times; ++i) offsets[i] = offsets[i - length] + stride;
  }

  template <class Scoring, class T, class Score>
  void read(Scoring scoring, const T* first, int length, Score* scores) const {
    if (is_constant) {
      std::fill_n(scores, length, scoring.to_score(*first));
    } else if (is_contiguous) {
      for (int i = 0; i < length; ++i) scores[i] = scoring.to_score(first[i]);
    } else {
      for (int i = 0; i < length; ++i) scores[i] = scoring.to_score(first[offsets[i]]);
    }
  }
};

// A run covers the innermost axes whole, and a part of the next one.
struct StepRuns {
  StepTable a;
  StepTable b;
  int longest = 1;
  Size period = 1;  // The outputs of all the axes that a run touches.

  explicit StepRuns(const network::NarrowStep& step) {
    a.offsets[0] = b.offsets[0] = 0;
    for (int axis = 0; axis < step.outputs.rank && longest == period; ++axis) {
      const auto [size, stride] = step.outputs.axes[axis];
      const int times = static_cast<int>(min<Size>(size, kLongestRun / longest));
      a.repeat(longest, times, stride[kA]);
      b.repeat(longest, times, stride[kB]);
      longest *= times;
      period *= size;
    }
  }
};

template <class Scoring>
void fold_run(bool minimizes, const network::NarrowStep& step, const StepRuns& runs, Size first,
              int length) {
  using T = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  Scoring scoring{};
  scoring.minimizes = minimizes;
  const ReducerOf<Scoring, true> reducer{scoring};
  const auto start = step.outputs.locate(first);
  const T* const a = static_cast<const T*>(step.buffers.a) + start[kA];
  const T* const b = static_cast<const T*>(step.buffers.b) + start[kB];
  const Indices& indices = step.buffers.indices;
  Score best[kLongestRun];
  int winners[kLongestRun];
  std::fill_n(best, length, Scoring::start());
  std::fill_n(winners, length, 0);
  const auto add = [&](int i, Score x, Score y, int k) {
    if constexpr (kHasIndex<ReducerOf<Scoring, true>>) {
      Winner<Score> state{best[i], winners[i]};
      reducer.add(state, x, y, k);
      best[i] = state.score;
      winners[i] = state.k;
    } else {
      reducer.add(best[i], x, y, k);
    }
  };
  for (int k = 0; k < step.k.size; ++k) {
    const T* const a_at_k = a + k * step.k.stride[kA];
    const T* const b_at_k = b + k * step.k.stride[kB];
    if (length < kShortestBufferedRun) {
      for (int i = 0; i < length; ++i) {
        const Score x = scoring.to_score(a_at_k[runs.a.offsets[i]]);
        add(i, x, scoring.to_score(b_at_k[runs.b.offsets[i]]), k);
      }
      continue;
    }
    Score x[kLongestRun];
    Score y[kLongestRun];
    runs.a.read(scoring, a_at_k, length, x);
    runs.b.read(scoring, b_at_k, length, y);
    for (int i = 0; i < length; ++i) add(i, x[i], y[i], k);
  }

  T* const values = static_cast<T*>(step.buffers.values) + first;
  for (int i = 0; i < length; ++i) values[i] = scoring.from_score(best[i]);
  const auto store = [&](auto* all) { std::copy_n(winners, length, all + first); };
  if (indices.bytes == 1) {
    store(static_cast<unsigned char*>(indices.data));
  } else if (indices.data != nullptr) {
    indices.visit(store);
  }
}

}  // namespace tropical::cpu
