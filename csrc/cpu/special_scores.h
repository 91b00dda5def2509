// Finds out, while the operands are packed, whether any term can be NaN. The processor's maximum
// passes over NaN, so only then does the microkernel need its slower, careful loop.
#pragma once

#include "simd.h"

namespace tropical::cpu {
namespace {

template <class T>
class SpecialScores {
  using S = Simd<T>;

 public:
  // `count` is rounded up to whole vectors.
  TT_INLINE void scan(const T* scores, Size count) {
    for (Size i = 0; i < count; i += S::kLanes) {
      const auto vector = S::load(scores + i);
      seen_[0] |= vector != vector;  // NOLINT(misc-redundant-expression)
#pragma GCC unroll 4
      for (int kind = 1; kind < kKinds; ++kind) seen_[kind] |= vector == example(kind);
    }
  }

  template <class Semiring>
  bool can_yield_nan(const SpecialScores& other) const {
    bool possible = has(0) || other.has(0);
#pragma GCC unroll 4
    for (int own = 1; own < kKinds; ++own) {
#pragma GCC unroll 4
      for (int others = 1; others < kKinds; ++others) {
        const bool is_nan = __builtin_isnan(Semiring::multiply(example(own), example(others)));
        possible |= is_nan && has(own) && other.has(others);
      }
    }
    return possible;
  }

 private:
  // Kind 0 is NaN itself.
  static constexpr int kKinds = 4;
  static TT_INLINE T example(int kind) {
    if (kind == 1) return T(0);
    return kind == 2 ? infinity<T>() : -infinity<T>();
  }

  bool has(int kind) const { return S::bits(seen_[kind]) != 0; }

  typename S::Mask seen_[kKinds] = {};
};

}  // namespace
}  // namespace tropical::cpu
