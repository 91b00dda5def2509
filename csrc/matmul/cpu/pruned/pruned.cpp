// Probes the data, lays out the lists, and shares the selection and then the blocks among the
// threads.
#include <algorithm>
#include <array>

#include "matmul/cpu/pruned/pruned.h"

namespace tropical::cpu::pruned {
namespace {

using pruning::kAveragedLines;
using pruning::kLevels;
using pruning::kProbedOutputs;

constexpr Size kOffsetsInTask = 64;
static_assert(pruning::kGroups % kOffsetsInTask == 0);

template <class Scoring>
using Means = std::array<pruning::Mean<Scoring>, kOffsetsInTask>;

template <class Scoring>
[[gnu::noinline]] Means<Scoring> means_from(const Product& product, const Operand& operand,
                                            Scoring scoring, Size first) {
  using T = typename Scoring::Entry;
  Means<Scoring> means{};
  const Size count = min(kOffsetsInTask, product.k - first);
  for (int number = 0; number < kAveragedLines; ++number) {
    const T* const line = pruning::averaged_line<T>(product, operand, number);
    // Gathered first, so that the loads overlap and the sums take vectors.
    std::array<T, kOffsetsInTask> entries{};
    for (Size i = 0; i < count; ++i) entries[i] = line[operand.offset(0, first + i)];
    for (Size i = 0; i < kOffsetsInTask; ++i) means[i].add(scoring.to_score(entries[i]));
  }
  return means;
}

template <class Scoring>
void find_offsets(const Product& product, Scoring scoring, char* offsets, int workers,
                  const Host& host) {
  const Size pitch = round_up(product.k, pruning::kGroups);
  auto* const of_a = reinterpret_cast<typename Scoring::Score*>(offsets);
  std::fill_n(of_a, 2 * pitch, 0);
  parallel_for(host, workers, ceil_div(product.k, kOffsetsInTask), [&](Size task) {
    const Size first = task * kOffsetsInTask;
    const Means<Scoring> a = means_from(product, product.a, scoring, first);
    const Means<Scoring> b = means_from(product, product.b, scoring, first);
    for (Size i = 0; i < kOffsetsInTask; ++i) {
      of_a[pitch + first + i] = pruning::Mean<Scoring>::offset(a[i], b[i]);
      of_a[first + i] = -of_a[pitch + first + i];
    }
  });
}

// How many probed outputs each level is the first to settle. The last count is of the rest.
class Tally {
 public:
  void add(int level) { ++counts_[level]; }

  pruning::Trial trial(pruning::Way way) const {
    pruning::Trial trial{way, 0, counts_[kLevels]};
    int failures = 0;
    for (int level = kLevels - 1; level >= 0; --level) {
      failures += counts_[level + 1];
      trial.level =
          max(trial.level, pruning::level_above(way, level, failures, trial.failures_at_last));
    }
    return trial;
  }

 private:
  std::array<std::atomic<int>, kLevels + 1> counts_{};
};

// Writes the offsets, a padded line for `a` and then one for `b`. Scratch memory follows them.
pruning::Verdict probe(const Product& product, const PrunedPlan& plan, const Steps& steps,
                       char* offsets, const Host& host) {
  const int workers = plan.blocks.workers;
  char* const scratch = offsets + 2 * padded_line_bytes(product);
  dispatch(product, [&]<class Scoring>(Scoring scoring) {
    if constexpr (pruning::kCanPrune<Scoring> && is_same_v<typename Scoring::Operation, Plus>) {
      find_offsets(product, scoring, offsets, workers, host);
    }
  });

  Tally tallies[pruning::kWays];
  const auto verdict = [&] {
    pruning::Trial trials[pruning::kWays];
    for (int way = 0; way < pruning::kWays; ++way) {
      trials[way] = tallies[way].trial(static_cast<pruning::Way>(way));
    }
    return pruning::decide(trials, plan.ladder);
  };
  run_tasks(host, workers, kProbedOutputs, [&](int worker, Size number) {
    if (verdict().prunes == 0) return;  // No further output can change that.
    const Levels levels = steps.probe(product, plan.ladder, offsets, static_cast<int>(number),
                                      scratch + worker * probe_bytes(product));
    for (int way = 0; way < pruning::kWays; ++way) tallies[way].add(levels.in_way[way]);
  });
  return verdict();
}

Lists allocate_lists(const Product& product, const Operand& operand, Size pitch,
                     const void* offsets, const Host& host) {
  const ListBytes bytes(product, operand, pitch);
  char* const cuts = static_cast<char*>(host.allocate(bytes.total()));
  char* const candidates = cuts + bytes.cuts;
  const Operand copy{candidates + bytes.candidates, operand.lines, bytes.copy_pitch, 1,
                     operand.batch.packed(operand.lines * bytes.copy_pitch)};
  return {bytes.copy == 0 ? operand : copy,
          operand.batch.packed(operand.lines),
          offsets,
          cuts,
          candidates,
          pitch};
}

}  // namespace

bool multiply_if_it_pays(const Product& product, const PrunedPlan& plan, const Host& host) {
  const Steps steps = for_isa(host.isa, [&]<Isa I> { return steps_of<I>(product); });
  char* const offsets = static_cast<char*>(host.allocate(plan.probing_bytes(product)));
  const pruning::Verdict verdict = probe(product, plan, steps, offsets, host);
  if (verdict.prunes == 0) return false;

  const auto lists_of = [&](const Operand& operand, const char* own_offsets) {
    const bool has_offsets = verdict.way == pruning::Way::kHighestWithOffsets;
    return allocate_lists(product, operand, plan.list_pitch(), has_offsets ? own_offsets : nullptr,
                          host);
  };
  const Work work{
      product,
      {lists_of(product.a, offsets), lists_of(product.b, offsets + padded_line_bytes(product))},
      verdict,
      plan.layout,
      for_isa(host.isa, []<Isa I> { return &multiply_block<I>; })};
  const int workers = plan.blocks.workers;
  char* const scratch = static_cast<char*>(host.allocate(workers * plan.layout.bytes));

  for (const int side : {0, 1}) {
    const Operand& operand = side == 0 ? product.a : product.b;
    const BatchLayout batches = split_by_broadcast(operand.batch).distinct;
    const Partition lines(operand.lines, kSelectedLines, kSelectedLines);
    run_tasks(host, workers, batches.count() * lines.parts(), [&](int worker, Size task) {
      steps.select(work, side, batches.offset(task / lines.parts()),
                   lines.part(task % lines.parts()), scratch + worker * plan.layout.bytes);
    });
  }
  run_tasks(host, workers, plan.blocks.blocks(), [&](int worker, Size task) {
    steps.multiply(work, plan.blocks.block(task), scratch + worker * plan.layout.bytes);
  });
  return true;
}

}  // namespace tropical::cpu::pruned
