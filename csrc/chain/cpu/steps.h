// The loops over time, which are compiled for each instruction set. See platform/cpu/isa.h.
#pragma once

#include "chain/alignment.h"
#include "chain/propagation.h"
#include "platform/cpu/isa.h"

namespace tropical::cpu {

// So many runs of one family share each load of a table.
constexpr int kRunsInGroup = 4;

// The states, and enough more to fill any vector.
TT_INLINE constexpr Size padded_states(Size states) { return round_up(states, 16); }

// In doubles, for step_through and align.
TT_INLINE constexpr Size scratch_for_steps(Size states) {
  return padded_states(states) * 4 * kRunsInGroup;
}

template <class R, Isa>
void step_through(const R& recurrence, const chain::Run* runs, int count, double* scratch);

// Does all the probes of the block that `first_probe` belongs to. The recurrence has a table.
template <Isa>
void find_transfer(const chain::BestScores<double>& recurrence, const chain::Run& first_probe);

constexpr Size kStepsInPanel = 64;

TT_INLINE constexpr Size scratch_for_arc_sums(Size states) {
  return padded_states(states) * (1 + 2 * kStepsInPanel + padded_states(states));
}

// Takes one of the task's shares. It has no factor of the arcs.
template <Isa>
void sum_onto_dense_arcs(const chain::SumsOntoArcs& task, Size item, double* scratch);

// Fills `moves`, as chunks x pitch, and returns the last alphas, which lie in `scratch`.
template <Isa>
const double* align(const chain::Alignment& problem, Size sequence, unsigned* moves,
                    double* scratch);

}  // namespace tropical::cpu
