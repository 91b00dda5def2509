// The CPU's generic reduction and copy, from which contract/run.h builds every job.
#include "contract/cpu/contract.h"
#include "contract/cpu/lanes.h"
#include "contract/cpu/merge_splits.h"
#include "contract/run.h"

namespace tropical::cpu {
namespace {

constexpr double kWorkPerWorker = 1 << 13;

struct RunPlan {
  bool shares_left;  // Whether a run's results differ only in their columns.
  Size results;      // In one run.
  Size splits;
};

struct Kernels {
  template <class S>
  using Real = double;
  template <class S>
  static constexpr contract::Costs kCosts = kLogCosts<S>;

  contract::Workspace workspace;
  RealProduct multiply;
  const Host& host;

  template <class Reduction>
  void reduce(const Reduction& reduction, const contract::Layout& layout) {
    using State = typename Reduction::State;
    if (!reduction.has_work()) return;
    const RunPlan plan = plan_runs(layout, sizeof(State));
    const auto space = contract::space_of<Reduction::kArrays>(plan.shares_left ? layout.in_groups()
                                                                               : layout.flat());
    const Size columns = space.counts[contract::kColumns];
    const Size rows = space.counts[contract::kRows];
    const Size terms = space.counts[contract::kTerms];
    const Size across = ceil_div(columns, plan.results);
    const Size tasks = space.results() / columns * across * plan.splits;
    State* const partials =
        plan.splits == 1 ? nullptr : workspace.take<State>(plan.splits * space.results());
    parallel_for(host, real(space.results()) * real(terms) / kWorkPerWorker, tasks, [&](Size task) {
      const auto [number, split] = divide(task, plan.splits);
      const Size line = number / across;
      const Size first = number % across * plan.results;
      const auto origin =
          space.locate(contract::kRows, line % rows, space.locate(contract::kBatches, line / rows));
      Run<Reduction> run(reduction, space, host.isa);
      Cursor cursor(space, contract::kColumns, first);
      for (Size i = first; i < min(first + plan.results, columns); ++i, cursor.advance()) {
        run.include(origin.moved(*cursor), line * columns + i);
      }
      const Size first_term = terms * split / plan.splits;
      run.fold(first_term, terms * (split + 1) / plan.splits - first_term, plan.shares_left);
      for (int i = 0; i < run.results(); ++i) {
        if (partials == nullptr) {
          reduction.store(run.origin(i), run.state(i));
        } else {
          partials[split * space.results() + run.number(i)] = run.state(i);
        }
      }
    });
    if (partials != nullptr) {
      merge_splits(contract::SplitReduction<Reduction>{reduction, space, plan.splits, partials});
    }
  }

  template <class Reduction>
  void reduce_strided(const Reduction& reduction, const contract::Layout& layout) {
    reduce(reduction, layout);
  }

  template <class Body>
  void copy(const Body& body, const contract::Dimensions& dimensions, Array from, Array to) {
    constexpr Size kPatchRows = 16;
    const contract::Entries entries(dimensions, from, to);
    const auto& space = entries.space;
    const Size across = ceil_div(space.counts[contract::kColumns], kLanes);
    const Size patches = ceil_div(space.counts[contract::kRows], kPatchRows) * across;
    parallel_for(host, real(space.results()) / kWorkPerWorker, patches, [&](Size patch) {
      const Size first_column = patch % across * kLanes;
      const Size columns = min<Size>(kLanes, space.counts[contract::kColumns] - first_column);
      contract::AllOffsets table[kLanes];
      Cursor column(space, contract::kColumns, first_column);
      for (Size i = 0; i < columns; ++i, column.advance()) table[i] = *column;
      const Size first_row = patch / across * kPatchRows;
      const Size rows = min(kPatchRows, space.counts[contract::kRows] - first_row);
      const Body own = body;  // What it writes could alias the original.
      Cursor row(space, contract::kRows, first_row);
      for (Size done = 0; done < rows; ++done, row.advance()) {
        const contract::AllOffsets origin = *row;
        for (Size i = 0; i < columns; ++i) {
          const contract::AllOffsets at = origin.moved(table[i]);
          own.write(at, own.read(at));
        }
      }
    });
  }

  template <class T>
  static Size split_terms(const contract::PanelShape& shape) {
    return shape.terms;
  }

  // Independent of the number of threads, so that results are too.
  RunPlan plan_runs(const contract::Layout& layout, Size state_bytes) const {
    constexpr Size kEnoughTasks = 64;
    constexpr Size kShortestSplit = 1 << 12;
    const Size terms = layout.count(contract::kTerms);
    const Size columns = layout.count(contract::kColumns);
    const Size results = layout.results();
    const contract::Roles& roles = layout.roles();
    const bool along_terms =
        terms >= Size{4} * kLanes &&
        layout.runs_along_terms(contract::kGroups, {roles.left_source, roles.right_source});
    const bool is_forced = workspace.method && workspace.method != contract::Method::kFactored;
    const bool is_large = min(columns, terms) >= kLanes / 4;
    RunPlan plan{is_forced ? workspace.method == contract::Method::kTiled : is_large,
                 min<Size>(results, along_terms ? kLanes / 8 : kLanes), 1};
    plan.splits = min(kEnoughTasks * plan.results / results, terms / kShortestSplit);
    if (!workspace.has_room(real(2 * plan.splits * results * state_bytes))) plan.splits = 1;
    if (workspace.split) plan.splits = workspace.split == When::kAlways ? 3 : 1;
    plan.splits = max<Size>(plan.splits, 1);
    return plan;
  }
};

}  // namespace

void run(const contract::Job& job, const contract::Workspace& workspace, RealProduct multiply,
         const Host& host) {
  Kernels kernels{workspace, multiply, host};
  contract::run_on(kernels, job);
}

}  // namespace tropical::cpu
