// Picks the instruction set's kernel, and cuts a product into blocks for the threads.
#include "block.h"
#include "kernels.h"
#include "tasks.h"

namespace tropical::cpu {
namespace {

struct InstructionSet {
  const char* name;
  BlockKernel* kernel;
};

const std::vector<InstructionSet>& supported() {
  static const auto sets = [] {
    std::vector<InstructionSet> found{{"baseline", multiply_block_baseline}};
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      found.push_back({"avx2", multiply_block_avx2});
    }
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
      found.push_back({"avx512", multiply_block_avx512});
    }
#endif
    return found;
  }();
  return sets;
}

// One side of the output, cut into parts that differ by at most one unit.
class Cut {
 public:
  Cut(Size length, Size unit, Size longest_part)
      : length_(length),
        unit_(unit),
        units_(ceil_div(length, unit)),
        parts_(ceil_div(length, longest_part)) {}

  Size parts() const { return parts_; }
  Size longest() const { return ceil_div(units_, parts_) * unit_; }
  bool can_refine() const { return parts_ < units_; }
  void refine() { ++parts_; }

  Range part(Size number) const {
    const Size first = start(number);
    return {first, lesser(start(number + 1), length_) - first};
  }

 private:
  Size start(Size number) const {
    return (number * (units_ / parts_) + lesser(number, units_ % parts_)) * unit_;
  }

  Size length_;
  Size unit_;
  Size units_;
  Size parts_;
};

// Large blocks pack the least per term, so they shrink only until the workers' shares are even.
void balance(Cut& rows, Cut& columns, Size batches, int workers) {
  constexpr Size kIdleOneIn = 16;
  while (rows.can_refine() || columns.can_refine()) {
    const Size tasks = batches * rows.parts() * columns.parts();
    if ((round_up(tasks, workers) - tasks) * kIdleOneIn <= tasks) return;
    const bool cut_rows =
        !columns.can_refine() || (rows.can_refine() && rows.longest() > columns.longest());
    (cut_rows ? rows : columns).refine();
  }
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : supported()) names.emplace_back(set.name);
  return names;
}

void multiply(const Product& product, int instruction_set, const Host& host) {
  constexpr double kTermsPerWorker = 1 << 18;
  Cut rows(product.a.lines, kRowUnit, kMaxBlockRows);
  Cut columns(product.b.lines, kColumnUnit, kMaxBlockColumns);
  // Padding costs as much as real terms do.
  const Size padded_outputs = product.batches * round_up(product.a.lines, kRowUnit) *
                              round_up(product.b.lines, kColumnUnit);
  int workers = useful_workers(
      host, static_cast<double>(padded_outputs) * static_cast<double>(product.k), kTermsPerWorker);
  balance(rows, columns, product.batches, workers);

  const Size per_matrix = rows.parts() * columns.parts();
  const Size tasks = product.batches * per_matrix;
  workers = static_cast<int>(lesser<Size>(workers, tasks));
  const Size scratch_bytes = ScratchLayout(product, rows.longest(), columns.longest()).bytes;
  char* const scratch = static_cast<char*>(host.allocate(workers * scratch_bytes));
  BlockKernel* const kernel = supported().at(instruction_set).kernel;
  run_tasks(host, workers, tasks, [&](int worker, Size task) {
    const Block block{task / per_matrix, rows.part(task % rows.parts()),
                      columns.part(task % per_matrix / rows.parts())};
    kernel(product, block, scratch + worker * scratch_bytes);
  });
}

}  // namespace tropical::cpu
