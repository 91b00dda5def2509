// The maxima by which the lines of an operand are shifted.
#pragma once

#include "../scoring.h"
#include "arrays.h"
#include "rule.h"

namespace tropical::sums {

// NaN wins.
template <class S>
struct MaximumRule : RuleDefaults {
  using Left = S;
  using Right = int;
  using Sum = S;

  const S* a;  // If null, zeros.
  S* shifts;
  Repairs cleared;  // This runs first, which spares a launch for clearing them.

  TT_INLINE S left(const Offsets& at) const { return entry_or<S>(a, at[kA], 0); }
  static TT_INLINE int right(const Offsets& /*at*/) { return 0; }
  static TT_INLINE S empty() { return -infinity<S>(); }
  static TT_INLINE void add(S& most, Own /*own*/, S entry, int /*right*/) { merge(most, entry); }
  static TT_INLINE void merge(S& most, S other) { most = beats(other, most) ? other : most; }
  TT_INLINE void store(const Offsets& at, S most) const {
    shifts[at[kShiftOfA]] = most;
    if (cleared.any != nullptr && at[kShiftOfA] == 0) cleared.set_any(0);
  }
};

// Lowers each entry by its line's shift, if that is finite.
template <class S>
struct Lowering {
  S* a;
  const S* shifts;

  TT_INLINE S read(const Offsets& at) const {
    const S shift = shifts[at[kShiftOfA]];
    return a[at[kA]] - (is_finite(shift) ? shift : 0);
  }
  TT_INLINE void write(const Offsets& at, S entry) const { a[at[kA]] = entry; }
};

template <class S>
struct Widening {
  Floats<S> a;
  S* copy;

  TT_INLINE S read(const Offsets& at) const { return a[at[kA]]; }
  TT_INLINE void write(const Offsets& at, S entry) const { copy[at[kScratch]] = entry; }
};

}  // namespace tropical::sums
