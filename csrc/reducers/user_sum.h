// The sum of a user's semiring that adds by a function.
#pragma once

#include "reducers/best.h"

namespace tropical {

// Best adds with Scoring::add, which here is the user's function.
template <class Scoring>
struct UserSum : Best<Scoring> {
  using Value = typename Scoring::Score;
  using Unrounded = Value;
  static constexpr bool kIdempotent = false;

  static TT_INLINE void include(Value& sum, Value addend) { Best<Scoring>::merge(sum, addend); }
  static TT_INLINE Unrounded unrounded(Value sum) { return sum; }
  static TT_INLINE Value restore(Unrounded sum) { return sum; }
};

// For a kernel in which one thread takes all terms. The error of a running float sum grows with
// its length, so this adds terms in groups, and then the groups' sums.
template <class Scoring>
struct CascadedUserSum : UserSum<Scoring> {
  using Value = typename Scoring::Score;

  struct State {
    Value total;
    Value group;
  };

  // There are then about as many groups as terms in each.
  static TT_INLINE Size terms_between_settling(Size terms) {
    Size length = 64;
    while (4 * length * length <= terms) length *= 2;
    return length;
  }

  static TT_INLINE State empty() { return {Scoring::start(), Scoring::start()}; }

  TT_INLINE void add(State& sum, Value x, Value y, typename Scoring::Index /*k*/) const {
    include(sum, this->scoring.term(x, y));
  }

  static TT_INLINE void settle(State& sum) { sum = {score(sum), Scoring::start()}; }
  static TT_INLINE void merge(State& sum, const State& other) { include(sum, score(other)); }
  static TT_INLINE void include(State& sum, Value x) { sum.group = Scoring::add(sum.group, x); }
  static TT_INLINE Value score(const State& sum) { return Scoring::add(sum.total, sum.group); }
  static TT_INLINE Value unrounded(const State& sum) { return score(sum); }
  TT_INLINE auto store(const State& sum) const { return this->scoring.from_score(score(sum)); }
};

}  // namespace tropical
