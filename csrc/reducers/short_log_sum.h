// The log semiring's sum of a few terms on a GPU, where only its value is wanted.
//
// Rounding a term moves the value by less than its own rounding, so this spares LogSumExp's exact
// terms. Their weights would not bear it, so it gives no normalizer.
#pragma once

#include "core/exp_log.h"
#include "core/scoring.h"

namespace tropical {

template <class Scoring>
struct ShortLogSum {
  using Entry = typename Scoring::Entry;
  using Value = float;
  struct State {
    float most;
    float scaled;  // The sum of exponentials, divided by that of `most`.
  };
  using Unrounded = State;
  static constexpr bool kIdempotent = false;

  Scoring scoring;  // Only its types matter.

  static __device__ float read(Entry entry) { return widen(entry); }
  static __device__ State first(float x, float y) { return {x + y, 1}; }
  static __device__ void add(State& sum, float x, float y, int /*k*/) { include(sum, x + y); }

  static __device__ void include(State& sum, float term) {
    // Equal infinities count as equal numbers.
    const float ratio = quick_exponential(fminf(-fabsf(term - sum.most), 0));
    sum.scaled = term > sum.most ? fmaf(sum.scaled, ratio, 1) : sum.scaled + ratio;
    sum.most = maximum(sum.most, term);
  }

  static __device__ Entry store(State sum) {
    float twos;
    asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(twos) : "f"(sum.scaled));
    return narrow<Entry>(fmaf(twos, static_cast<float>(kLogTwo), sum.most));
  }
  static __device__ State unrounded(State sum) { return sum; }
};

}  // namespace tropical
