#include "plan.h"

#include <initializer_list>

#include "cost.h"

namespace tropical::cpu {
namespace {

constexpr Method kMethods[] = {
    {Kernel::kPacked, Axis::kColumns},    {Kernel::kAlongOutputs, Axis::kColumns},
    {Kernel::kAlongOutputs, Axis::kRows}, {Kernel::kAlongOutputs, Axis::kBatches},
    {Kernel::kAlongK, Axis::kColumns},    {Kernel::kAlongK, Axis::kRows},
    {Kernel::kAlongK, Axis::kBatches},
};

// The lanes take whatever room the buffers have left beside `runs` runs.
Cut cut_lanes(Size length, Size runs, Size most) {
  const Size room = lesser(kPatchEntries / runs, most);
  // Folds take vectors in pairs, and would repeat one beside an odd one out.
  const Size step = length > room && room >= 2 * kMaxLanes ? 2 * kMaxLanes : kMaxLanes;
  return {length, kMaxLanes, room / step * step};
}

// The largest blocks that a method's buffers hold, for one thread.
Plan plan_blocks(const Product& product, Method method) {
  const Operand& a = product.a;
  const Operand& b = product.b;
  Plan plan{method,
            {product.batches, 1, 1},
            {a.lines, kRowUnit, kMaxBlockRows},
            {b.lines, kColumnUnit, kMaxBlockColumns},
            {product.k, 1, kMaxDepth},
            1,
            infinity<double>()};
  if (method.kernel == Kernel::kPacked) return plan;

  constexpr Size kMostRuns = kPatchEntries / kMaxLanes;
  const bool along_k = method.kernel == Kernel::kAlongK;
  if (method.lanes == Axis::kBatches) {
    plan.rows = {a.lines, 1, kMaxLanes};
    plan.columns = {b.lines, 1, lesser<Size>(kMostRuns / plan.rows.longest(), kMaxStagedLines)};
    // The buffers should hold a few k of each line too.
    const Size lines = greater(plan.rows.longest(), plan.columns.longest());
    const bool adjacent = a.batch.strides[0] == 1 && b.batch.strides[0] == 1;
    const Size entries =
        along_k ? 1 : lesser(lines * lesser<Size>(product.k, adjacent ? 4 : 64), kMostRuns);
    plan.batches =
        cut_lanes(product.batches, greater(plan.rows.longest() * plan.columns.longest(), entries),
                  kMaxBlockBatches);
    return plan;
  }
  const bool along_rows = method.lanes == Axis::kRows;
  const Operand& wide = along_rows ? a : b;
  Cut& across = along_rows ? plan.columns : plan.rows;
  // Rows of the output are written in runs of some length, whichever way the lanes go.
  across = {(along_rows ? b : a).lines, 1, along_k ? 16 : along_rows || wide.lines <= 128 ? 32 : 8};
  Size runs = across.longest();
  if (along_k) {
    runs = greater(runs, wide.k_stride == 1 ? kMaxLanes : kMostRuns);
  } else if (wide.line_stride != 1 || wide.lines < kMaxLanes / 2) {
    runs = greater(runs, lesser<Size>(product.k, 64));
  }
  Cut& lanes = along_rows ? plan.rows : plan.columns;
  lanes = cut_lanes(wide.lines, runs, kPatchEntries);
  // Small matrices share a block, and with it the cost of setting one up.
  const Size room = kPatchEntries / (runs * round_up(lanes.longest(), kMaxLanes));
  if (lanes.parts() == 1 && across.parts() == 1) plan.batches = {product.batches, 1, room};
  return plan;
}

// Splitting k pays where there are too few blocks for the workers and merging is next to free.
bool should_split(const Product& product, const Plan& plan) {
  constexpr double kMergeCycles = 4;
  constexpr double kMergeShare = 0.05;
  const double partials = static_cast<double>(product.outputs()) * plan.workers;
  const double partial_bytes = partials * (size_of(product.dtype) + 4);
  const double operand_bytes = static_cast<double>(product.a.lines + product.b.lines) *
                               static_cast<double>(product.k) * size_of(product.dtype);
  return plan.blocks() < plan.workers && partial_bytes <= operand_bytes &&
         partials * kMergeCycles <= kMergeShare * plan.cycles / plan.workers;
}

Size parts_of_k(const Product& product, const Plan& plan, std::optional<When> forced) {
  if (forced) return forced == When::kAlways ? greater(plan.workers, 3) : 1;
  const bool sums = product.semiring == kLog || product.user.sums;
  if (!sums) return should_split(product, plan) ? plan.workers : 1;
  // The last bits of a sum depend on its parts, so those must not depend on the threads.
  constexpr Size kEnoughTasks = 64;
  constexpr Size kShortestPart = 1 << 12;
  const Size most = greater<Size>(product.k / kShortestPart, 1);
  // That kernel adds each term to one plain sum, which loses digits as it grows.
  if (product.user.sums && plan.method.kernel == Kernel::kAlongOutputs) return most;
  return greater<Size>(lesser(kEnoughTasks / plan.blocks(), most), 1);
}

// Large blocks read the least per term, so they shrink only until the workers' shares are even.
void shrink_blocks(Plan& plan) {
  constexpr Size kIdleOneIn = 16;
  while (true) {
    const Size tasks = plan.blocks() * plan.k.parts();
    if ((round_up(tasks, plan.workers) - tasks) * kIdleOneIn <= tasks) return;
    Cut* longest = nullptr;
    for (Cut* cut : {&plan.batches, &plan.columns, &plan.rows}) {
      if (cut->can_refine() && (longest == nullptr || cut->longest() > longest->longest()))
        longest = cut;
    }
    if (longest == nullptr) return;
    longest->refine();
  }
}

}  // namespace

void balance(Plan& plan) {
  shrink_blocks(plan);
  plan.workers = static_cast<int>(lesser<Size>(plan.workers, plan.blocks() * plan.k.parts()));
}

Plan choose_plan(const Product& product, Machine machine, Forced forced) {
  const Costs costs(product, machine.vector_bytes);
  Plan plan = plan_blocks(product, kMethods[0]);
  for (const Method method : kMethods) {
    if (method.kernel != forced.kernel.value_or(method.kernel)) continue;
    if (method.lanes == Axis::kBatches && product.batches == 1) continue;
    if (method.kernel == Kernel::kPacked && product.semiring == kLog) continue;
    Plan candidate = plan_blocks(product, method);
    candidate.cycles = costs.of(candidate);
    if (candidate.cycles < plan.cycles) plan = candidate;
  }

  constexpr double kCyclesPerWorker = 30000;  // Less work does not repay waking a thread.
  plan.workers = static_cast<int>(
      greater(1.0, lesser<double>(machine.threads, plan.cycles / kCyclesPerWorker)));
  const Size parts = parts_of_k(product, plan, forced.split);
  plan.k = {product.k, 1, lesser(ceil_div(product.k, parts), kMaxDepth)};
  balance(plan);
  return plan;
}

}  // namespace tropical::cpu
