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

  // From the first state to that of a lane.
  TT_INLINE int distance(int lane) const { return min(lane, last - first); }
  TT_INLINE bool is_full() const { return last - first == kCount - 1; }
  TT_INLINE bool is_first() const { return first == 0; }
  static TT_INLINE bool all(auto truths) { return bits(truths) == (1ULL << kCount) - 1; }

  template <class T>
  TT_INLINE Value load(const T* row, Size stride = 1) const {
    if (first == last) return broadcast<Score>(row[first * stride]);
    if (stride == 1 && is_full()) {
      return __builtin_convertvector((cpu::load<T, kCount>(row + first)), Value);
    }
    if constexpr (is_same_v<T, Score>) {
      // As the parts of normalizers are.
      if (__builtin_constant_p(stride) && stride == 3 && is_full())
        return every_third(row + first * 3);
    }
    return __builtin_convertvector(gather(row + first * stride, stride), Value);
  }

  TT_INLINE void store(Score* row, Value value, Size stride = 1) const {
    if (stride == 1 && is_full()) return cpu::store(row + first, value);
#pragma GCC unroll 16
    for (int lane = 0; lane < kCount; ++lane)
      (row + first * stride)[distance(lane) * stride] = value[lane];
  }

  TT_INLINE Value fetch(chain::Floats all, Size row, Size stride) const {
    if constexpr (is_same_v<Score, double>) {
      if (all.is_wide) return load(all.as<double>() + row, stride);
    }
    return load(all.as<float>() + row, stride);
  }

  static TT_INLINE Value value_of(Value fetched, chain::Floats /*all*/) { return fetched; }

  TT_INLINE bool holds(int state) const { return first <= state && state <= last; }

  TT_INLINE bool lie_within_band(const chain::Transitions& transitions) const {
    return transitions.pattern == chain::Pattern::kBanded && first >= transitions.highest_offset &&
           last < transitions.states + min(transitions.lowest_offset, 0);
  }

  // The nearest states that for_each_arc can take together, since no edge cuts their arcs short.
  // There may be none.
  TT_INLINE States with_like_arcs(const chain::Transitions& transitions) const {
    if (transitions.pattern == chain::Pattern::kDense) return *this;
    if (transitions.pattern == chain::Pattern::kListed) return {0, -1};
    const int lowest = max(transitions.highest_offset, 0);
    const int end = transitions.states + min(transitions.lowest_offset, 0);
    return from(max(min(first, end - kCount), lowest), end);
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
  static constexpr int in_first_two(int lane) { return min(3 * lane, 2 * kCount - 1); }
  static constexpr int in_all_three(int lane) {
    return 3 * lane < 2 * kCount ? lane : 3 * lane + 2 - kCount;
  }

  // The last load ends with the last entry.
  static TT_INLINE Value every_third(const Score* entries) {
    const Value most =
        shuffle<in_first_two>(cpu::load<Score>(entries), cpu::load<Score>(entries + kCount));
    return shuffle<in_all_three>(most, cpu::load<Score>(entries + 2 * kCount - 2));
  }

  template <class T, class... Entries>
  TT_INLINE Vector<T, kCount> gather(const T* row, Size stride, Entries... entries) const {
    if constexpr (sizeof...(Entries) == kCount) {
      return Vector<T, kCount>{entries...};
    } else {
      return gather(row, stride, entries..., row[distance(sizeof...(Entries)) * stride]);
    }
  }
};

}  // namespace
}  // namespace tropical::cpu
