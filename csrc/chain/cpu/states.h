// The Lanes of chain/recurrence.h as a vector of consecutive states. See platform/cpu/simd.h.
#pragma once

#include "chain/recurrence.h"
#include "platform/cpu/vector_exp_log.h"

namespace tropical::cpu {
namespace {

// Spare lanes repeat the last state, so no load, store or test needs a mask.
template <class Score>
struct States {
  using Value = Vector<Score>;
  using Fetched = Value;
  static constexpr int kCount = kLanes<Score>;

  int first;
  int last;

  static TT_INLINE States from(int first, int states) {
    return {first, min(first + kCount, states) - 1};
  }

  TT_INLINE int state(int lane) const { return min(first + lane, last); }
  TT_INLINE bool is_full() const { return last - first == kCount - 1; }
  TT_INLINE bool is_first() const { return first == 0; }
  static TT_INLINE bool all(auto truths) { return bits(truths) == (1ULL << kCount) - 1; }

  template <class T>
  TT_INLINE Value load(const T* row, Size stride = 1) const {
    if (first == last) return broadcast<Score>(row[first * stride]);
    if (stride == 1 && is_full()) {
      return __builtin_convertvector((cpu::load<T, kCount>(row + first)), Value);
    }
    return __builtin_convertvector(gather(row, stride), Value);
  }

  TT_INLINE void store(Score* row, Value value, Size stride = 1) const {
    if (stride == 1 && is_full()) return cpu::store(row + first, value);
#pragma GCC unroll 16
    for (int lane = 0; lane < kCount; ++lane) row[state(lane) * stride] = value[lane];
  }

  TT_INLINE Value fetch(chain::Floats all, Size row, Size stride) const {
    if constexpr (is_same_v<Score, double>) {
      if (all.is_wide) return load(all.as<double>() + row, stride);
    }
    return load(all.as<float>() + row, stride);
  }

  static TT_INLINE Value value_of(Value fetched, chain::Floats /*all*/) { return fetched; }

  // Whether for_each_arc can take these states together.
  TT_INLINE bool have_like_arcs(const chain::Transitions& transitions) const {
    if (transitions.pattern != chain::Pattern::kBanded) {
      return transitions.pattern == chain::Pattern::kDense;
    }
    return first >= transitions.highest_offset &&
           last - transitions.lowest_offset < transitions.states;
  }

  template <class Visit>
  TT_INLINE void for_each_arc(const chain::Transitions& transitions, Size matrix,
                              const Visit& visit) const {
    const chain::Floats scores = transitions.scores;
    const Size origin = matrix + transitions.origin;
    const Size from_stride = transitions.from_stride;
    const Size to_stride = transitions.to_stride;
    if (transitions.pattern == chain::Pattern::kDense) {
      for (int from = 0, end = transitions.states; from < end; ++from) {
        const Size row = origin + from * from_stride;
        __builtin_prefetch(scores.address(row + first * to_stride + transitions.step_stride));
        visit(States{from, from}, fetch(scores, row, to_stride), false);
      }
      return;
    }
    for (int offset = transitions.highest_offset, end = transitions.lowest_offset; offset >= end;
         --offset) {
      visit(States{first - offset, last - offset},
            fetch(scores, origin - offset * from_stride, from_stride + to_stride), false);
    }
  }

 private:
  template <class T, class... Entries>
  TT_INLINE Vector<T, kCount> gather(const T* row, Size stride, Entries... entries) const {
    if constexpr (sizeof...(Entries) == kCount) {
      return Vector<T, kCount>{entries...};
    } else {
      return gather(row, stride, entries..., row[state(sizeof...(Entries)) * stride]);
    }
  }
};

}  // namespace
}  // namespace tropical::cpu
