// The sum of a user's semiring that adds by logsumexp.
#pragma once

#include "reducers/log_sum_exp.h"

namespace tropical {

// Its states and normalizers are those of the log semiring. Only the terms differ.
template <class Scoring>
struct UserLogSumExp : LogSumExp<Scoring> {
  using Value = typename Scoring::Score;
  using State = LogSum<Value>;

  static TT_INLINE State first(Value x, Value y) {
    return State::of_term(Scoring::Operation::term(x, y), Value{});
  }

  static TT_INLINE void add(State& sum, Value x, Value y, typename Scoring::Index /*k*/) {
    sum.add_term(ExactSum<Value>{Scoring::Operation::term(x, y), Value{}});
  }
};

}  // namespace tropical
