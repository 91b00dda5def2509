// A semiring's arithmetic on scores, and the tie rule that picks the winning term.
//
// Kernels only ever maximize scores. A semiring that minimizes reverses the order of its entries as
// they are read. That is a run-time matter, so a semiring and its mirror image share their kernels.
#pragma once

#include "core/semiring.h"

namespace tropical {

// NOLINTBEGIN(misc-redundant-expression): comparing a value with itself tests for NaN.

// The tie rule: a later term takes over only if it is strictly better, or the first NaN.
template <class S>
TT_INLINE auto beats(S later, S earlier) {
  return ((later <= earlier) == 0) & (earlier == earlier);
}

// Whether a term equals `best`, the final score of its output, or is the NaN that made it NaN.
template <class S>
TT_INLINE auto attains(S term, S best) {
  return (term == best) | (term != term);
}

// NOLINTEND(misc-redundant-expression)

#if __CUDA_ARCH__ >= 800
template <class Score>
constexpr bool kHasMaximum = !is_same_v<Score, double>;  // As one instruction that keeps NaN.
#else
template <class Score>
constexpr bool kHasMaximum = !kIsFloat<Score>;
#endif

// NaN if either score is.
template <class Score>
TT_INLINE Score maximum(Score best, Score term) {
#ifdef __CUDA_ARCH__
  if constexpr (kHasMaximum<Score> && kIsFloat<Score>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(best) : "f"(term));
    return best;
  }
#endif
  return kIsFloat<Score> ? (beats(term, best) ? term : best) : max(best, term);
}

// A semiring's arithmetic in one dtype. The CPU's VectorScoring does the same for vectors.
template <class Multiply, class T>
struct Scoring {
  using Operation = Multiply;
  using Entry = T;
  using Score = Widened<T>;
  using Index = int;

  bool minimizes;

  // Integers are complemented, because the lowest one cannot be negated.
  TT_INLINE Score to_score(T entry) const {
    if constexpr (kIsFloat<T>) {
#ifdef __CUDA_ARCH__
      // A select would compete with the maximum for its pipe.
      if constexpr (is_same_v<Score, float>) return widen(entry) * (minimizes ? -1.0F : 1.0F);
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
    if constexpr (is_same_v<Operation, Min> || is_same_v<Operation, UserOperation>) {
      return Operation::apply(x, y);
    } else if constexpr (kIsFloat<T>) {
      return widen(narrow<T>(Operation::apply(x, y)));
    } else if constexpr (is_same_v<Operation, Plus>) {
      return saturate(absorbing(x) + carry() + absorbing(y));
    } else {
      return saturate(Operation::apply(Exact{x}, Exact{y}));
    }
  }

  // The semiring's sum.
  static TT_INLINE Score add(Score x, Score y) {
    if constexpr (kSums<Operation>) {
      return Operation::add(x, y);
    } else {
      return maximum(x, y);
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
  using Exact =
      conditional_t<(sizeof(T) < 4), int, conditional_t<sizeof(T) == 4, long long, __int128>>;

  // The zero becomes so low that any sum with it saturates back to it.
  static TT_INLINE Exact absorbing(Score x) {
    return x == lowest<T>() ? Exact{lowest<T>()} * 4 : Exact{x};
  }

  static TT_INLINE Score saturate(Exact x) {
    return static_cast<Score>(max<Exact>(min<Exact>(x, highest<T>()), lowest<T>()));
  }
};

// A Scoring whose winning indices have another type.
template <class Base, class I>
struct WithIndexType : Base {
  using Index = I;
};

// Calls visit(Scoring<Operation, T>{minimizes}).
template <class T, class Visitor>
void visit_scoring(int semiring, const Visitor& visit) {
  visit_type(Semirings{}, semiring, [&]<class Semiring>(Semiring) {
    if constexpr (is_among(kDtypeOf<T>, Semiring::kTakes)) {
      visit(Scoring<typename Semiring::Operation, T>{Semiring::kMinimizes});
    }
  });
}

template <class Visitor>
void dispatch(Dtype dtype, int semiring, const Visitor& visit) {
  visit_type(EntryTypes{}, static_cast<int>(dtype),
             [&]<class T>(T) { visit_scoring<T>(semiring, visit); });
}

}  // namespace tropical
