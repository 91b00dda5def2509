// The semirings. Each is a maximum or a minimum over the terms of one operation.
#pragma once

#include "core/dtype.h"

namespace tropical {

// Operations act on the scores of scoring.h, of which the larger is always the better. `apply` is
// the bare operation, and takes the compiler's vector types too. `gradient_to` gives the part of a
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
  static TT_INLINE S gradient_to(S gradient, S /*own*/, S other, bool /*own_is_left*/) {
    return gradient * other;
  }
};

// NOLINTBEGIN(misc-redundant-expression): comparing a value with itself tests for NaN.
struct Min {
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
    if constexpr (is_same_v<S, float> && __CUDA_ARCH__ >= 800) {
      asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
      return x;
    } else if constexpr (is_same_v<S, float>) {
      return __fadd_rn(sets_term(x, y) ? x : y, 0);
    }
#endif
    return sets_term(x, y) ? x : y;
  }
  template <class S>
  static TT_INLINE S gradient_to(S gradient, S own, S other, bool own_is_left) {
    return (own_is_left ? sets_term(own, other) : !sets_term(other, own)) ? gradient : S(0);
  }
};
// NOLINTEND(misc-redundant-expression)

// A user's operation, which torch_tropical/_semiring/jit/source.py writes. Its `apply` gives the
// finished score of a term. If its semiring adds by a function, it also has `add` and `zero`.
struct UserOperation;
template <class Operation>
constexpr bool kSums = requires { Operation::add(0, 0); };

// These three have their own integer arithmetic, fast loops and bounds for pruning. Any other
// operation gets the general loops. A new built-in one must commute, and in a semiring that
// minimizes it takes and gives negated numbers, as scores are.
template <class Operation>
constexpr bool kHasOwnLoops =
    is_same_v<Operation, Plus> || is_same_v<Operation, Times> || is_same_v<Operation, Min>;

enum class Takes : unsigned char { kFloats, kNumbers, kBool };

TT_INLINE constexpr bool is_among(Dtype dtype, Takes takes) {
  if (takes == Takes::kFloats) return is_float(dtype);
  return (takes == Takes::kBool) == (dtype == Dtype::kBool);
}

template <class Multiply, bool Minimizes,
          Takes Dtypes = kHasOwnLoops<Multiply> ? Takes::kNumbers : Takes::kFloats>
struct SemiringOf {
  using Operation = Multiply;
  static constexpr bool kMinimizes = Minimizes;
  static constexpr Takes kTakes = Dtypes;
  static_assert(!Minimizes || !is_same_v<Multiply, Times>,
                "two negated entries give the wrong sign");
  static_assert(kHasOwnLoops<Multiply> || Dtypes == Takes::kFloats);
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
struct MaxMin : SemiringOf<Min, false> {
  static constexpr const char* kName = "max_min";
};
struct MinMax : SemiringOf<Min, true> {
  static constexpr const char* kName = "min_max";
};
struct OrAnd : SemiringOf<Min, false, Takes::kBool> {
  static constexpr const char* kName = "or_and";
};

// A product names its semiring by its position here. Each has a row in Python's BUILT_IN too.
using Semirings = TypeList<MaxPlus, MinPlus, MaxTimes, MaxMin, MinMax, OrAnd>;
constexpr int kMaxPlus = position_of<MaxPlus>(Semirings{});
constexpr int kMaxMin = position_of<MaxMin>(Semirings{});
constexpr int kMinMax = position_of<MinMax>(Semirings{});
// The log semiring has no winning term, and takes the first number after the list. The reducers of
// reducers/all.h follow it.
constexpr int kLog = position_of<void>(Semirings{});

template <class... Types>
TT_INLINE constexpr bool minimizes(int semiring, TypeList<Types...> /*semirings*/) {
  int position = 0;
  return ((position++ == semiring && Types::kMinimizes) || ...);
}

TT_INLINE constexpr bool minimizes(int semiring) { return minimizes(semiring, Semirings{}); }

class UserSemiring;

// Which of a kernel's operands the user's function gets first, or alone.
enum class OperandOrder : unsigned char { kAsWritten, kMirrored, kFirstAlone };

// Names a user's semiring. Its work is planned, packed and merged as if it were in max_min, or in
// min_max if it minimizes. Only the kernels that compute terms differ, and compile on first use.
struct UserTerms {
  const UserSemiring* semiring = nullptr;  // Null for those that are built in.
  OperandOrder order = OperandOrder::kAsWritten;
  bool sums = false;  // Whether it adds by a function, and so has no winning term.

  // Code that swaps the operands must call this, since a user's operation need not commute.
  TT_INLINE UserTerms mirrored_if(bool swaps) const {
    if (!swaps || order == OperandOrder::kFirstAlone) return *this;
    return {semiring,
            order == OperandOrder::kMirrored ? OperandOrder::kAsWritten : OperandOrder::kMirrored,
            sums};
  }
};

}  // namespace tropical
