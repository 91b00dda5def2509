// Terms of two instructions each, and the test of whether packed operands allow them. The
// processor's maximum drops NaN, and its integers wrap.
#pragma once

#include "platform/cpu/vector_scoring.h"

namespace tropical::cpu {
namespace {

// What packing saw. The bounds include 0, and leave out the special score: NaN, or the lowest
// integer.
template <class S>
struct Bounds {
  S low = 0;
  S high = 0;
  bool has_special = false;
};

template <class T, class S>
class BoundsFinder {
 public:
  TT_INLINE void note(Vector<S> scores) {
    // NOLINTNEXTLINE(misc-redundant-expression)
    const auto special = Mask<S>(kIsFloat<T> ? scores != scores : scores == S(lowest<T>()));
    special_ |= special;
    low_ = smaller(kIsFloat<T> ? scores : Vector<S>(Mask<S>(scores) & ~special), low_);
    high_ = larger(scores, high_);
  }

  TT_INLINE Bounds<S> bounds() const {
    return {reduce(low_, smaller<Vector<S>>), reduce(high_, larger<Vector<S>>),
            bits(special_) != 0};
  }

 private:
  Vector<S> low_{};
  Vector<S> high_{};
  Mask<S> special_{};
};

// In quick sums this replaces an integer semiring's zero, because a sum of two does not wrap.
template <class S>
constexpr S kSentinel = lowest<S>() / 2;

template <class Multiply, class T, class S>
struct QuickTerms {
  using Operation = Multiply;
  using Score = S;
  static constexpr bool kQuick = true;
  static constexpr bool kIntegerSums = is_same_v<Operation, Plus> && !kIsFloat<T>;
  static constexpr bool kAlwaysExact =
      !kIsFloat<T> && (is_same_v<Operation, Min> || !is_same_v<T, S>);

  S floor;  // An integer sum below this has the sentinel as one of its entries, or saturates.
  S bias;   // Is added to each, so that the lowest does not wrap.

  static TT_INLINE Vector<S> raw_term(Vector<S> x, Vector<S> y) {
    return apply<Operation, S>(x, y);
  }
  static TT_INLINE Vector<S> fold(Vector<S> term, Vector<S> best) { return larger(term, best); }

  TT_INLINE Vector<S> rounded(Vector<S> raw_term) const {
    if constexpr (kIntegerSums && is_same_v<T, S>) {
      return raw_term < floor ? broadcast<S>(lowest<S>())
                              : apply<Plus, S>(raw_term, broadcast<S>(-bias));
    } else {
      return fit<Operation, T, S>(raw_term);
    }
  }

  static QuickTerms of_sums(const Bounds<S>& x, const Bounds<S>& y) {
    const __int128 low = __int128{x.low} + y.low;
    const auto bias = static_cast<S>(max<__int128>(lowest<S>() - low, 0));
    return {static_cast<S>(max<__int128>(low, lowest<S>()) + bias), bias};
  }

  static bool are_exact(const Bounds<S>& x, const Bounds<S>& y, bool carry) {
    const bool special = x.has_special || y.has_special;
    if constexpr (kIsFloat<T>) {
      const auto is_nan = [](S left, S right) {
        return __builtin_isnan(Operation::apply(left, right));
      };
      return !special && !is_nan(x.low, y.high) && !is_nan(x.high, y.low) &&
             !is_nan(x.high - x.low, 0) && !is_nan(0, y.high - y.low);
    } else if constexpr (kIntegerSums) {
      const __int128 low = __int128{x.low} + y.low;
      const __int128 high = __int128{x.high} + y.high + carry;
      const __int128 highest_with_sentinel = __int128{kSentinel<S>} + max(x.high, y.high) + carry;
      if (low < lowest<S>()) return !special && high + (lowest<S>() - low) <= highest<S>();
      return high <= highest<S>() && (!special || highest_with_sentinel < low);
    } else {
      const auto size = [](const Bounds<S>& bounds) {
        return max<__int128>(-__int128{bounds.low}, bounds.high);
      };
      return !special && size(x) * size(y) <= highest<S>();
    }
  }
};

constexpr Size kWordBits = 32;

// or_and on words that have a bit for each k.
struct BitTerms {
  using Operation = Min;
  using Score = int;
  static constexpr bool kQuick = true;
  static constexpr bool kIntegerSums = false;
  static constexpr bool kAlwaysExact = true;

  static TT_INLINE Vector<int> raw_term(Vector<int> x, Vector<int> y) { return x & y; }
  static TT_INLINE Vector<int> fold(Vector<int> term, Vector<int> best) { return term | best; }
  static TT_INLINE Vector<int> rounded(Vector<int> raw_term) { return (raw_term == 0) + 1; }
};

}  // namespace
}  // namespace tropical::cpu
