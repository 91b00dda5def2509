// What the operators ask of a device, and how each task but decoding runs on either. Its Kernels:
//   Overrides overrides
//   take<T>(sizes...)                  gives scratch memory
//   fill_with_zeros(data, count)
//   for_each(body, items, work)        calls body(item). `work` counts the terms of one item, and
//                                      with 0 the CPU takes one thread
//   for_each_team(body, items, work)   calls body(team, item)
//   step_through(recurrence)           takes all its runs, and find_transfers its probes
//   sum_onto_arcs(sums, work)          takes all items of a SumsOntoArcs
//   splits_of(sums), repays_table(sequences), repays_time_blocks(sequences)
#pragma once

#include <variant>

#include "chain/gradients.h"
#include "chain/k_best.h"
#include "chain/paths.h"
#include "chain/propagation.h"
#include "chain/time_blocks.h"
#include "chain/transcripts.h"
#include "platform/host.h"

namespace tropical::chain {

using Task = std::variant<Decoding, Partition, Propagation<1>, Propagation<-1>, ArcSums, Sampling,
                          PathScoring, GradientSeeds, GradientResults, Transcripts, Labeling>;

struct Overrides {
  std::optional<When> table;  // Without one, even dense transitions go arc by arc.
  std::optional<When> time_blocks;
};

inline bool chosen(std::optional<When> forced, bool is_quicker) {
  return forced ? forced == When::kAlways : is_quicker;
}

// A size that would overflow becomes one that no allocator grants.
template <class T, class... Sizes>
T* take(const Allocate& allocate, Sizes... sizes) {
  return static_cast<T*>(allocate(static_cast<Size>(min((sizeof(T) * ... * real(sizes)), 0x1p62))));
}

template <class R, class Kernels>
void sum_over_paths(R& recurrence, Kernels& kernels) {
  constexpr int kMostStatesInTimeBlocks = 32;
  Sequences& sequences = recurrence.sequences;
  const Overrides& forced = kernels.overrides;
  if (sequences.transitions.pattern == Pattern::kDense && sequences.steps > 1 &&
      chosen(forced.table, kernels.repays_table(sequences))) {
    const TableOf content = R::kDirection > 0 ? TableOf::kWeights : TableOf::kReversedWeights;
    recurrence.table = tabulate(sequences, content, kernels);
  }
  if (R::kDirection < 0) sequences.transitions = sequences.transitions.reversed();
  if (sequences.states <= kMostStatesInTimeBlocks &&
      chosen(forced.time_blocks, kernels.repays_time_blocks(sequences))) {
    cut_into_time_blocks(recurrence, kernels);
  }
  kernels.step_through(recurrence);
}

template <class Kernels>
void run(Partition task, Kernels& kernels) {
  const Sequences& all = task.forward.sequences;
  if (all.lengths != nullptr && task.forward.trellis.normalizers != nullptr) {
    kernels.for_each_team(TrellisPadding{all, task.forward.trellis}, all.steps * all.count,
                          all.states);
  }
  sum_over_paths(task.forward, kernels);
  kernels.for_each_team(task, all.count, real(all.steps) + 32.0 * all.states);
}

template <int Direction, class Kernels>
void run(Propagation<Direction> task, Kernels& kernels) {
  const Sequences& all = task.sequences;
  if (all.lengths != nullptr) {
    kernels.for_each_team(ZeroPadding{all, task.values}, all.steps * all.count, all.states);
  }
  sum_over_paths(task, kernels);
}

template <class Kernels>
void run(const ArcSums& task, Kernels& kernels) {
  constexpr double kWorkOfArc = 32;
  const Sequences& all = task.sequences;
  const double work = kWorkOfArc * all.terms();
  if (task.onto != Onto::kArcs) {
    const Size items = (all.steps - 1) * all.count;
    return kernels.for_each_team(SumsOntoStates{task}, items, work / real(items));
  }
  SumsOntoArcs sums{task, 1};
  sums.splits = min(kernels.splits_of(sums), uses_of_each_matrix(all));
  if (sums.splits > 1) {
    sums.result = kernels.template take<double>(sums.splits, task.entries);
    kernels.fill_with_zeros(sums.result, sums.splits * task.entries);
  }
  kernels.sum_onto_arcs(sums, work);
  if (sums.splits > 1) {
    kernels.for_each_team(SumOfSplits{sums.result, sums.splits, task.entries, task.result},
                          task.entries, real(sums.splits));
  }
}

template <class Kernels>
void run(const Sampling& task, Kernels& kernels) {
  const Sequences& all = task.sequences;
  kernels.for_each(task, all.count * task.samples, 16 * real(all.steps) * all.transitions.arcs());
}

template <class Kernels>
void run(const PathScoring& task, Kernels& kernels) {
  const Sequences& all = task.sequences;
  kernels.for_each_team(task, all.count * task.paths_per_sequence, 32 * real(all.steps));
}

template <class Kernels>
void run(const GradientSeeds& task, Kernels& kernels) {
  kernels.for_each_team(task, task.sequences.count, task.sequences.states);
}

template <class Kernels>
void run(const GradientResults& task, Kernels& kernels) {
  const Sequences& all = task.sequences;
  const bool shares_sums = task.tags != nullptr && task.of_arcs != nullptr;
  kernels.for_each_team(task, task.items(), shares_sums ? 0 : all.states);
}

template <class Kernels>
void run(const Transcripts& task, Kernels& kernels) {
  kernels.for_each(task, task.count * task.states, 1);
}

template <class Kernels>
void run(const Labeling& task, Kernels& kernels) {
  kernels.for_each(task, task.problem.count * task.problem.steps, 1);
}

// The rest is what the devices' ways of decoding have in common.

// Whether the kernels of alignment.h take the pass in float64.
inline bool keeps_moves(const Decoding& problem, const Overrides& forced) {
  return problem.labels != nullptr || (is_monotonic(problem.transitions) && problem.k == 1 &&
                                       !problem.is_dense() && chosen(forced.table, true));
}

template <class Score, class Kernels>
BestScores<Score> recurrence_of(const Decoding& problem, Kernels& kernels) {
  BestScores<Score> recurrence{{problem}};
  if (problem.is_dense() && problem.transitions.pattern != Pattern::kDense) {
    recurrence.table = tabulate(problem, TableOf::kScores, kernels);
    recurrence.sequences.transitions = recurrence.table;
  }
  return recurrence;
}

template <class Kernels>
void cut_if_long(const Decoding& problem, BestScores<double>& recurrence, Kernels& kernels) {
  if (problem.allows_time_blocks() &&
      chosen(kernels.overrides.time_blocks, problem.repays_time_blocks())) {
    cut_into_time_blocks(recurrence, kernels);
  }
}

template <class Kernels>
void find_k_best(Decoding problem, const BestScores<double>& recurrence, Kernels& kernels) {
  problem.transitions = recurrence.sequences.transitions;
  const KBest search{problem, recurrence.values,
                     kernels.template take<Detour>(problem.count, problem.k, problem.steps),
                     kernels.template take<Fork>(problem.count, problem.k)};
  kernels.for_each_team(search, problem.count,
                        8 * real(problem.k) * real(problem.steps) * problem.transitions.arcs());
}

}  // namespace tropical::chain
