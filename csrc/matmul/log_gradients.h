// Both gradients of a product in log whose K and N are small, in one pass over its memory.
//
// An output's terms then fit in registers, and finding their weights again is quicker than keeping
// its normalizer. A thread or a lane takes a row of `a`. The gradient of `b` is a sum over rows,
// which a tall matrix gives in parts: one for each segment of its rows.
#pragma once

#include "core/index_space.h"
#include "core/scoring.h"
#include "reducers/log_sum_exp.h"

namespace tropical {

constexpr int kLongestNarrowSide = 16;

// All arrays are contiguous, in float32 or float64.
struct LogGradients {
  Dtype dtype;
  Size matrices;
  Size rows;
  int columns;
  int k;
  const void* a;
  const void* b;
  const void* of_outputs;
  void* of_a;
  void* of_b;  // matrices x segments x k x columns

  // An odd length spreads a GPU's segments over the banks of shared memory.
  TT_INLINE int segment_rows() const { return rows <= 32 ? static_cast<int>(rows) : 31; }
  TT_INLINE Size segments() const { return ceil_div(rows, segment_rows()); }
};

template <class Number, int Terms>
struct PaddedTerms {
  using Entry = Number;
  static constexpr int kCount = Terms;
};

// Calls visit(PaddedTerms) with room for the job's K.
template <class Visitor>
void visit_padded_terms(const LogGradients& job, const Visitor& visit) {
  const auto in_dtype = [&]<class S>(S) {
    if (job.k <= 2) return visit(PaddedTerms<S, 2>{});
    if (job.k <= 4) return visit(PaddedTerms<S, 4>{});
    if (job.k <= 6) return visit(PaddedTerms<S, 6>{});
    if (job.k <= 8) return visit(PaddedTerms<S, 8>{});
    visit(PaddedTerms<S, kLongestNarrowSide>{});
  };
  job.dtype == Dtype::kFloat64 ? in_dtype(double{}) : in_dtype(float{});
}

// Shares an output's gradient among its terms, as WeightedOutput does. Padding has an x of -inf and
// a y of 0. Takes vectors too.
template <class S, int Terms>
TT_INLINE void share_gradient(const S (&x)[Terms], const S (&y)[Terms], S gradient,
                              S (&shares)[Terms]) {
  const S no_term = constant<S>(-infinity<NumberOf<S>>());
  S highest = x[0] + y[0];
  TT_UNROLL
  for (int k = 1; k < Terms; ++k) highest = maximum(highest, x[k] + y[k]);
#ifdef __CUDA_ARCH__
  // A GPU gains from a branch. As a rule no term is NaN, and those that matter have a tiny low
  // part.
  if (magnitude(highest) < S(0x1p20)) {
    S sum = 0;
    TT_UNROLL
    for (int k = 0; k < Terms; ++k) {
      const auto [high, low] = ExactSum<S>::of_finite(x[k], y[k]);
      shares[k] = quick_exponential(fmax((high - highest) + low, no_term));
      sum += shares[k];
    }
    const S scale = gradient * reciprocal(sum);
    TT_UNROLL
    for (S& share : shares) share *= scale;
    return;
  }
#endif
  // The low parts of huge terms are large too.
  S highest_gap = no_term;
  TT_UNROLL
  for (int k = 0; k < Terms; ++k) {
    shares[k] = ExactSum<S>::of(x[k], y[k]).minus({highest, S{}});
    highest_gap = maximum(highest_gap, shares[k]);
  }
  S sum{};
  TT_UNROLL
  for (S& share : shares) {
    share = quick_exponential(share - highest_gap);
    sum += share;
  }
  // NOLINTNEXTLINE(misc-redundant-expression): comparing a value with itself tests for NaN.
  const auto sends_nothing = (gradient == 0) | ((highest == no_term) & (sum == sum));
  const S scale = gradient * reciprocal(sum);
  TT_UNROLL
  for (S& share : shares) share = select<S>(sends_nothing, S{}, share * scale);
}

}  // namespace tropical
