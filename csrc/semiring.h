// The semirings. Each is a maximum or a minimum over the terms of one operation.
#pragma once

#include "dtype.h"

namespace tropical {

// Operations act on the scores of scoring.h, of which the larger is always the better. `apply` is
// the bare operation, and takes the compiler's vector types too. `pass_back` gives the part of a
// term's gradient that goes to its own entry.

struct Plus {
  // A result equal to the lowest score means "no path", and has no winning term.
  static constexpr bool kZeroIsNoPath = true;
  static constexpr bool kGradientReadsOperands = false;

  template <class S>
  static TT_INLINE S apply(S x, S y) {
    return x + y;
  }
};

struct Times {
  static constexpr bool kZeroIsNoPath = false;
  static constexpr bool kGradientReadsOperands = true;

  template <class S>
  static TT_INLINE S apply(S x, S y) {
    return x * y;
  }
  template <class S>
  static TT_INLINE S pass_back(S gradient, S /*own*/, S other, bool /*own_is_left*/) {
    return gradient * other;
  }
};

// NOLINTBEGIN(misc-redundant-expression): comparing a value with itself tests for NaN.
struct Lesser {
  static constexpr bool kZeroIsNoPath = true;
  static constexpr bool kGradientReadsOperands = true;

  template <class S>
  static TT_INLINE auto sets_term(S left, S right) {
    return (left <= right) | (left != left);
  }
  template <class S>
  static TT_INLINE S apply(S x, S y) {
#ifdef __CUDA_ARCH__
    // Like any float arithmetic on CUDA, these return every NaN as one bit pattern.
    if constexpr (kSame<S, float> && __CUDA_ARCH__ >= 800) {
      asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
      return x;
    } else if constexpr (kSame<S, float>) {
      return __fadd_rn(sets_term(x, y) ? x : y, 0);
    }
#endif
    return sets_term(x, y) ? x : y;
  }
  template <class S>
  static TT_INLINE S pass_back(S gradient, S own, S other, bool own_is_left) {
    return (own_is_left ? sets_term(own, other) : !sets_term(other, own)) ? gradient : S(0);
  }
};
// NOLINTEND(misc-redundant-expression)

// A user's operation, which torch_tropical/jit/_source.py writes. Its `apply` gives the finished
// score of a term. If its semiring adds by a function, it also has `add` and `zero`.
struct UserOperation;
template <class Operation>
constexpr bool kSums = requires { Operation::add(0, 0); };

template <class Multiply, bool Minimizes, bool Logical = false>
struct SemiringOf {
  using Operation = Multiply;
  static constexpr bool kMinimizes = Minimizes;
  // Takes bool, and nothing else. The others take floats and integers.
  static constexpr bool kLogical = Logical;
};

struct MaxPlus : SemiringOf<Plus, false> {
  static constexpr const char* kName = "max_plus";
};
struct MinPlus : SemiringOf<Plus, true> {
  static constexpr const char* kName = "min_plus";
};
struct MaxTimes : SemiringOf<Times, false> {
  static constexpr const char* kName = "max_times";
};
struct MaxMin : SemiringOf<Lesser, false> {
  static constexpr const char* kName = "max_min";
};
struct MinMax : SemiringOf<Lesser, true> {
  static constexpr const char* kName = "min_max";
};
struct OrAnd : SemiringOf<Lesser, false, true> {
  static constexpr const char* kName = "or_and";
};

// A product names its semiring by the position in this list.
using Semirings = TypeList<MaxPlus, MinPlus, MaxTimes, MaxMin, MinMax, OrAnd>;
constexpr int kMaxMin = position_of<MaxMin>(Semirings{});
constexpr int kMinMax = position_of<MinMax>(Semirings{});
// The log semiring has no winning term, and comes after the list.
constexpr int kLog = position_of<void>(Semirings{});

}  // namespace tropical
