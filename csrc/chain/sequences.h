// A batch of scored sequences as plain data. Strides count elements.
//
// alpha[t][j] is the best score of a path that is in state j at step t. Every kernel forms it as
// max_i(alpha[t - 1][i] + transition[i][j]) + emission[t][j], so all agree bit for bit.
//
// Alphas are float64, since they grow with the length. Where many states make that slow, a first
// pass keeps them in float32: it subtracts the best alpha of the step before from each maximum, and
// rounds every sum up. No path is then underrated, so the one that it finds falls short of the best
// by its own rounding at most. PathScore tells whether that is small, or float64 must decide.
#pragma once

#include "reducers/best_with_index.h"

namespace tropical {

// With this few states arithmetic does not limit a step's time, so float32 would gain nothing.
constexpr Size kMostStatesInFloat64 = 64;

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

  // The matrix that leads to a step.
  template <class T>
  TT_INLINE const T* matrix(Size sequence, Size step) const {
    return static_cast<const T*>(data) + sequence / sharers * family_stride +
           (step - 1) * step_stride;
  }
};

// In float32 it rounds up. On the CPU the caller sees to that, by the thread's rounding mode.
template <class Score>
TT_INLINE Score alpha_sum(Score x, Score y) {
#ifdef __CUDA_ARCH__
  if constexpr (is_same_v<Score, float>) return __fadd_ru(x, y);
#endif
  return x + y;
}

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

  TT_INLINE bool tries_float32() const {
    return dtype != Dtype::kFloat64 && states > kMostStatesInFloat64;
  }

  template <class T, class Score>
  TT_INLINE Score first_alpha(Size sequence, Size state) const {
    return alpha_sum<Score>(initial.at<T>(sequence, 0, state), emissions.at<T>(sequence, 0, state));
  }

  // In an array of steps x count x states.
  TT_INLINE Size position(Size sequence, Size step, Size state) const {
    return (step * count + sequence) * states + state;
  }
};

// What a path takes at one step, and the float32 alpha that it has there.
struct PathStep {
  float transition;  // At step 0, the initial score.
  float emission;
  float alpha;
};

// Sums a path from the float32 pass in float64, in the order in which alphas are summed.
class PathScore {
 public:
  TT_INLINE void add(const PathStep& step) {
    total_ = total_ + step.transition + step.emission;
    const float entries = size(step.transition) + size(step.emission);
    entries_ += entries;
    alphas_ += size(step.alpha);
    largest_ = max(largest_, max(entries, size(step.alpha)));
  }

  TT_INLINE double total() const { return total_; }

  // A path that trails the best alphas for long, as when those lead to a dead end, was rounded far
  // more coarsely than its entries are. And a huge entry wipes out the differences beside it.
  TT_INLINE bool is_trusted() const {
    constexpr double kMostAlphasPerEntries = 8;
    constexpr float kLargest = 256;
    return alphas_ <= kMostAlphasPerEntries * entries_ && largest_ <= kLargest;
  }

 private:
  static TT_INLINE float size(float x) { return max(x, -x); }

  double total_ = 0;
  double entries_ = 0;  // These three take absolute values.
  double alphas_ = 0;
  float largest_ = 0;
};

// The Viterbi algorithm's problem. Its results are contiguous and uninitialized.
struct Decoding : Sequences {
  void* scores;
  Size* paths;

  // Stores the score if `writes`. Returns the length of the best path, or 0 if there is none.
  template <class T>
  TT_INLINE Size conclude(Size sequence, Size length, double best, bool writes) const {
    // Adding 0 turns -0 into 0, since processors differ in which is the larger.
    const double score = length == 0 ? highest<T>() + lowest<T>() : best + 0;
    if (writes) static_cast<T*>(scores)[sequence] = narrow<T>(static_cast<Widened<T>>(score));
    return score == lowest<double>() ? 0 : length;
  }

  // One step of a path that is already in `paths`. Step `length` holds the final score.
  template <class T>
  TT_INLINE PathStep path_step(Size sequence, Size length, Size step, const float* alphas) const {
    const Size* const path = paths + sequence * steps;
    if (step == length) return {final.at<T>(sequence, 0, path[step - 1]), 0, 0};
    const Size state = path[step];
    const float transition =
        step == 0
            ? initial.at<T>(sequence, 0, state)
            : widen(transitions.matrix<T>(
                  sequence,
                  step)[path[step - 1] * transitions.from_stride + state * transitions.to_stride]);
    return {transition, emissions.at<T>(sequence, step, state),
            alphas[position(sequence, step, state)]};
  }

  // For the pass in float64, which leaves a sequence alone if its length here is 0.
  TT_INLINE Decoding with_lengths(const Size* contiguous) const {
    Decoding rest = *this;
    rest.lengths = contiguous;
    rest.length_stride = 1;
    return rest;
  }
};

}  // namespace tropical
