// What a term is worth, and the rule that picks the winning one.
//
// Kernels only ever maximize scores. A semiring that minimizes reverses the order of its entries as
// they are read. That is a run-time matter, so a semiring and its mirror image share their kernels.
#pragma once

#include "semiring.h"

namespace tropical {

// NOLINTBEGIN(misc-redundant-expression): comparing a value with itself tests for NaN.

// The tie rule: a later term takes over only if it is strictly better, or the first NaN.
template <class S>
TT_INLINE auto beats(S later, S earlier) {
  return ((later <= earlier) == 0) & (earlier == earlier);
}

// Whether a term accounts for `best`, the final score of its output.
template <class S>
TT_INLINE auto attains(S term, S best) {
  return (term == best) | (term != term);
}

// NOLINTEND(misc-redundant-expression)

template <class Multiply, class T>
struct Scoring {
  using Operation = Multiply;
  using Entry = T;
  using Score = Widened<T>;

  bool minimizes;

  // Integers are complemented, because the lowest one cannot be negated.
  TT_INLINE Score to_score(T entry) const {
    if constexpr (kIsFloat<T>) {
#ifdef __CUDA_ARCH__
      // A select would compete with the maximum for its pipe.
      if constexpr (kSame<Score, float>) return widen(entry) * (minimizes ? -1.0F : 1.0F);
#endif
      return minimizes ? -widen(entry) : widen(entry);
    } else {
      return widen(entry) ^ -carry();
    }
  }

  TT_INLINE T from_score(Score score) const {
    if constexpr (kIsFloat<T>) {
      // Not -score: a distance of zero should not print as -0.
      return narrow<T>(minimizes ? Score(0) - score : score);
    } else {
      return narrow<T>(score ^ -carry());
    }
  }

  // What a sum of two integer scores lacks: ~(x + y) is ~x + ~y + 1.
  TT_INLINE Score carry() const { return minimizes ? 1 : 0; }

  // The score of a term, rounded or saturated to T.
  TT_INLINE Score term(Score x, Score y) const {
    if constexpr (kSame<Operation, Lesser> || kSame<Operation, UserOperation>) {
      return Operation::apply(x, y);
    } else if constexpr (kIsFloat<T>) {
      return widen(narrow<T>(Operation::apply(x, y)));
    } else if constexpr (kSame<Operation, Plus>) {
      return saturate(absorbing(x) + carry() + absorbing(y));
    } else {
      return saturate(Operation::apply(Exact{x}, Exact{y}));
    }
  }

  // An output's score before its first term.
  static TT_INLINE Score start() {
    if constexpr (kSums<Operation>) {
      return Operation::template zero<Score>();
    } else {
      return lowest<T>();
    }
  }

  static TT_INLINE bool has_winner(Score best) {
    return !Operation::kZeroIsNoPath || best != lowest<T>();
  }

  // The product of no terms.
  TT_INLINE T zero() const { return from_score(Operation::kZeroIsNoPath ? lowest<T>() : Score(0)); }

 private:
  // Holds any sum or product of two integers.
  using Exact = Either<(sizeof(T) < 4), int, Either<sizeof(T) == 4, long long, __int128>>;

  // The zero becomes so low that any sum with it saturates back to it.
  static TT_INLINE Exact absorbing(Score x) {
    return x == lowest<T>() ? Exact{lowest<T>()} * 4 : Exact{x};
  }

  static TT_INLINE Score saturate(Exact x) {
    return static_cast<Score>(greater<Exact>(lesser<Exact>(x, highest<T>()), lowest<T>()));
  }
};

}  // namespace tropical
