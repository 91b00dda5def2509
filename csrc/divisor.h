// Division by a number that the host knows, as a multiplication (Granlund and Montgomery's method).
#pragma once

#include "scalar.h"

namespace tropical {

template <class Integer>
struct Division {
  Integer quotient;
  Integer remainder;
};

// For numbers that leave the highest bit of an Integer clear.
template <class Integer>
class BasicDivisor {
  static constexpr int kBits = 8 * sizeof(Integer);
  using Bits = Either<kBits == 64, unsigned long long, unsigned>;
  using Double = Either<kBits == 64, unsigned __int128, unsigned long long>;

 public:
  BasicDivisor() = default;

  explicit TT_INLINE BasicDivisor(Integer value) : value_(value) {
    while ((Double{1} << shift_) < static_cast<Bits>(value)) ++shift_;
    magic_ = static_cast<Bits>((((Double{1} << shift_) - value) << kBits) / value + 1);
  }

  TT_INLINE Integer value() const { return value_; }

  TT_INLINE Division<Integer> divide(Integer number) const {
    const auto bits = static_cast<Bits>(number);
    const auto high = static_cast<Bits>(static_cast<Double>(bits) * magic_ >> kBits);
    const auto quotient = static_cast<Integer>((high + bits) >> shift_);
    return {quotient, number - quotient * value_};
  }

 private:
  Integer value_ = 1;
  Bits magic_ = 1;
  int shift_ = 0;
};

using Divisor = BasicDivisor<Size>;

constexpr int kSmallDivisorLimit = 1 << 15;

// In two instructions, for numbers up to kSmallDivisorLimit.
class SmallDivisor {
 public:
  explicit TT_INLINE SmallDivisor(int value) : value_(value), magic_((1U << 31) / value + 1) {}

  TT_INLINE Division<int> divide(int number) const {
    const auto quotient =
        static_cast<int>(static_cast<unsigned long long>(2U * number) * magic_ >> 32);
    return {quotient, number - quotient * value_};
  }

 private:
  int value_;
  unsigned magic_;
};

}  // namespace tropical
