// The best term of an output.
#pragma once

#include "core/scoring.h"
#include "reducers/reducer.h"

namespace tropical {

template <class Scoring>
struct Best {
  using Entry = typename Scoring::Entry;
  using Value = typename Scoring::Score;
  using State = Value;
  static constexpr bool kIdempotent = true;

  Scoring scoring;

  TT_INLINE Value read(Entry entry) const { return scoring.to_score(entry); }
  static TT_INLINE State empty() { return Scoring::start(); }

  TT_INLINE void add(State& best, Value x, Value y, typename Scoring::Index /*k*/) const {
    merge(best, scoring.term(x, y));
  }

  static TT_INLINE void merge(State& best, State other) { best = Scoring::add(best, other); }

  static TT_INLINE void include(State& best, Value addend) {
    best = beats(best, addend) ? best : addend;
  }

  static TT_INLINE Value score(State best) { return best; }
  TT_INLINE Entry store(State best) const { return scoring.from_score(best); }
};

}  // namespace tropical
