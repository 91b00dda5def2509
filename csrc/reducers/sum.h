// Ordinary sums, for gradients. Their kernels form the terms, so these have no `add`.
#pragma once

#include "reducers/reducer.h"

namespace tropical {

template <class T>
struct Sum {
  using State = Widened<T>;

  static TT_INLINE void merge(State& sum, State other) { sum += other; }
  static TT_INLINE T store(State sum) { return narrow<T>(sum); }
};

// Kahan summation by blocks. A few terms are added plainly to `recent`, and settle() moves them
// into the sum. What that rounds away starts the next block.
template <class S>
struct Compensated {
  S sum;
  S recent;

  TT_INLINE void settle() {
    const S next = total();
    recent -= next - sum;
    sum = next;
  }

  TT_INLINE void add(S amount) {
    recent += amount;
    settle();
  }

  TT_INLINE S total() const { return sum + recent; }
};

template <class S>
struct CompensatedSum {
  using State = Compensated<S>;

  static TT_INLINE State empty() { return {}; }
  static TT_INLINE void settle(State& sum) { sum.settle(); }
  static TT_INLINE void merge(State& sum, const State& other) { sum.add(other.total()); }
};

}  // namespace tropical
