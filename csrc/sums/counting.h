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
  using Count = unsigned long long;
  struct Sum {
    Size value;
    Count count;
  };

  const Left* a;
  const Left* b;  // If null, the semiring's one.
  Left* values;
  unsigned modulus;  // With 0, counts saturate just below the limit instead.

  TT_INLINE Left left(const Offsets& at) const { return a[at[kA]]; }
  TT_INLINE Left right(const Offsets& at) const { return entry_or(b, at[kB], Left{0, 1}); }
  static TT_INLINE Sum empty() { return {lowest<Integer>(), 0}; }

  static TT_INLINE void add(Sum& sum, Own /*own*/, const Left& x, const Left& y) {
    offer(sum, x.value + y.value,
          Count{static_cast<unsigned>(x.count)} * static_cast<unsigned>(y.count));
  }
  TT_INLINE void settle(Sum& sum) const {
    if (sum.count >> 62 != 0) sum.count = reduced(sum.count);
  }
  TT_INLINE void merge(Sum& sum, const Sum& other) const {
    offer(sum, static_cast<Integer>(other.value), other.count);
    settle(sum);
  }

  TT_INLINE void store(const Offsets& at, const Sum& sum) const {
    const auto value = static_cast<Integer>(sum.value);
    values[at[kOutput]] = {value < lowest<Integer>() / 4 ? lowest<Integer>() / 2 : value,
                           static_cast<Integer>(reduced(sum.count))};
  }

 private:
  static TT_INLINE void offer(Sum& sum, Integer value, Count count) {
    const auto best = static_cast<Integer>(sum.value);
    sum = {greater(best, value), (value > best ? 0 : sum.count) + (value < best ? 0 : count)};
  }

  TT_INLINE Count reduced(Count count) const {
    if (modulus == 0) return lesser<Count>(count, kCountLimit - 1);
    return count < modulus ? count : count % modulus;
  }
};

}  // namespace tropical::sums
