// The log semiring's sum, which is exact to rounding however large or many its terms are.
#pragma once

#include "core/exp_log.h"
#include "reducers/sum.h"

namespace tropical {

// NOLINTBEGIN(misc-redundant-expression): comparing a value with itself tests for NaN.

// x + y exactly (Knuth's TwoSum). At 1e6 a rounded term would be 3% off in its weight.
template <class S>
struct ExactSum {
  S high;
  S low;

  // The low part of an infinite sum is NaN.
  static TT_INLINE ExactSum of_finite(S x, S y) {
    const S high = x + y;
    const S part = high - x;
    return {high, (x - (high - part)) + (y - part)};
  }

  static TT_INLINE ExactSum of(S x, S y) {
    const auto [high, low] = of_finite(x, y);
    return {high, select<S>(low == low, low, S{})};
  }

  // Equal infinities count as equal numbers.
  TT_INLINE S minus(ExactSum other) const {
    const S gap = high - other.high;
    return (select<S>(high == other.high, S{}, gap) + low) - other.low;
  }

  // Whether exp(x + y - this) is 0, allowing for the rounding of both sums.
  TT_INLINE bool makes_negligible(S x, S y) const {
    return magnitude(high) * S(0x1p-21) + (x + y - high) < kLeastExponent<S>;
  }
};

// A term's weight in its output is exp(term - shift) / sum. Weights from the rounded output would
// not add up to 1.
template <class S>
struct Normalizer {
  ExactSum<S> shift;
  S sum;

  TT_INLINE S value() const { return shift.high + (shift.low + logarithm(sum)); }
  TT_INLINE bool is_zero() const { return (shift.high == -infinity<S>()) & (sum == sum); }
};

// A running sum of exponentials, whose logarithm is shift + log(scaled).
template <class S>
struct LogSum {
  ExactSum<S> shift;
  Compensated<S> scaled;

  static TT_INLINE LogSum empty() {
    return {{constant<S>(-infinity<NumberOf<S>>()), S{}}, {S{}, S{}}};
  }

  static TT_INLINE LogSum of_term(S x, S y) {
    const auto term = ExactSum<S>::of(x, y);
    return {term, {select<S>(term.high == term.high, constant<S>(1), term.high), S{}}};
  }

  TT_INLINE void add(ExactSum<S> term, S times = constant<S>(1)) {
    // A shift that followed every new maximum would add up the roundings of all its moves.
    constexpr NumberOf<S> kSlack = 2;
    const S one = constant<S>(1);
    const S gap = term.minus(shift);
    const auto moves = gap > kSlack;
    const S below = select(moves, -gap, gap);
    const S ratio = is_same_v<S, double> ? branchless_exponential(below) : quick_exponential(below);
    const S kept = select<S>(moves, ratio, one);
    shift = {select(moves, term.high, shift.high), select(moves, term.low, shift.low)};
    scaled = {scaled.sum * kept, scaled.recent * kept + select<S>(moves, one, ratio) * times};
  }

  TT_INLINE void add_term(S x, S y) { add_term(ExactSum<S>::of(x, y)); }

  // A GPU gains from a branch: few terms lie so far above the shift that it must move.
  TT_INLINE void add_term(ExactSum<S> term) {
#ifdef __CUDA_ARCH__
    constexpr S kWidestGap = 16;
    if (const S gap = ((term.high - shift.high) + term.low) - shift.low; gap <= kWidestGap) {
      scaled.recent += quick_exponential(gap);
      return;
    }
#endif
    add(term);
  }

  TT_INLINE void merge(const Normalizer<S>& other) {
    add(other.shift, other.sum);
    scaled.settle();
  }

  TT_INLINE Normalizer<S> normalizer() const { return {shift, scaled.total()}; }
};

// NOLINTEND(misc-redundant-expression)

template <class Scoring>
struct LogSumExp {
  using Entry = typename Scoring::Entry;
  using Value = typename Scoring::Score;
  using State = LogSum<Value>;
  using Unrounded = Normalizer<Value>;
  static constexpr bool kIdempotent = false;

  Scoring scoring;  // Only its types matter.

  static TT_INLINE Value read(Entry entry) { return widen(entry); }
  static TT_INLINE Value one() { return 0; }
  static TT_INLINE State empty() { return State::empty(); }
  static TT_INLINE State first(Value x, Value y) { return State::of_term(x, y); }

  static TT_INLINE void add(State& sum, Value x, Value y, typename Scoring::Index /*k*/) {
    sum.add_term(x, y);
  }

  static TT_INLINE void settle(State& sum) { sum.scaled.settle(); }
  static TT_INLINE void merge(State& sum, const State& other) { sum.merge(other.normalizer()); }
  static TT_INLINE void include(State& sum, Value addend) { sum.add({addend, Value{}}); }
  static TT_INLINE Value score(const State& sum) { return sum.normalizer().value(); }
  static TT_INLINE Entry store(const State& sum) { return narrow<Entry>(score(sum)); }
  static TT_INLINE Unrounded unrounded(const State& sum) { return sum.normalizer(); }
  static TT_INLINE State restore(const Unrounded& sum) { return {sum.shift, {sum.sum, 0}}; }
};

}  // namespace tropical
