// Runs a long sequence in parallel over time, in three passes.
//
// 1. Probes take each block from every single state, which gives its transfer matrix.
// 2. A scan over those matrices finds the values at which each block starts.
// 3. Each block runs from there, and records its steps.
//
// That is states + 1 times the work, so it suits few states.
#pragma once

#include <cmath>

#include "chain/recurrence.h"

namespace tropical::chain {

// A team takes a sequence.
template <class R>
struct Scan {
  R recurrence;

  template <class Team>
  TT_INLINE void operator()(Team team, Size sequence) const {
    const int states = recurrence.sequences.states;
    const Run first = recurrence.run_of(sequence, 0);
    if (first.ends_sequence) return;
    double* starts = recurrence.starts(sequence * recurrence.blocks.count);
    for (int i = team.rank(); i < states; i += team.size()) {
      starts[i] = first_value(recurrence, first, i);
    }
    double shifts = 0;
    team.wait();
    for (Size block = 0, last = recurrence.last_block(first.length); block < last; ++block) {
      double* const transfer = recurrence.transfer(sequence * recurrence.blocks.count + block);
      double* const next = starts + recurrence.block_pitch();
      const double shift = recurrence.shift_across(starts, transfer);
      bool has_nan_or_infinity = false;
      for (int to = team.rank(); to < states; to += team.size()) {
        next[to] = recurrence.across(starts, transfer, shift, to);
        has_nan_or_infinity |= !(next[to] < highest<double>());
      }
      if (team.any(has_nan_or_infinity)) {
        step_by_step(team, recurrence.run_of(sequence, block), starts, transfer, next);
      } else {
        shifts += shift;
      }
      if (team.rank() == 0) next[states] = shifts;
      team.wait();
      starts = next;
    }
  }

  // A probe starts most states at -inf, which would turn a score of +inf into NaN.
  template <class Team>
  TT_INLINE void step_by_step(Team team, Run run, const double* before, double* spare,
                              double* last) const {
    run.transfer = spare;
    run.probe = recurrence.sequences.states;
    for (Size turn = 1; turn <= run.turns; ++turn) {
      double* const after = (run.turns - turn) % 2 == 0 ? last : spare;
      const Size step = R::step_of(run, turn);
      team.wait();
      for (int to = team.rank(); to < recurrence.sequences.states; to += team.size()) {
        const OneState<double> lanes{to};
        after[to] =
            recurrence.from_arcs(lanes, run, step, recurrence.fetch(lanes, run, step), 0, before);
      }
      before = after;
    }
  }
};

// Does the first two passes. The recurrence's runs are then those of the third.
template <class R, class Kernels>
void cut_into_time_blocks(R& recurrence, Kernels& kernels) {
  const Sequences& sequences = recurrence.sequences;
  // The scan then takes as many turns as a block does.
  const auto turns = static_cast<Size>(std::ceil(std::sqrt(real(sequences.steps))));
  const Size count = ceil_div(sequences.steps - 1, turns);
  if (count <= 1) return;
  const Size pitch = recurrence.block_pitch();
  recurrence.blocks = {count, turns, sequences.states + (R::kHasSources ? 1 : 0),
                       kernels.template take<double>(sequences.count, count, pitch),
                       kernels.template take<double>(sequences.count * count, pitch, pitch)};
  kernels.find_transfers(recurrence);
  recurrence.blocks.probes = 0;
  kernels.for_each_team(Scan<R>{recurrence}, sequences.count, real(count * pitch * pitch));
}

}  // namespace tropical::chain
