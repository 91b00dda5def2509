// Viterbi for paths that stay in their state or move on by one or two, as alignments do.
//
// Such a move takes two bits, so these kernels keep the moves and no alphas: a word holds those of
// one state over a chunk of steps. They work in float64, and gather emissions by the states'
// labels.
#pragma once

#include "chain/viterbi.h"

namespace tropical::chain {

constexpr int kLongestMove = 2;
constexpr int kBitsPerMove = 2;
constexpr int kChunkSteps = 32 / kBitsPerMove;

inline bool is_monotonic(const Transitions& transitions) {
  return transitions.pattern == Pattern::kBanded && !transitions.varies_in_time() &&
         transitions.lowest_offset == 0 && transitions.highest_offset >= 1 &&
         transitions.highest_offset <= kLongestMove;
}

struct Alignment : Decoding {
  Size pitch;  // The states, and enough more to fill the kernel's vectors.

  // Chunk 0 begins with step 1.
  static TT_INLINE Size chunks_of(Size length) { return ceil_div(length - 1, kChunkSteps); }

  // Where a state's emission lies within a step, or -1 if the state is forbidden or spare.
  TT_INLINE Size emission_offset(Size sequence, Size state) const {
    if (state >= states) return -1;
    const Size label = labels == nullptr ? state : labels[sequence * states + state];
    return label >= 0 && label < columns ? label * emissions.state_stride : -1;
  }

  TT_INLINE double first_alpha(Size sequence, Size state) const {
    const Size offset = emission_offset(sequence, state);
    if (offset < 0) return lowest<double>();
    return initial.at(sequence, 0, state) + emissions.scores[emissions.row(sequence, 0) + offset];
  }

  TT_INLINE double move_score(Size sequence, Size state, int move) const {
    if (state >= states || state < move || steps == 1) return lowest<double>();
    return transitions.score(transitions.matrix(family(sequence), 1),
                             static_cast<int>(state) - move, static_cast<int>(state));
  }

  // Where all scores are -inf, the longest move wins even if it would start before state 0.
  static TT_INLINE int move_in(unsigned word, int step_in_chunk) {
    return static_cast<int>(word >> (kBitsPerMove * step_in_chunk) & ((1U << kBitsPerMove) - 1));
  }
};

}  // namespace tropical::chain
