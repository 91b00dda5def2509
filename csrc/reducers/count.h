// Counts optima. An entry is a max_plus value, with the number of ways to reach it.
//
// torch_tropical/network/_count_task.py keeps feasible values within an eighth of the integer's
// range, and gives an infeasible entry half of its lowest. So no sum of two overflows.
#pragma once

#include "reducers/reducer.h"

namespace tropical {

template <class Integer>
struct Count {
  static constexpr const char* kName = "count";
  static constexpr bool kIdempotent = false;
  // Counts stay below this, so that a sum of their products cannot overflow between two settle()s.
  static constexpr unsigned kLimit = 1U << 28;

  using Number = Integer;
  using Ways = unsigned long long;

  struct alignas(2 * sizeof(Integer)) Entry {
    Integer value;
    Integer count;
  };
  using Value = Entry;

  struct State {
    Size value;
    Ways count;
  };

  // Counts are taken modulo this. With 0 they saturate, as those of 16 bits always must.
  Size modulus;

  TT_INLINE bool is_valid() const { return modulus >= 0 && modulus < kLimit; }
  static TT_INLINE Value read(Entry entry) { return entry; }
  static TT_INLINE Value one() { return {0, 1}; }
  static TT_INLINE State empty() { return {lowest<Integer>(), 0}; }

  static TT_INLINE void add(State& sum, const Value& x, const Value& y, int /*k*/) {
    using Wide = Widened<Integer>;
    const Wide value = x.value + y.value;
    const auto best = static_cast<Wide>(sum.value);
    const auto ways = static_cast<unsigned>(value < best ? 0 : Wide{x.count});
    const Ways kept = value > best ? 0 : sum.count;
    sum = {max(best, value), kept + Ways{ways} * static_cast<unsigned>(Wide{y.count})};
  }

  TT_INLINE void settle(State& sum) const {
    if (sum.count >> 62 != 0) sum.count = reduced(sum.count);
  }

  TT_INLINE void merge(State& sum, const State& other) const {
    const Ways kept = other.value > sum.value ? 0 : sum.count;
    sum = {max(sum.value, other.value), kept + (other.value < sum.value ? 0 : other.count)};
    settle(sum);
  }

  TT_INLINE Entry store(const State& sum) const {
    const auto value = static_cast<Integer>(sum.value);
    return {static_cast<Integer>(value < lowest<Integer>() / 4 ? lowest<Integer>() / 2 : value),
            static_cast<Integer>(reduced(sum.count))};
  }

  TT_INLINE Ways reduced(Ways count) const {
    const auto divisor = static_cast<unsigned>(modulus);
    if (divisor == 0) return min<Ways>(count, min<Size>(kLimit - 1, highest<Integer>()));
    return count < divisor ? count : count % divisor;
  }
};

}  // namespace tropical
