// The CPU's generic reduction and copy, from which contract/run.h builds every job.
#include "contract/cpu/contract.h"
#include "contract/cpu/merge_splits.h"
#include "contract/cpu/sifted_tile.h"
#include "contract/cpu/tasks.h"
#include "contract/run.h"

namespace tropical::cpu {
namespace {

constexpr double kWorkPerWorker = 1 << 13;

struct Kernels {
  template <class S>
  static constexpr contract::Costs kCosts = kLogCosts<S>;

  contract::Workspace workspace;
  RealProduct multiply;
  const Host& host;

  template <class Reduction>
  void reduce(const Reduction& reduction, const contract::Layout& layout,
              const contract::UserReduction& user = {}) {
    using State = typename Reduction::State;
    if (!reduction.has_work()) return;
    const bool is_users = user.terms.semiring != nullptr;
    const RunPlan plan = plan_runs(layout, sizeof(State), is_users);
    const auto space = contract::space_of<Reduction::kArrays>(plan.shares_left ? layout.in_groups()
                                                                               : layout.flat());
    auto* kernel = reduce_run<Reduction>;
    if (is_users) {  // A run picks its instruction set by itself.
      const bool in_tiles = plan.rows > 1;
      kernel = user_kernel<decltype(reduce_run<Reduction>)>(
          user.terms, name_of(in_tiles ? host.isa : Isa::kBaseline),
          user.instance_of(in_tiles ? "reduce_tile" : "reduce_run").c_str());
    }
    State* const partials =
        plan.splits == 1 ? nullptr : workspace.take<State>(plan.splits * space.results());
    const Tasks<Reduction> tasks{reduction, space, plan, partials, host.isa};
    const double terms = real(space.results()) * real(space.counts[contract::kTerms]);
    parallel_for(host, terms / kWorkPerWorker, tasks.count(),
                 [&](Size task) { kernel(tasks, task); });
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
    if (!contract::has_work(body)) return;
    const contract::Entries entries(dimensions, from, to);
    const auto& space = entries.space;
    const Size across = ceil_div(space.counts[contract::kColumns], kRunLanes);
    const Size patches = ceil_div(space.counts[contract::kRows], kPatchRows) * across;
    parallel_for(host, real(space.results()) / kWorkPerWorker, patches, [&](Size patch) {
      const Size first_column = patch % across * kRunLanes;
      const Size columns = min<Size>(kRunLanes, space.counts[contract::kColumns] - first_column);
      contract::AllOffsets table[kRunLanes];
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

  bool sifts(const contract::Layout& layout) const {
    if (workspace.sifting) return workspace.sifting == When::kAlways;
    return is_worth_sifting(layout.count(contract::kRows), layout.count(contract::kColumns),
                            layout.count(contract::kTerms));
  }

  template <class Reduction, class S>
  void sift(const Reduction& reduction, const contract::Layout& layout,
            const contract::Sieve<S>& sieve) {
    using Tile = SiftedTile<Reduction, S>;
    if (!reduction.has_work()) return;
    const auto space = contract::space_of<contract::kSiftedArrays>(layout.in_groups());
    const Size tiles = Tile::count(sieve.shape);
    parallel_for(host, real(tiles), tiles,
                 [&](Size tile) { Tile(reduction, space, sieve, host.isa, tile).run(); });
  }

  template <class S>
  static void visit_real(const contract::Layout& /*layout*/, const auto& visit) {
    visit(double{});
  }

  template <class T>
  static Size split_terms(const contract::PanelShape& shape) {
    return shape.terms;
  }

  // Independent of the number of threads, so that results are too.
  RunPlan plan_runs(const contract::Layout& layout, Size state_bytes, bool has_tiles) const {
    constexpr Size kEnoughTasks = 64;
    constexpr Size kShortestSplit = 1 << 12;
    const Size terms = layout.count(contract::kTerms);
    const Size columns = layout.count(contract::kColumns);
    const Size results = layout.results();
    const contract::Roles& roles = layout.roles();
    const bool along_terms =
        terms >= Size{4} * kRunLanes &&
        layout.runs_along_terms(contract::kGroups, {roles.left_source, roles.right_source});
    const bool is_forced = workspace.method && workspace.method != contract::Method::kFactored;
    const bool is_large = min(columns, terms) >= kRunLanes / 4;
    RunPlan plan{is_forced ? workspace.method == contract::Method::kTiled : is_large, 1,
                 min<Size>(results, along_terms ? kRunLanes / 8 : kRunLanes), 1};
    if (has_tiles && plan.shares_left)
      plan = {true, kMostTileRows, min<Size>(columns, kRunLanes), 1};
    const Size rows = min(plan.rows, layout.count(contract::kRows));
    plan.splits = min(kEnoughTasks * rows * plan.columns / results, terms * rows / kShortestSplit);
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
