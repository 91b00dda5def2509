// Work on single paths: drawing them, and scoring those that the caller gives.
#pragma once

#include "chain/forward.h"

namespace tropical::chain {

// Draws a path from its end back, by the weights of the arcs. A thread takes one path.
struct Sampling {
  Sequences sequences;
  Trellis trellis;
  const double* endings;   // See Partition.
  const double* uniforms;  // Like the paths.
  Size samples;
  Size* paths;  // count x samples x steps

  TT_INLINE void operator()(Size item) const {
    const Size sequence = item / samples;
    const Size family = sequences.family(sequence);
    const Size length = sequences.length(sequence);
    const Transitions& all = sequences.transitions;
    const double* const uniform = uniforms + item * sequences.steps;
    Size* const path = paths + item * sequences.steps;
    int state = length == 0 ? kNone : draw(all.states, uniform[length - 1], [&](int k) TT_VISITOR {
      return endings[sequence * all.states + k];
    });
    for (Size step = length - 1; state != kNone; --step) {
      path[step] = state;
      if (step == 0) break;
      const Arcs arcs = all.into(state);
      const double* const before = trellis.alphas + sequences.row(sequence, step - 1);
      const auto normalizer =
          trellis.normalizer(OneState<double>{state}, sequences.row(sequence, step));
      const int drawn = draw(arcs.count, uniform[step - 1], [&](int k) TT_VISITOR {
        const double score = all.scores[all.matrix(family, step) + arcs[k].entry];
        return times_arc_weight(1.0, before[arcs[k].from], score, normalizer);
      });
      state = drawn == kNone ? kNone : arcs[drawn].from;
    }
    for (Size step = state == kNone ? 0 : length; step < sequences.steps; ++step) {
      path[step] = kNoWinner;
    }
  }

 private:
  static constexpr int kNone = -1;

  // Where rounding leaves the weights short of the uniform number, the last possible choice wins.
  template <class Weight>
  static TT_INLINE int draw(int count, double uniform, const Weight& weight) {
    int chosen = kNone;
    for (int k = 0; k < count && uniform >= 0; ++k) {
      if (const double own = weight(k); own > 0) {
        chosen = k;
        uniform -= own;
      }
    }
    return chosen;
  }
};

// A team scores one path, and notes which entries it takes, for the derivatives. Only a path whose
// states are all in range and whose score is not -inf takes any.
struct PathScoring {
  Sequences sequences;
  Transitions numbering;  // The same arcs, in a contiguous array.
  Size paths_per_sequence;
  const Size* paths;  // count x paths_per_sequence x steps
  double* scores;
  Size* last_states;
  // These four are like the paths. Where a step takes nothing, they hold 0.
  Size* states;
  bool* takes_state;
  Size* entries;  // Of the arcs into the states, by `numbering`.
  bool* takes_entry;

  template <class Team>
  TT_INLINE void operator()(Team team, Size item) const {
    const Size sequence = item / paths_per_sequence;
    const Size family = sequences.family(sequence);
    const Size length = sequences.length(sequence);
    const Size first = item * sequences.steps;
    const Size* const path = paths + first;
    bool has_state = false;
    bool is_out_of_range = false;
    for (Size step = team.rank(); step < length; step += team.size()) {
      has_state |= path[step] != kNoWinner;
      is_out_of_range |= path[step] < 0 || path[step] >= sequences.states;
    }
    const bool is_valid = length > 0 && !team.any(is_out_of_range);

    double score = 0;
    for (Size step = team.rank(); is_valid && step < length; step += team.size()) {
      const Transitions& all = sequences.transitions;
      const auto state = static_cast<int>(path[step]);
      score += step == 0 ? sequences.initial.at(sequence, 0, state)
                         : all.score(all.matrix(family, step), from(path, step), state);
      score += sequences.emissions.at(sequence, step, state);
      if (step == length - 1) score += sequences.final.at(sequence, 0, state);
    }
    score = team.sum(score);
    // A path of only -1 is that of an impossible sequence.
    if (!is_valid) {
      score = lowest<double>() + (length == 0 || team.any(has_state) ? highest<double>() : 0);
    }

    const Size taken = is_valid && score != lowest<double>() ? length : 0;
    for (Size step = team.rank(); step < sequences.steps; step += team.size()) {
      const int state = step < taken ? static_cast<int>(path[step]) : 0;
      const Size entry = step > 0 && step < taken ? numbering.find(from(path, step), state) : -1;
      states[first + step] = state;
      takes_state[first + step] = step < taken;
      entries[first + step] =
          entry < 0 ? 0 : numbering.matrix(sequence / numbering.sharers, step) + entry;
      takes_entry[first + step] = entry >= 0;
    }
    if (team.rank() == 0) {
      scores[item] = score;
      last_states[item] = taken == 0 ? 0 : path[taken - 1];
    }
  }

 private:
  static TT_INLINE int from(const Size* path, Size step) {
    return static_cast<int>(path[step - 1]);
  }
};

}  // namespace tropical::chain
