// A look at a few outputs tells what share a factored sum would have to repair.
#pragma once

#include <cmath>

#include "../../dispatch.h"
#include "../../pruning/probe.h"
#include "../../sums/factors.h"

namespace tropical::cpu {

template <class T>
bool needs_repair(const Product& product, int sample) {
  using S = Widened<T>;
  using Range = sums::Range<S>;
  const pruning::ProbedOutput<Scoring<Plus, T>> output(product, {false}, sample);
  S of_a = lowest<T>();
  S of_b = lowest<T>();
  S best = lowest<T>();
  for (Size k = 0; k < product.k; ++k) {
    const S x = widen(output.a[product.a.offset(0, k)]);
    const S y = widen(output.b[product.b.offset(0, k)]);
    of_a = greater(of_a, x);
    of_b = greater(of_b, y);
    best = greater(best, x + y);
  }
  const double widest_gap =
      std::log(Range::kScale * Range::kScale / Range::kLeastTrusted / real(product.k));
  return best > lowest<T>() && of_a + of_b - best > widest_gap;
}

inline double share_to_repair(const Product& product) {
  constexpr Size kMostSamples = 32;
  constexpr Size kOutputsPerSample = 1024;  // Keeps the look to a few percent of the product.
  const Size samples = lesser(product.outputs() / kOutputsPerSample, kMostSamples);
  double share = 0;
  visit_type(FloatTypes{}, static_cast<int>(product.dtype), [&]<class T>(T) {
    for (int sample = 0; sample < samples; ++sample) {
      if (needs_repair<T>(product, sample)) share += 1 / real(samples);
    }
  });
  return share;
}

}  // namespace tropical::cpu
