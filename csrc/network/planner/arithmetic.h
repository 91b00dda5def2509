// Random numbers, logarithms and powers that have the same bits on every machine, so that a seed
// gives the same plan everywhere. Those of the standard library do not.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace tropical::planner {

// SplitMix64.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(scrambled(seed)) {}

  uint64_t bits() { return scrambled(state_ += 0x9e3779b97f4a7c15); }
  int below(size_t bound) { return static_cast<int>((bits() >> 32) * bound >> 32); }
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }

 private:
  static uint64_t scrambled(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  }

  uint64_t state_;
};

// For a positive and finite x. Right to about 1e-11, and exact for powers of two.
inline double log_two(double x) {
  int exponent = 0;
  const double mantissa = 2 * std::frexp(x, &exponent);
  const double ratio = (mantissa - 1) / (mantissa + 1);
  double series = 0;
  for (int odd = 19; odd > 0; odd -= 2) series = series * ratio * ratio + 1.0 / odd;
  return exponent - 1 + 2 * std::numbers::log2e * ratio * series;
}

inline double two_to(double x) {
  x = std::clamp(x, -2000.0, 2000.0);
  const double whole = std::floor(x);
  const double rest = (x - whole) * std::numbers::ln2;
  double series = 1;
  for (int order = 12; order > 0; --order) series = 1 + series * rest * (1.0 / order);
  return std::ldexp(series, static_cast<int>(whole));
}

// A double with an exponent that does not overflow.
class Magnitude {
 public:
  explicit Magnitude(double value = 1, int64_t exponent = 0)
      : mantissa_(value), exponent_(exponent) {
    if (value > 0x1p256 || (exponent != 0 && value < 1)) {
      int more = 0;
      mantissa_ = 2 * std::frexp(value, &more);
      exponent_ += more - 1;
    }
  }

  Magnitude operator*(Magnitude other) const {
    return Magnitude(mantissa_ * other.mantissa_, exponent_ + other.exponent_);
  }
  Magnitude operator/(Magnitude other) const {
    return Magnitude(mantissa_ / other.mantissa_, exponent_ - other.exponent_);
  }
  Magnitude operator+(Magnitude other) const {
    const int64_t exponent = std::max(exponent_, other.exponent_);
    return Magnitude(in_units_of(exponent) + other.in_units_of(exponent), exponent);
  }
  bool operator<(Magnitude other) const { return in_units_of(other.exponent_) < other.mantissa_; }

  double value() const { return in_units_of(0); }
  double log() const { return log_two(mantissa_) + static_cast<double>(exponent_); }

 private:
  double in_units_of(int64_t exponent) const {
    if (exponent == exponent_) return mantissa_;
    const int64_t shift = std::clamp<int64_t>(exponent_ - exponent, -2000, 2000);
    return std::ldexp(mantissa_, static_cast<int>(shift));
  }

  double mantissa_;
  int64_t exponent_;
};

}  // namespace tropical::planner
