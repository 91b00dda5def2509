// Chooses a kernel and its blocks, by the lowest estimated time.
#include <initializer_list>

#include "matmul/cpu/multiply.h"

namespace tropical::cpu {
namespace {

// Estimates, in cycles, how long each method takes on one core. Only their ratios matter, and only
// roughly: where two estimates are close, so are the times.
class Costs {
 public:
  Costs(const Product& product, int vector_bytes)
      : product_(product),
        vector_bytes_(vector_bytes),
        lanes_(vector_bytes / widened_size(product.dtype)),
        indexed_(product.wants_indices()),
        is_log_(product.semiring == kLog) {}

  double of(const Plan& plan) const {
    if (plan.method.kernel == Kernel::kPacked) return packed(plan);
    return plan.method.kernel == Kernel::kAlongK ? along_k(plan) : along_outputs(plan);
  }

 private:
  // To stage one entry in a buffer. Vectors can transpose it if enough entries are `adjacent` in
  // the other direction.
  double staging(Size adjacent) const {
    return adjacent * size_of(product_.dtype) >= 16 ? 0.45 : 1.0;
  }

  // To fetch the gaps between entries along with them, as in a batch that is innermost.
  double scattered(const Operand& operand) const {
    const Size along_lines = operand.lines > 1 ? operand.line_stride : kMaxDepth;
    const Size along_k = product_.k > 1 ? operand.k_stride : kMaxDepth;
    const Size gap = min(along_lines, along_k);
    return gap == kMaxDepth
               ? 0
               : real(min<Size>(max<Size>(gap - 1, 0) * size_of(product_.dtype), 64)) / 10;
  }

  double reading_along_k(const Operand& operand, Size lanes) const {
    if (operand.k_stride == 1 && product_.k >= lanes) return 0;
    const double padding = real(max(lanes, product_.k)) / real(product_.k);
    return staging(operand.line_stride == 1 ? operand.lines : 1) * padding + scattered(operand);
  }

  double reading_along_lines(const Operand& operand, Size lanes) const {
    if (operand.line_stride == 1 && operand.lines >= lanes) return 0;
    const double padding = real(max(lanes, operand.lines)) / real(operand.lines);
    return staging(operand.k_stride == 1 ? product_.k : 1) * padding + scattered(operand);
  }

  double reading_along_batches(const Operand& operand) const {
    if (operand.batch.stride(0) == 1 && operand.batch.size(0) >= lanes_) return 0.15;
    const bool dense = operand.k_stride == 1 || operand.line_stride == 1;
    const double padding = real(max(lanes_, product_.batches)) / real(product_.batches);
    // Large matrices are read in pieces, and not as one stream.
    const double pieces = dense && operand.lines * product_.k > 128 ? 0.6 : 0;
    return staging(dense ? operand.lines * product_.k : 1) * padding + pieces;
  }

  double entries(const Operand& operand, const Partition& other_side) const {
    return real(product_.batches) * real(operand.lines) * real(product_.k) *
           real(other_side.parts());
  }

  // To write all results, from runs of `length` outputs that lie `stride` apart.
  double writing(Size length, Size stride) const {
    const double runs = real(product_.outputs()) / real(length);
    const double vectors = runs * real(ceil_div(length, lanes_));
    const double moves = stride == 1 && length >= lanes_
                             ? 0
                             : staging(length < 4 ? 1 : stride) + (stride > 32 ? 0.4 : 0);
    return (2 * runs + vectors + moves * real(product_.outputs())) * (indexed_ ? 2.5 : 1);
  }

  double writing(const Plan& plan) const {
    const Size columns = product_.b.lines;
    if (plan.method.lanes == Axis::kBatches)
      return writing(plan.batches.longest(), product_.a.lines * columns);
    return plan.method.lanes == Axis::kRows ? writing(plan.rows.longest(), columns)
                                            : writing(plan.columns.longest(), 1);
  }

  double packed(const Plan& plan) const {
    const Size lanes = vector_bytes_ / packed_size_of(product_.dtype);
    const Size depth = product_.dtype == Dtype::kBool ? ceil_div(product_.k, 32) : product_.k;
    const Size rows = round_up(product_.a.lines, vector_bytes_ == 64 ? kRowUnit : kRowUnit / 2);
    const Size columns = round_up(product_.b.lines, 2 * lanes);
    const double padded = real(product_.batches) * real(rows) * real(columns);
    const double slabs = real(ceil_div(depth, kSlabDepth));
    const double folding =
        padded / real(lanes) * (real(depth) * (indexed_ ? 0.85 : 0.7) + 7 * slabs);
    const double searching =
        indexed_ ? padded * min(6 + 2 * slabs, 16.0) +
                       real(product_.batches * columns) * real(round_up(depth, 16)) * 0.4
                 : 0;
    const double packing =
        entries(product_.a, plan.columns) * (2.5 / real(lanes) + reading_along_k(product_.a, 16)) +
        entries(product_.b, plan.rows) *
            (2.5 / real(lanes) + reading_along_lines(product_.b, 2 * lanes));
    return folding + searching + packing + writing(plan) + 600 * real(plan.blocks());
  }

  // To add one vector of terms to their sums.
  double log_of_vector() const {
    return (vector_bytes_ == 16 ? 48 : 38) * (product_.dtype == Dtype::kFloat64 ? 1.4 : 1);
  }

  double along_k(const Plan& plan) const {
    const double vectors = real(ceil_div(product_.k, lanes_));
    const double per_output = is_log_    ? 140 + log_of_vector() * vectors
                              : indexed_ ? 35 + 2.1 * vectors + min(vectors, 32.0)
                                         : 18 + 1.8 * vectors;
    return real(product_.outputs()) * per_output + 20 * real(product_.batches) +
           entries(product_.a, plan.columns) * reading_along_k(product_.a, lanes_) +
           entries(product_.b, plan.rows) * reading_along_k(product_.b, lanes_) + writing(plan) +
           300 * real(plan.blocks());
  }

  double along_outputs(const Plan& plan) const {
    const Operand& a = product_.a;
    const Operand& b = product_.b;
    Size length = plan.batches.longest();
    double reading = 0;
    if (plan.method.lanes == Axis::kBatches) {
      reading = entries(a, plan.columns) * reading_along_batches(a) +
                entries(b, plan.rows) * reading_along_batches(b);
    } else if (plan.method.lanes == Axis::kRows) {
      length = plan.rows.longest();
      reading = entries(a, plan.columns) * reading_along_lines(a, lanes_) +
                entries(b, plan.rows) * scattered(b);
    } else {
      length = plan.columns.longest();
      reading = entries(b, plan.rows) * reading_along_lines(b, lanes_) +
                entries(a, plan.columns) * scattered(a);
    }
    const double runs = real(product_.outputs()) / real(length);
    const Size together = is_log_ || length <= lanes_ ? 1 : 2;
    const double vectors = runs * real(together * ceil_div(length, together * lanes_));
    const double per_term = is_log_ ? log_of_vector() : indexed_ ? 3 : 1.8;
    return vectors * (real(product_.k) * per_term + 3) + 6 * runs + reading + writing(plan) +
           300 * real(plan.blocks());
  }

  const Product& product_;
  Size vector_bytes_;
  Size lanes_;
  bool indexed_;
  bool is_log_;
};

constexpr Method kMethods[] = {
    {Kernel::kPacked, Axis::kColumns},    {Kernel::kAlongOutputs, Axis::kColumns},
    {Kernel::kAlongOutputs, Axis::kRows}, {Kernel::kAlongOutputs, Axis::kBatches},
    {Kernel::kAlongK, Axis::kColumns},    {Kernel::kAlongK, Axis::kRows},
    {Kernel::kAlongK, Axis::kBatches},
};

// Cuts the axis of the lanes into the longest parts of which the buffers hold `runs` runs.
Partition cut_lanes(Size length, Size runs, Size most) {
  const Size room = min(kPatchEntries / runs, most);
  // The kernel takes vectors in pairs, so an odd number of them would waste one.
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
    plan.columns = {b.lines, 1, min<Size>(kMostRuns / plan.rows.longest(), kMaxStagedLines)};
    // The buffers should hold a few k of each line too.
    const Size lines = max(plan.rows.longest(), plan.columns.longest());
    const bool adjacent = a.batch.stride(0) == 1 && b.batch.stride(0) == 1;
    const Size entries =
        along_k ? 1 : min(lines * min<Size>(product.k, adjacent ? 4 : 64), kMostRuns);
    plan.batches =
        cut_lanes(product.batches, max(plan.rows.longest() * plan.columns.longest(), entries),
                  kMaxBlockBatches);
    return plan;
  }
  const bool along_rows = method.lanes == Axis::kRows;
  const Operand& wide = along_rows ? a : b;
  Partition& across = along_rows ? plan.columns : plan.rows;
  // Rows of the output are written in runs of some length, whichever way the lanes go.
  across = {(along_rows ? b : a).lines, 1, along_k ? 16 : along_rows || wide.lines <= 128 ? 32 : 8};
  Size runs = across.longest();
  if (along_k) {
    runs = max(runs, wide.k_stride == 1 ? kMaxLanes : kMostRuns);
  } else if (wide.line_stride != 1 || wide.lines < kMaxLanes / 2) {
    runs = max(runs, min<Size>(product.k, 64));
  }
  Partition& lanes = along_rows ? plan.rows : plan.columns;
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
  const double partials = real(product.outputs()) * plan.workers;
  const double partial_bytes = partials * (size_of(product.dtype) + 4);
  const double operand_bytes =
      real(product.a.lines + product.b.lines) * real(product.k) * size_of(product.dtype);
  return plan.blocks() < plan.workers && partial_bytes <= operand_bytes &&
         partials * kMergeCycles <= kMergeShare * plan.cycles / plan.workers;
}

Size parts_of_k(const Product& product, const Plan& plan, std::optional<When> forced) {
  if (forced) return forced == When::kAlways ? max(plan.workers, 3) : 1;
  if (!product.sums()) return should_split(product, plan) ? plan.workers : 1;
  // The last bits of a sum depend on its parts, so those must not depend on the threads.
  constexpr Size kEnoughTasks = 64;
  constexpr Size kShortestPart = 1 << 12;
  const Size most = max<Size>(product.k / kShortestPart, 1);
  // In that kernel one lane adds up all terms of an output, so a long sum would lose digits.
  if (product.user.sums && plan.method.kernel == Kernel::kAlongOutputs) return most;
  return max<Size>(min(kEnoughTasks / plan.blocks(), most), 1);
}

}  // namespace

// Large blocks read the least per term, so they shrink only until the workers' shares are even.
void balance(Plan& plan) {
  constexpr Size kIdleOneIn = 16;
  while (true) {
    const Size tasks = plan.blocks() * plan.k.parts();
    if ((round_up(tasks, plan.workers) - tasks) * kIdleOneIn <= tasks) break;
    Partition* longest = nullptr;
    for (Partition* cut : {&plan.batches, &plan.columns, &plan.rows}) {
      if (cut->can_refine() && (longest == nullptr || cut->longest() > longest->longest()))
        longest = cut;
    }
    if (longest == nullptr) break;
    longest->refine();
  }
  plan.workers = static_cast<int>(min<Size>(plan.workers, plan.blocks() * plan.k.parts()));
}

Plan choose_plan(const Product& product, Machine machine, Overrides forced) {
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

  constexpr double kCyclesPerWorker = 30000;
  plan.workers = useful_workers(machine.threads, plan.cycles, kCyclesPerWorker);
  const Size parts = parts_of_k(product, plan, forced.split);
  plan.k = {product.k, 1, min(ceil_div(product.k, parts), kMaxDepth)};
  balance(plan);
  return plan;
}

}  // namespace tropical::cpu
