// The processor as a device of sums/run.h.
#include "../../sums/run.h"

#include "../tasks.h"
#include "kernels.h"
#include "lanes.h"
#include "repair_share.h"

namespace tropical::cpu {
namespace {

constexpr double kWorkPerWorker = 1 << 13;

struct RunPlan {
  bool shares_left;
  Size results;  // In one run.
  Size splits;
};

struct Device {
  template <class S>
  using Real = double;
  template <class S>
  static constexpr sums::Costs kCosts{kSame<S, float> ? 4 : 6, 0.05, 12, 2e4};

  sums::Workspace workspace;
  RealProduct multiply;
  int vector_bytes;
  const Host& host;

  template <class Rule>
  void sum(const Rule& rule, const sums::Layout& layout) {
    if (!rule.has_work()) return;
    const RunPlan plan = plan_runs(layout, sizeof(typename Rule::Sum));
    const sums::Space space = plan.shares_left ? layout.in_groups() : layout.flat();
    const Size columns = space.counts[sums::kColumns];
    const Size rows = space.counts[sums::kRows];
    const Size terms = space.counts[sums::kTerms];
    const Size across = ceil_div(columns, plan.results);
    const Size runs = space.results() / columns * across;
    const auto start = [&](Run<Rule>& run, Size number) {
      const Size line = number / across;
      const sums::Offsets origin =
          space.locate(sums::kRows, line % rows, space.locate(sums::kBatches, line / rows));
      const Size first = number % across * plan.results;
      Cursor cursor(space, sums::kColumns, first);
      for (Size left = lesser(plan.results, columns - first); left > 0; --left, cursor.advance()) {
        run.include(origin.moved(*cursor));
      }
    };

    auto* const partials =
        plan.splits == 1 ? nullptr
                         : workspace.take<typename Rule::Sum>(runs * plan.splits * plan.results);
    const double work = real(space.results()) * real(terms);
    share_out(host, work / kWorkPerWorker, runs * plan.splits, [&](Size task) {
      Run<Rule> run(rule, space, vector_bytes);
      start(run, task / plan.splits);
      const Size first = terms * (task % plan.splits) / plan.splits;
      run.fold(first, terms * (task % plan.splits + 1) / plan.splits - first, plan.shares_left);
      for (int i = 0; i < run.results(); ++i) {
        if (partials == nullptr) {
          rule.store(run.origin(i), run.sum(i));
        } else {
          partials[task * plan.results + i] = run.sum(i);
        }
      }
    });
    for (Size number = 0; partials != nullptr && number < runs; ++number) {
      Run<Rule> run(rule, space, vector_bytes);
      start(run, number);
      for (int i = 0; i < run.results(); ++i) {
        auto total = Rule::empty();
        for (Size task = number * plan.splits; task < (number + 1) * plan.splits; ++task) {
          rule.merge(total, partials[task * plan.results + i]);
        }
        rule.store(run.origin(i), total);
      }
    }
  }

  template <class Rule>
  void sum_strided(const Rule& rule, const sums::Layout& layout) {
    sum(rule, layout);
  }

  template <class Body>
  void copy(const Body& body, const sums::Dimensions& dimensions, sums::Role from, sums::Role to) {
    constexpr Size kPatchRows = 16;
    const sums::Entries entries(dimensions, from, to);
    const sums::Space& space = entries.space;
    const Size across = ceil_div(space.counts[sums::kColumns], kLanes);
    const Size patches = ceil_div(space.counts[sums::kRows], kPatchRows) * across;
    share_out(host, real(space.results()) / kWorkPerWorker, patches, [&](Size patch) {
      const Size first_column = patch % across * kLanes;
      const Size columns = lesser<Size>(kLanes, space.counts[sums::kColumns] - first_column);
      sums::Offsets table[kLanes];
      Cursor column(space, sums::kColumns, first_column);
      for (Size i = 0; i < columns; ++i, column.advance()) table[i] = *column;
      const Size first_row = patch / across * kPatchRows;
      const Size rows = lesser(kPatchRows, space.counts[sums::kRows] - first_row);
      const Body own = body;  // What it writes could alias the original.
      Cursor row(space, sums::kRows, first_row);
      for (Size done = 0; done < rows; ++done, row.advance()) {
        const sums::Offsets origin = *row;
        for (Size i = 0; i < columns; ++i) {
          const sums::Offsets at = origin.moved(table[i]);
          own.write(at, own.read(at));
        }
      }
    });
  }

  template <class T>
  static Size split_terms(const sums::PanelShape& shape) {
    return shape.terms;
  }

  // Independent of the number of threads, so that results are too.
  RunPlan plan_runs(const sums::Layout& layout, Size sum_bytes) const {
    constexpr Size kEnoughTasks = 64;
    constexpr Size kShortestSplit = 1 << 12;
    const Size terms = layout.count(sums::kTerms);
    const Size columns = layout.count(sums::kColumns);
    const Size results = layout.count(sums::kBatches) * layout.count(sums::kRows) * columns;
    const sums::Face& face = layout.face();
    const bool along_terms =
        terms >= Size{4} * kLanes &&
        layout.runs_along_terms(sums::kGroups, {face.left_source, face.right_source});
    const bool is_forced = workspace.method && workspace.method != sums::Method::kFactored;
    const bool is_large = lesser(columns, terms) >= kLanes / 4;
    RunPlan plan{is_forced ? workspace.method == sums::Method::kTiled : is_large,
                 lesser<Size>(results, along_terms ? kLanes / 8 : kLanes), 1};
    plan.splits = lesser(kEnoughTasks * plan.results / results, terms / kShortestSplit);
    if (!workspace.has_room(real(2 * plan.splits * results * sum_bytes))) plan.splits = 1;
    if (workspace.split) plan.splits = workspace.split == When::kAlways ? 3 : 1;
    plan.splits = greater<Size>(plan.splits, 1);
    return plan;
  }
};

}  // namespace

void run(const sums::Job& job, const sums::Workspace& workspace, RealProduct multiply,
         int instruction_set, const Host& host) {
  Device device{workspace, multiply, vector_bytes_of(instruction_set), host};
  sums::run_on(device, job);
}

bool is_narrow(const Product& product, int instruction_set) {
  const auto entries_of = [&](const Operand& operand) {
    const Size matrices = split_by_broadcast(operand.batch).distinct.count();
    return real(round_up(operand.lines, sums::kPanelUnit) * matrices) * real(product.k);
  };
  const double outputs = real(product.outputs());
  const double terms = outputs * real(product.k);
  const sums::Costs costs =
      product.dtype == Dtype::kFloat64 ? Device::kCosts<double> : Device::kCosts<float>;
  const double factored =
      costs.of_factoring(entries_of(product.a) + entries_of(product.b) + outputs, terms);
  if (factored >= terms * costs.exact_term) return true;  // Then run() would not factor either.
  // A plan counts the cycles of one core, and the costs were fitted on two.
  constexpr double kCyclesPerNanosecond = 3;
  const Plan plan = choose_plan(product, {1, vector_bytes_of(instruction_set)}, {});
  const double narrow = plan.cycles / kCyclesPerNanosecond;
  return narrow < factored ||
         narrow < factored + share_to_repair(product) * terms * costs.exact_term;
}

void draw(const sums::Draw& step, Dtype dtype, const Host& host) {
  sums::visit_bodies(step, dtype, [&](const auto& body, Size count, Size terms) {
    share_out(host, real(count) * real(terms) / kWorkPerWorker, count, std::cref(body));
  });
}

}  // namespace tropical::cpu
