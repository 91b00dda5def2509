// A batch of scored sequences as plain data. Strides count elements.
#pragma once

#include "chain/transitions.h"

namespace tropical::chain {

// Sums and differences of two states must fit an int.
constexpr Size kMostStates = Size{1} << 29;

TT_INLINE void store_rounded(void* floats, Dtype dtype, Size offset, double value) {
  const auto single = static_cast<float>(value);
  if (dtype == Dtype::kFloat64) static_cast<double*>(floats)[offset] = value;
  if (dtype == Dtype::kFloat32) static_cast<float*>(floats)[offset] = single;
  if (dtype == Dtype::kFloat16) static_cast<Float16*>(floats)[offset] = narrow<Float16>(single);
  if (dtype == Dtype::kBFloat16) static_cast<BFloat16*>(floats)[offset] = narrow<BFloat16>(single);
}

// A score for each state, by sequence and step. Null data stands for zeros.
struct StateScores {
  Floats scores;
  Size sequence_stride;
  Size step_stride;
  Size state_stride;

  TT_INLINE Size row(Size sequence, Size step) const {
    return sequence * sequence_stride + step * step_stride;
  }
  TT_INLINE double at(Size sequence, Size step, Size state) const {
    return scores.data == nullptr ? 0 : scores[row(sequence, step) + state * state_stride];
  }
};

// Kernels are only handed sequences in which no size is zero.
struct Sequences {
  Size count;
  Size steps;
  int states;
  StateScores emissions;
  Transitions transitions;
  StateScores initial;
  StateScores final;
  const Size* lengths;  // Null if no sequence is padded.
  Size length_stride;

  // 0 for a length that is out of range.
  TT_INLINE Size length(Size sequence) const {
    if (lengths == nullptr) return steps;
    const Size length = lengths[sequence * length_stride];
    return length >= 1 && length <= steps ? length : 0;
  }

  TT_INLINE Size families() const { return count / transitions.sharers; }
  TT_INLINE Size family(Size sequence) const {
    return transitions.sharers == count ? 0 : sequence / transitions.sharers;
  }

  // Where a step begins in an array of steps x count x states.
  TT_INLINE Size row(Size sequence, Size step) const { return (step * count + sequence) * states; }

  double entries() const { return real(count) * real(steps) * states; }
  double terms() const { return entries() * max(transitions.arcs(), 1.0); }
};

}  // namespace tropical::chain
