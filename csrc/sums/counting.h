// The counting product: each entry is a max_plus value, with the number of ways to reach it.
//
// torch_tropical/network/_counting.py keeps feasible values within an eighth of the integer's
// range, and gives an infeasible entry half of its lowest. So no sum of two overflows.
#pragma once

#include "arrays.h"
#include "rule.h"

namespace tropical::sums {

// Counts stay below this, so that the products between two settlings cannot overflow a sum.
constexpr unsigned kCountLimit = 1U << 28;

template <class Integer>
struct alignas(2 * sizeof(Integer)) Counted {
  Integer value;
  Integer count;
};

template <class Integer>
struct CountingRule : RuleDefaults {
  using Left = Counted<Integer>;
  using Right = Left;
  using Value = Widened<Integer>;
  using Count = unsigned long long;
  struct Sum {
    Size value;
    Count count;
  };

  const Left* a;
  const Left* b;  // If null, the semiring's one.
  Left* values;
  unsigned modulus;  // With 0, counts saturate instead. Otherwise they are not of 16 bits.

  TT_INLINE Left left(const Offsets& at) const { return a[at[kA]]; }
  TT_INLINE Left right(const Offsets& at) const { return entry_or(b, at[kB], Left{0, 1}); }
  static TT_INLINE Sum empty() { return {lowest<Integer>(), 0}; }

  static TT_INLINE void add(Sum& sum, Own /*own*/, const Left& x, const Left& y) {
    const Value value = x.value + y.value;
    const auto best = static_cast<Value>(sum.value);
    const auto ways = static_cast<unsigned>(value < best ? 0 : Value{x.count});
    const Count kept = value > best ? 0 : sum.count;
    sum = {greater(best, value), kept + Count{ways} * static_cast<unsigned>(Value{y.count})};
  }
  TT_INLINE void settle(Sum& sum) const {
    if (sum.count >> 62 != 0) sum.count = reduced(sum.count);
  }
  TT_INLINE void merge(Sum& sum, const Sum& other) const {
    const Count kept = other.value > sum.value ? 0 : sum.count;
    sum = {greater(sum.value, other.value), kept + (other.value < sum.value ? 0 : other.count)};
    settle(sum);
  }

  TT_INLINE void store(const Offsets& at, const Sum& sum) const {
    const auto value = static_cast<Integer>(sum.value);
    values[at[kOutput]] = {
        static_cast<Integer>(value < lowest<Integer>() / 4 ? lowest<Integer>() / 2 : value),
        static_cast<Integer>(reduced(sum.count))};
  }

 private:
  TT_INLINE Count reduced(Count count) const {
    if (modulus == 0)
      return lesser<Count>(count, lesser<Value>(kCountLimit - 1, highest<Integer>()));
    return count < modulus ? count : count % modulus;
  }
};

}  // namespace tropical::sums
