// The arithmetic of a network's own kernels in log. S may be a vector of the CPU.
#pragma once

#include "core/scoring.h"
#include "reducers/log_sum_exp.h"

namespace tropical::network {

// NaN wins.
template <class S>
TT_INLINE S higher(S most, S term) {
  return select<S>(beats(term, most), term, most);
}

// exp(x + y - most), where `most` is the highest rounded term of an output.
template <class S>
TT_INLINE S relative_weight(S x, S y, S most) {
  // What rounding takes from a huge term could overflow the exponential.
  const S limit = constant<S>(32);
  const auto [high, low] = ExactSum<S>::of(x, y);
  const S capped = select<S>(low > limit, limit, select<S>(low < -limit, -limit, low));
  return quick_exponential(ExactSum<S>{high, capped}.minus({most, S{}}));
}

// Where entries meet many others, each side is shifted by its maximum and exponentiated once. An
// output is then the logarithm of a real sum of products.
template <class S>
struct Factoring {
  using Number = NumberOf<S>;
  static constexpr bool kIsSingle = is_same_v<Number, float>;
  // With Floors, no finite entry's factor is less than exp of this. A sum of 0 then means that all
  // terms are -inf. Gradients do without, so that tiny probabilities keep their digits.
  static constexpr Number kLeastGap = kIsSingle ? -40 : -350;
  // In a smaller sum those floors could matter, so it is taken again term by term.
  static constexpr Number kLeastSum = kIsSingle ? 1e-8 : 1e-130;

  template <bool Floors>
  static TT_INLINE S factor(S entry, S most) {
    const S gap = entry - most;
    const S floored = Floors ? select<S>(gap < kLeastGap, constant<S>(kLeastGap), gap) : gap;
    return select<S>(entry == -infinity<Number>(), S{}, quick_exponential(floored));
  }

  static TT_INLINE auto needs_repair(S sum) { return ((sum >= kLeastSum) | (sum == 0)) == 0; }

  static TT_INLINE S value(S sum, S most_x, S most_y) {
    return select<S>(sum == 0, constant<S>(-infinity<Number>()), most_x + most_y + logarithm(sum));
  }
};

// Writes the factors of a line of scalars, and returns its highest entry.
template <bool Floors, class S>
TT_INLINE S factor_line(const S* line, int terms, S* factors) {
  S most = line[0];
  for (int k = 1; k < terms; ++k) most = maximum(most, line[k]);
  TT_KEEP_ROLLED
  for (int k = 0; k < terms; ++k) factors[k] = Factoring<S>::template factor<Floors>(line[k], most);
  return most;
}

// The highest of a few terms, and the sum of their relative weights.
template <class S>
struct FewTerms {
  S most = constant<S>(-infinity<NumberOf<S>>());
  S sum{};

  // for_each(add) calls add(x, y) for each term.
  template <class ForEach>
  explicit TT_INLINE FewTerms(const ForEach& for_each) {
    for_each([&](S x, S y) TT_INLINE_LAMBDA { most = higher(most, x + y); });
    for_each([&](S x, S y) TT_INLINE_LAMBDA { sum += relative_weight(x, y, most); });
  }

  TT_INLINE S value() const { return most + logarithm(sum); }

  // What a relative weight of 1 gets of this amount. A gradient of 0 stays 0, even beside NaN.
  TT_INLINE S share_of(S amount) const {
    return select<S>((most == -infinity<NumberOf<S>>()) | (amount == 0), S{}, amount / sum);
  }
};

}  // namespace tropical::network
