// The CPU's Kernels of chain/run.h.
#pragma once

#include <cfenv>

#include "chain/cpu/chain.h"
#include "chain/cpu/steps.h"

namespace tropical::cpu {

// The float32 pass of chain/viterbi.h rounds up. Only the workers do, since a thread that is
// started meanwhile would inherit the mode.
template <class Score>
class RoundingOf {
 public:
  RoundingOf() {
    if constexpr (is_same_v<Score, float>) std::fesetround(FE_UPWARD);
  }
  ~RoundingOf() {
    if constexpr (is_same_v<Score, float>) std::fesetround(before_);
  }
  RoundingOf(const RoundingOf&) = delete;
  RoundingOf& operator=(const RoundingOf&) = delete;

 private:
  int before_ = std::fegetround();
};

struct ChainKernels {
  static constexpr double kTermsPerWorker = 3e4;

  const Host& host;
  chain::Overrides overrides;

  template <class T>
  T* take(auto... sizes) const {
    return chain::take<T>(host.allocate, sizes...);
  }

  static void fill_with_zeros(double* data, Size count) { std::fill_n(data, count, 0); }

  int workers_for(Size tasks, double terms) const {
    return useful_workers(host.threads, terms, kTermsPerWorker, tasks);
  }

  void for_each(const auto& body, Size items, double work) const {
    run_tasks(host, workers_for(items, real(items) * work), items,
              [&](int /*worker*/, Size item) { body(item); });
  }

  void for_each_team(const auto& body, Size items, double work) const {
    for_each([&](Size item) { body(chain::Alone{}, item); }, items, work);
  }

  // Independent of the number of threads, so that results are too.
  static Size splits_of(const chain::SumsOntoArcs& sums) {
    constexpr Size kEnoughShares = 32;
    // A split's own copy of the sums must cost little beside its terms.
    const auto fewest_uses = static_cast<Size>(max(512.0, 8 * sums.sequences.transitions.arcs()));
    return min(ceil_div(kEnoughShares, sums.shares()),
               ceil_div(uses_of_each_matrix(sums.sequences), fewest_uses));
  }

  void sum_onto_arcs(const chain::SumsOntoArcs& sums, double work) const {
    if (sums.sequences.transitions.pattern != chain::Pattern::kDense) {
      return for_each_team(sums, sums.items(), work / real(sums.items()));
    }
    const int workers = workers_for(sums.shares(), sums.sequences.terms());
    const Size room = scratch_for_arc_sums(sums.sequences.states);
    auto* const scratch = take<double>(workers, room);
    const auto kernel = for_isa(host.isa, []<Isa I> { return &sum_onto_dense_arcs<I>; });
    run_tasks(host, workers, sums.shares(),
              [&](int worker, Size share) { kernel(sums, share, scratch + worker * room); });
  }

  // Making a table takes as long as several steps without one.
  static bool repays_table(const chain::Sequences& sequences) {
    constexpr Size kFewestUses = 12;
    return uses_of_each_matrix(sequences) >= kFewestUses;
  }

  bool repays_time_blocks(const chain::Sequences& sequences) const {
    constexpr Size kFewestSteps = 16384;
    return sequences.steps >= kFewestSteps &&
           host.threads >= 2 * sequences.count * (sequences.states + 2);
  }

  // Runs that are taken together, all of one family.
  struct Groups {
    Size runs_per_family;
    Size size;
    Size per_family;
    Size count;
    int workers;
  };

  template <class R>
  Groups groups_of(const R& recurrence) const {
    const chain::Sequences& all = recurrence.sequences;
    const Size runs = recurrence.runs() / all.families();
    const int workers = workers_for(recurrence.runs(), all.terms());
    const bool shares = recurrence.table.exists() && !recurrence.table.varies_in_time();
    const Size size = shares ? min<Size>(kRunsInGroup, ceil_div(recurrence.runs(), workers)) : 1;
    return {runs, size, ceil_div(runs, size), ceil_div(runs, size) * all.families(), workers};
  }

  // Calls conclude(run) after each. With `has_slots_by_worker`, the values have rows for the runs
  // of one group of each worker, and not for every sequence.
  template <class R, class Conclude>
  void step_through(const R& recurrence, bool has_slots_by_worker, const Conclude& conclude) const {
    const Groups groups = groups_of(recurrence);
    const Size room = scratch_for_steps(recurrence.sequences.states);
    auto* const scratch = take<double>(groups.workers, room);
    const auto kernel = for_isa(host.isa, []<Isa I> { return &cpu::step_through<R, I>; });
    run_tasks(host, groups.workers, groups.count, [&](int worker, Size group) {
      const Size first = group % groups.per_family * groups.size;
      const auto count = static_cast<int>(min(groups.size, groups.runs_per_family - first));
      chain::Run runs[kRunsInGroup];
      for (int i = 0; i < count; ++i) {
        runs[i] = recurrence.run(group / groups.per_family * groups.runs_per_family + first + i);
        if (has_slots_by_worker) runs[i].slot = worker * groups.size + i;
      }
      {
        const RoundingOf<typename R::Score> rounding;
        kernel(recurrence, runs, count, scratch + worker * room);
      }
      for (int i = 0; i < count; ++i) conclude(runs[i]);
    });
  }

  void step_through(const auto& recurrence) const {
    step_through(recurrence, false, [](const chain::Run& /*run*/) {});
  }

  void find_transfers(const auto& recurrence) const { step_through(recurrence); }

  void find_transfers(const chain::BestScores<double>& recurrence) const {
    if (!recurrence.table.exists()) return step_through(recurrence);
    const chain::TimeBlocks& blocks = recurrence.blocks;
    const auto kernel = for_isa(host.isa, []<Isa I> { return &find_transfer<I>; });
    const auto find = [&](Size block) {
      const chain::Run run = recurrence.run(block * blocks.probes);
      if (run.turns >= 0) kernel(recurrence, run);
    };
    for_each(find, recurrence.runs() / blocks.probes, 16 * real(blocks.turns));
  }
};

void run(const chain::Decoding& problem, ChainKernels& kernels);

}  // namespace tropical::cpu
