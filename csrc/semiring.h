// The semirings, and the rule that picks the winning term.
//
// Kernels only ever maximize. A semiring maps entries to scores, of which the larger is the better
// (to_score), multiplies scores, and maps the best one back (from_score). to_score, multiply and
// the comparisons below take scalars and the compiler's vector types alike.
#pragma once

#include "scalar.h"

namespace tropical {

struct MaxPlus {
  static constexpr const char* kName = "max_plus";
  // A result equal to the zero means "no path", and has no winning term.
  static constexpr bool kZeroIsNoPath = true;
  // If not, a term's derivative by either of its entries is 1.
  static constexpr bool kGradientReadsOperands = false;
  static constexpr bool kMultiplyIsAddition = true;

  template <class T>
  static TT_INLINE T zero() {
    return -infinity<T>();
  }
  template <class T>
  static TT_INLINE T to_score(T entry) {
    return entry;
  }
  template <class T>
  static TT_INLINE T from_score(T score) {
    return score;
  }
  template <class T>
  static TT_INLINE T multiply(T x, T y) {
    return x + y;
  }
};

struct MinPlus : MaxPlus {
  static constexpr const char* kName = "min_plus";

  template <class T>
  static TT_INLINE T zero() {
    return infinity<T>();
  }
  template <class T>
  static TT_INLINE T to_score(T entry) {
    return -entry;
  }
  template <class T>
  static TT_INLINE T from_score(T score) {
    return T(0) - score;  // Not -score: a distance of zero should not print as -0.
  }
};

struct MaxTimes : MaxPlus {
  static constexpr const char* kName = "max_times";
  static constexpr bool kZeroIsNoPath = false;
  static constexpr bool kGradientReadsOperands = true;
  static constexpr bool kMultiplyIsAddition = false;

  template <class T>
  static TT_INLINE T zero() {
    return T(0);
  }
  template <class T>
  static TT_INLINE T multiply(T x, T y) {
    return x * y;
  }
  template <class T>
  static TT_INLINE T derivative(T other_entry) {
    return other_entry;
  }
};

// A product names its semiring by the position in this list.
using Semirings = TypeList<MaxPlus, MinPlus, MaxTimes>;

template <class Semiring, class T>
TT_INLINE T score_of_term(T a_entry, T b_entry) {
  return Semiring::multiply(Semiring::to_score(a_entry), Semiring::to_score(b_entry));
}

// NOLINTBEGIN(misc-redundant-expression): comparing a value with itself tests for NaN.

// The tie rule: a later term takes over only if it is strictly better, or the first NaN.
template <class T>
TT_INLINE auto beats(T later, T earlier) {
  return ((later <= earlier) == 0) & (earlier == earlier);
}

// Whether a term accounts for `best`, the final score of its output.
template <class T>
TT_INLINE auto attains(T term, T best) {
  return (term == best) | (term != term);
}

// NOLINTEND(misc-redundant-expression)

template <class Semiring, class T>
TT_INLINE bool has_winner(T best) {
  return !Semiring::kZeroIsNoPath || best != -infinity<T>();
}

}  // namespace tropical
