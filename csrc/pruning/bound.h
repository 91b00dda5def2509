// Why most terms can be skipped.
//
// A line's candidates are its entries above a threshold, and its cut is at least as high as every
// other entry. A term with no candidate is then at most the term of the two cuts, because rounding
// keeps order. A candidate's term strictly above that bound is the result, and no skipped term ties
// with it.
//
// In sums, entries may be ranked with an offset for each k, which is taken from `a` and given to
// `b`. That changes no term, but evens out the k at which one operand is always high.
#pragma once

#include "../scoring.h"

namespace tropical::pruning {

// Products of integers have no quick exact loop. int8 has too few values to tell candidates apart,
// and the dense kernels of or_and take 32 terms in an instruction.
template <class Scoring>
constexpr bool kCanPrune =
    kHasOwnLoops<typename Scoring::Operation> &&
    (kIsFloat<typename Scoring::Entry> ||
     (sizeof(typename Scoring::Entry) > 1 && !kSame<typename Scoring::Operation, Times>));

template <class Scoring>
struct Bound {
  using T = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  using Operation = typename Scoring::Operation;
  static constexpr bool kHasOffsets = kSame<Operation, Plus>;
  static constexpr bool kIntegerSums = kHasOffsets && !kIsFloat<T>;

  Scoring scoring;

  // The lowest score that a line with a cut can hold.
  static TT_INLINE Score zero() { return Operation::kZeroIsNoPath ? lowest<T>() : Score(0); }
  // The cut of a line that the argument above does not cover.
  static TT_INLINE Score no_cut() { return highest<T>(); }

  // Integer entries and offsets are smaller than this, so no sum of four overflows. No float
  // overflows by an offset that is.
  static TT_INLINE Score limit() {
    if constexpr (kIsFloat<T>) {
      return 0x1p100F;
    } else {
      return highest<T>() / 4 + 1;
    }
  }

  // Whether the entry keeps the order of terms and makes none of them NaN. Takes vectors too.
  template <class S>
  static TT_INLINE auto covers(S score) {
    if constexpr (kSame<Operation, Lesser>) {
      return score >= zero();
    } else if constexpr (kIntegerSums) {
      return ((score > -limit()) & (score < limit())) | (score == zero());
    } else {
      return (score >= zero()) & (score < highest<T>());
    }
  }

  // What is compared with the threshold. Takes vectors too.
  template <class S>
  static TT_INLINE S ranked(S score, S offset) {
    if constexpr (kIntegerSums) {
      return ((score > -limit()) & (score < limit())) ? score + offset : score;
    } else {
      return kHasOffsets ? score + offset : score;
    }
  }

  // A ranked entry was rounded, so its exact value may lie a little above the threshold.
  static TT_INLINE Score cut_at(Score threshold, bool has_offsets) {
    if constexpr (kIsFloat<T>) {
      constexpr Score kTwoUnits = sizeof(Score) == sizeof(float) ? 0x1p-22 : 0x1p-51;
      constexpr Score kAboveSubnormals = sizeof(Score) == sizeof(float) ? 0x1p-120 : 0x1p-1010;
      if (has_offsets && threshold > zero()) {
        return threshold + (greater(threshold, -threshold) * kTwoUnits + kAboveSubnormals);
      }
    }
    return threshold;
  }

  // The term of a candidate and any covered entry, once `tidy` has been applied.
  TT_INLINE Score quick_term(Score candidate, Score other) const {
    if constexpr (kIntegerSums) {
      // Entries that are not covered may wrap.
      using Bits = Either<sizeof(Score) == sizeof(int), unsigned, unsigned long long>;
      return static_cast<Score>(static_cast<Bits>(greater(other, stand_in())) +
                                static_cast<Bits>(candidate + scoring.carry()));
    } else {
      return scoring.term(candidate, other);
    }
  }
  static TT_INLINE Score stand_in() { return -3 * limit(); }
  template <class S>
  static TT_INLINE S tidy(S best) {
    if constexpr (kIntegerSums) return best > -2 * limit() ? best : zero() + S{};
    return best;
  }

  // Whether the best of the candidates' terms and the addend is the result, with its index. Without
  // an addend, pass the zero. Where the bound is the zero, so is every skipped term.
  TT_INLINE bool settles(Score best, Score addend, Score a_cut, Score b_cut) const {
    const Score bound = scoring.term(a_cut, b_cut);
    const Score none = no_cut();
    const bool addend_holds = !beats(bound, addend);
    return (a_cut != none) & (b_cut != none) & ((best > bound) | addend_holds);
  }
};

}  // namespace tropical::pruning
