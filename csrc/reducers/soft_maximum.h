// A smooth maximum that needs no exponential, for heuristics that LogSumExp would slow down.
#pragma once

#include "core/exp_log.h"

namespace tropical {

// A merge gives t log(exp(x / t) + exp(y / t)) to within t / 60, and the maximum itself where x and
// y lie over 11 t apart. Entries must be finite. S is double, or a vector of them. Of a reducer it
// has only what the bound's messages use.
template <class S>
struct SoftMaximum {
  using State = S;

  explicit TT_INLINE SoftMaximum(double temperature)
      : at_tie_(kLogTwo * temperature), decay_(1 / (16 * at_tie_)) {}

  // The excess over the maximum falls as an eighth power. Its slope at a tie makes the whole
  // smooth.
  TT_INLINE void merge(State& state, State other) const {
    const S most = max(state, other);
    const S nearness = max<S>(1 - (most - min(state, other)) * decay_, S{});
    const S square = nearness * nearness;
    const S fourth = square * square;
    state = most + at_tie_ * fourth * fourth;
  }

 private:
  double at_tie_;
  double decay_;
};

}  // namespace tropical
