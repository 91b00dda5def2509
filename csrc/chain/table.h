// Writes out each distinct matrix of transitions densely and in float64, for the dense kernels.
//
// In the log semiring a table holds weights, exp(score - the best score into the same state), so
// that a step is an ordinary product of a vector and a matrix.
#pragma once

#include "chain/recurrence.h"

namespace tropical::chain {

// Two weights above this cannot underflow in a product, which some processors are slow at.
constexpr double kLeastLogWeight = -350;

template <class S>
TT_INLINE S weight_of(S log_weight) {
  return select<S>(log_weight < kLeastLogWeight, S{}, branchless_exponential(log_weight));
}

enum class TableOf : unsigned char { kScores, kWeights, kReversedWeights };

// A team takes the arcs into one state. Rows are padded with copies of their last entry, so that a
// vector's spare lanes repeat the last state.
struct Tabulation {
  Transitions transitions;
  TableOf content;
  Size steps;  // That have a matrix of their own.
  Size pitch;
  double* entries;
  double* tops;

  template <class Team>
  TT_INLINE void operator()(Team team, Size item) const {
    const int states = transitions.states;
    const Size number = item / states;
    const int to = static_cast<int>(item % states);
    const Size matrix = transitions.matrix(number / steps, number % steps + 1);
    const auto score = [&](int from) TT_VISITOR { return transitions.score(matrix, from, to); };
    const double top = best_of(team, states, score).score;
    const bool reverses = content == TableOf::kReversedWeights;
    double* const table = entries + number * states * pitch;
    for (int from = team.rank(); from < states; from += team.size()) {
      double entry = score(from);
      if (content != TableOf::kScores) entry = top == lowest<double>() ? 0 : weight_of(entry - top);
      put(table + (reverses ? to : from) * pitch, reverses ? from : to, entry);
    }
    if (team.rank() == 0) put(tops + number * pitch, to, top);
  }

  TT_INLINE void put(double* row, int column, double entry) const {
    const Size end = column == transitions.states - 1 ? pitch : column + 1;
    for (Size i = column; i < end; ++i) row[i] = entry;
  }
};

// How many steps of all sequences go through each distinct matrix.
inline Size uses_of_each_matrix(const Sequences& sequences) {
  const Transitions& all = sequences.transitions;
  return all.sharers * (all.varies_in_time() ? 1 : sequences.steps - 1);
}

template <class Kernels>
Table tabulate(const Sequences& sequences, TableOf content, Kernels& kernels) {
  constexpr Size kWidestVector = 8;
  const Transitions& all = sequences.transitions;
  const int states = sequences.states;
  const Size steps = all.varies_in_time() ? sequences.steps - 1 : 1;
  const Size matrices = sequences.families() * steps;
  const Size pitch = round_up(states, kWidestVector);
  double* const entries = kernels.template take<double>(matrices, states, pitch);
  double* const tops = kernels.template take<double>(matrices, pitch);
  kernels.for_each_team(Tabulation{all, content, steps, pitch, entries, tops}, matrices * states,
                        8.0 * states);
  const Transitions dense{.scores = {entries, true},
                          .pattern = Pattern::kDense,
                          .states = states,
                          .sharers = all.sharers,
                          .family_stride = steps * states * pitch,
                          .step_stride = all.varies_in_time() ? states * pitch : 0,
                          .from_stride = pitch,
                          .to_stride = 1,
                          .lowest_offset = 1 - states,
                          .highest_offset = states - 1};
  return {dense, tops, pitch, steps * pitch};
}

}  // namespace tropical::chain
