// A batch of scored sequences as plain data. Strides count elements.
//
// alpha[t][j] is the best score of a path that is in state j at step t. Every kernel forms it as
// max_i(alpha[t - 1][i] + transition[i][j]) + emission[t][j], so all agree bit for bit.
#pragma once

#include "problem.h"
#include "scoring.h"

namespace tropical {

// A score for each state, by sequence and step. Null data stands for zeros.
struct StateScores {
  const void* data;
  Size sequence_stride;
  Size step_stride;
  Size state_stride;

  template <class T>
  TT_INLINE Widened<T> at(Size sequence, Size step, Size state) const {
    if (!data) return 0;
    const Size offset = sequence * sequence_stride + step * step_stride + state * state_stride;
    return widen(static_cast<const T*>(data)[offset]);
  }
};

struct Transitions {
  const void* data;
  Size sharers;  // So many consecutive sequences form a family, which has the same matrices.
  Size family_stride;
  Size step_stride;
  Size from_stride;
  Size to_stride;

  // The matrix that leads to step 1.
  template <class T>
  TT_INLINE const T* first_matrix(Size sequence) const {
    return static_cast<const T*>(data) + sequence / sharers * family_stride;
  }
};

// Kernels are only handed sequences in which no size is zero.
struct Sequences {
  Dtype dtype;
  Size count;
  Size steps;
  Size states;
  StateScores emissions;
  Transitions transitions;
  StateScores initial;
  StateScores final;
  const Size* lengths;  // Null if no sequence is padded.
  Size length_stride;

  // 0 for a length that is out of range.
  TT_INLINE Size length(Size sequence) const {
    if (!lengths) return steps;
    const Size length = lengths[sequence * length_stride];
    return length >= 1 && length <= steps ? length : 0;
  }

  template <class T>
  TT_INLINE Widened<T> first_alpha(Size sequence, Size state) const {
    return initial.at<T>(sequence, 0, state) + emissions.at<T>(sequence, 0, state);
  }

  // In an array of steps x count x states.
  TT_INLINE Size position(Size sequence, Size step, Size state) const {
    return (step * count + sequence) * states + state;
  }
};

// The Viterbi algorithm's problem. Its results are contiguous and uninitialized.
struct Decoding : Sequences {
  void* scores;
  Size* paths;

  // Returns the length of the sequence's path, which is 0 if it has none.
  template <class T>
  TT_INLINE Size conclude(Size sequence, Size length, Widened<T> best, bool writes) const {
    // Adding 0 turns -0 into 0, since processors differ in which is the larger.
    const Widened<T> score = length == 0 ? highest<T>() + lowest<T>() : best + 0;
    if (writes) static_cast<T*>(scores)[sequence] = narrow<T>(score);
    return score == lowest<T>() ? 0 : length;
  }
};

}  // namespace tropical
