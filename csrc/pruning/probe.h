// A look at a few outputs decides whether to prune, with how many candidates, and with offsets or
// without. It only affects speed.
#pragma once

#include "../problem.h"
#include "bound.h"

namespace tropical::pruning {

// The threshold of a line is one of the maxima of its groups, where entry k is in group k %
// kGroups. That needs no sorting of the line, and leaves close to the wanted number of candidates.
constexpr int kGroups = 512;
constexpr int kProbedOutputs = 128;
constexpr int kAveragedLines = 32;
constexpr int kLevels = 16;
constexpr int kLevelsToDouble = 4;

// The numbers of candidates to choose from, as places among the maxima from the highest down.
struct Ladder {
  short ranks[kLevels];
  int capacity;  // Ample room for a line's candidates at the last level.
  bool forced;
};

struct Verdict {
  int prunes;
  int rank;
  bool has_offsets;
};

// Scattered, so that no stride in the data lines up with the samples. Of a count past 2^32, only
// the first part is drawn from.
TT_INLINE Size sample_of(Size count, int number) {
  unsigned bits = (number + 1U) * 0x9e3779b9U;
  bits = (bits ^ bits >> 15) * 0x85ebca6bU;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
  return static_cast<Size>(
      static_cast<unsigned long long>(lesser<Size>(count, 0xffffffff)) * bits >> 32);
}

// Given how many probed outputs stay unsettled at a level and at the last one, the lowest level
// that is still of use. An unsettled output costs about 15 dense ones, so the aim is one in a few
// thousand. That is too rare to observe, but doubling the candidates raises the share to about its
// 4th power.
TT_INLINE int level_above(int level, int failures, int failures_at_last) {
  if (failures > kProbedOutputs / 9) return level + 1 + kLevelsToDouble;
  return greater(failures > failures_at_last ? level + 1 : 0, kLevelsToDouble);
}

// How the probed outputs fare with offsets, or without.
struct Way {
  int level;  // The highest level_above.
  int failures_at_last;
};

TT_INLINE Verdict decide(Way plain, Way offset, const Ladder& ladder) {
  constexpr int kMostFailures = 3;
  const bool has_offsets = offset.failures_at_last == plain.failures_at_last
                               ? offset.level < plain.level
                               : offset.failures_at_last < plain.failures_at_last;
  const Way way = has_offsets ? offset : plain;
  return {ladder.forced || way.failures_at_last <= kMostFailures ? 1 : 0,
          ladder.ranks[lesser(way.level, kLevels - 1)], has_offsets};
}

// The mean of some lines' entries at one k, leaving out the zero and the extreme ones.
template <class Scoring>
struct Mean {
  using Score = typename Scoring::Score;

  float sum;
  float count;

  TT_INLINE void add(Score score) {
    const Score limit = Bound<Scoring>::limit();
    const bool counts = (score > -limit) & (score < limit);
    sum += counts ? static_cast<float>(score) : 0;
    count += counts ? 1 : 0;
  }

  // What `b` gains and `a` loses, so that their means meet.
  static TT_INLINE Score offset(Mean a, Mean b) {
    const float half_gap = (a.sum / greater(a.count, 1.0F) - b.sum / greater(b.count, 1.0F)) / 2;
    const bool fits = greater(half_gap, -half_gap) < static_cast<float>(Bound<Scoring>::limit());
    return static_cast<Score>(fits ? half_gap : 0);
  }
};

// Samples come in runs from one batch. A line whose entries lie apart costs a cache line for each,
// so a run then takes neighbouring lines, which share those.
constexpr int kSamplesInRun = 4;

TT_INLINE Size sampled_batch(const Product& product, int number) {
  return sample_of(product.batches, 3 * (number / kSamplesInRun));
}

TT_INLINE Size sampled_line(const Operand& operand, int side, int number) {
  if (operand.k_stride <= operand.line_stride)
    return sample_of(operand.lines, 3 * number + 1 + side);
  const Size first =
      sample_of(operand.lines, 3 * (number / kSamplesInRun) + 1 + side) & -kSamplesInRun;
  return lesser(first + number % kSamplesInRun, operand.lines - 1);
}

template <class T>
TT_INLINE const T* averaged_line(const Product& product, const Operand& operand, int number) {
  return operand.matrix<const T>(sampled_batch(product, kProbedOutputs + number)) +
         operand.offset(sampled_line(operand, 0, kProbedOutputs + number), 0);
}

// The two lines of a probed output, and its addend.
template <class Scoring>
struct ProbedOutput {
  using T = typename Scoring::Entry;

  const T* a;
  const T* b;
  typename Scoring::Score addend;

  TT_INLINE ProbedOutput(const Product& product, Scoring scoring, int number) {
    const Size batch = sampled_batch(product, number);
    const Size row = sampled_line(product.a, 0, number);
    const Size column = sampled_line(product.b, 1, number);
    const Operand& c = product.addend;
    a = product.a.matrix<const T>(batch) + product.a.offset(row, 0);
    b = product.b.matrix<const T>(batch) + product.b.offset(column, 0);
    addend = c.data == nullptr ? Bound<Scoring>::zero()
                               : scoring.to_score(c.matrix<const T>(batch)[c.offset(row, column)]);
  }
};

}  // namespace tropical::pruning
