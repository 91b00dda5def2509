// Makes a decoding of the task to align frames with tokens, and labels of its paths.
//
// Monotonic alignment has a state for each token. In CTC the tokens are labels, and have a state of
// the blank before, between and after them.
#pragma once

#include "chain/alignment.h"

namespace tropical::chain {

// A thread takes one state of one sequence. All arrays are contiguous.
struct Transcripts {
  Size count;
  Size tokens;
  Size states;
  bool has_blanks;
  const Size* targets;       // count x tokens, if there are blanks.
  const Size* token_counts;  // Null if no sequence is padded.
  Size blank;
  Dtype dtype;
  Size* labels;  // These three are count x states.
  void* initial;
  void* final;
  void* band;  // count x diagonals x states

  TT_INLINE int diagonals() const { return has_blanks ? kLongestMove + 1 : kLongestMove; }

  TT_INLINE void operator()(Size item) const {
    const Size sequence = item / states;
    const Size state = item % states;
    const Size given = token_counts == nullptr ? tokens : token_counts[sequence];
    const Size own = given >= 0 && given <= tokens ? given : -1;
    const Size last = has_blanks ? 2 * own : own - 1;
    const Size spare = has_blanks ? 1 : 0;  // A path may miss the blank at each end.
    const Size label = state <= last ? label_of(sequence, state) : -1;
    labels[item] = label;
    allow(initial, item, state <= spare);
    allow(final, item, state <= last && state >= last - spare);
    for (int move = 0; move < diagonals(); ++move) {
      // Only different labels need no blank between them.
      allow(band, (sequence * diagonals() + move) * states + state,
            move < kLongestMove || (state >= move && label != label_of(sequence, state - move)));
    }
  }

 private:
  TT_INLINE Size label_of(Size sequence, Size state) const {
    if (!has_blanks) return state;
    if (state % 2 == 0) return blank;
    const Size target = targets[sequence * tokens + state / 2];
    return target == blank ? -1 : target;
  }

  TT_INLINE void allow(void* scores, Size offset, bool is_allowed) const {
    store_rounded(scores, dtype, offset, is_allowed ? 0 : lowest<double>());
  }
};

// A thread replaces one state of a path by its label.
struct Labeling {
  Decoding problem;  // With scores in float64.
  Dtype dtype;
  double filler_if_impossible;
  void* fillers;  // For each sequence, the score of its frames that have no label.

  TT_INLINE void operator()(Size item) const {
    const Size sequence = item / problem.steps;
    const double total = static_cast<const double*>(problem.scores)[sequence];
    // NaN wins even through forbidden states and moves, so its path is no alignment.
    const bool is_nan = !(total >= lowest<double>());
    const Size state = is_nan ? -1 : problem.paths[item];
    problem.paths[item] = state < 0 ? -1 : problem.labels[sequence * problem.states + state];
    if (item % problem.steps != 0) return;
    store_rounded(fillers, dtype, sequence, is_nan ? total : state < 0 ? filler_if_impossible : 0);
  }
};

}  // namespace tropical::chain
