// The two ends of a plain backward pass, around a propagation and a sum onto the arcs.
//
// It differentiates each sequence's total, or with tags their score less that total. Where the
// tags have no score above -inf, the gradient is zero.
#pragma once

#include "chain/recurrence.h"

namespace tropical::chain {

struct Upstream {
  Sequences sequences;
  Floats grad;  // For each sequence.
  Size grad_stride;
  const Size* tags;  // Null, or count x steps.
  const double* tag_scores;

  TT_INLINE double of(Size sequence) const {
    const bool is_forbidden = tags != nullptr && tag_scores[sequence] == lowest<double>();
    return is_forbidden ? 0 : grad[sequence * grad_stride];
  }
};

// The propagation's last sources. A team takes a sequence.
struct GradientSeeds : Upstream {
  const double* endings;  // See Partition.
  double* seeds;

  template <class Team>
  TT_INLINE void operator()(Team team, Size sequence) const {
    const double factor = tags == nullptr ? of(sequence) : -of(sequence);
    for (int state = team.rank(); state < sequences.states; state += team.size()) {
      const Size offset = sequence * sequences.states + state;
      // A gradient of 0 stays 0, even where the total is NaN.
      seeds[offset] = factor == 0 ? 0 : factor * endings[offset];
    }
  }
};

// Adds the tags' share to the sums, and rounds those of the states. A team takes one step of one
// sequence.
struct GradientResults : Upstream {
  const double* adjoints;  // Laid out by Sequences::row, from the first step on.
  Transitions numbering;   // The arcs in `of_arcs`.
  double* of_arcs;         // May be null.
  bool is_wide;            // Of the next three.
  void* of_emissions;
  void* of_initial;  // These two are count x states.
  void* of_final;
  Size sequence_stride;
  Size step_stride;
  Size first_step = 0;
  Size most_steps = highest<Size>();

  Size items() const { return min(sequences.steps - first_step, most_steps) * sequences.count; }

  template <class Team>
  TT_INLINE void operator()(Team team, Size item) const {
    const Size sequence = item % sequences.count;
    const Size step = first_step + item / sequences.count;
    const Size length = sequences.length(sequence);
    const int tag = tag_at(sequence, step);
    const double share = of(sequence);
    const auto write = [&](void* results, Size first) TT_VISITOR {
      const double* const row = adjoints + item * sequences.states;
      for (int state = team.rank(); state < sequences.states; state += team.size()) {
        store_rounded(results, is_wide ? Dtype::kFloat64 : Dtype::kFloat32, first + state,
                      row[state] + (state == tag ? share : 0));
      }
    };
    write(of_emissions, sequence * sequence_stride + step * step_stride);
    if (step == 0) write(of_initial, sequence * sequences.states);
    if (step == max<Size>(length - 1, 0)) write(of_final, sequence * sequences.states);

    if (of_arcs == nullptr || step == 0 || tag < 0 || team.rank() != 0) return;
    const int before = tag_at(sequence, step - 1);
    if (const Size entry = before < 0 ? -1 : numbering.find(before, tag); entry >= 0) {
      team.add(of_arcs[numbering.matrix(sequence / numbering.sharers, step) + entry], share);
    }
  }

 private:
  // -1 where there is none.
  TT_INLINE int tag_at(Size sequence, Size step) const {
    if (tags == nullptr || step >= sequences.length(sequence)) return -1;
    const Size tag = tags[sequence * sequences.steps + step];
    return tag >= 0 && tag < sequences.states ? static_cast<int>(tag) : -1;
  }
};

}  // namespace tropical::chain
