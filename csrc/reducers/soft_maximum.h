// A smooth maximum that needs no exponential, for heuristics that LogSumExp would slow down.
#pragma once

#include "reducers/reducer.h"

namespace tropical {

// A merge gives t log(exp(x / t) + exp(y / t)) to within t / 60, and the maximum itself where x and
// y lie over 11 t apart. Entries must be finite. S is double, or a vector of them.
template <class S>
struct SoftMaximum {
  using Entry = S;
  using Value = S;
  using State = S;
  static constexpr bool kIdempotent = false;

  explicit TT_INLINE SoftMaximum(double temperature)
      : at_tie_(kLogTwo * temperature), decay_(1 / (16 * at_tie_)) {}

  static TT_INLINE Value read(Entry entry) { return entry; }
  static TT_INLINE State empty() { return S{} - infinity<double>(); }
  TT_INLINE void add(State& state, Value x, Value y, int /*k*/) const { merge(state, x + y); }

  // The excess over the maximum falls as an eighth power. Its slope at a tie makes the whole
  // smooth.
  TT_INLINE void merge(State& state, State other) const {
    const S most = max(state, other);
    const S nearness = max<S>(1 - (most - min(state, other)) * decay_, S{});
    const S square = nearness * nearness;
    const S fourth = square * square;
    state = most + at_tie_ * fourth * fourth;
  }

  static TT_INLINE Entry store(State state) { return state; }

 private:
  static constexpr double kLogTwo = 0.6931471805599453;

  double at_tie_;
  double decay_;
};

}  // namespace tropical
