// The choice of CPU kernel, and of its blocks and splits.
#include <random>

#include "core/semiring.h"
#include "expect.h"
#include "matmul/cpu/multiply.h"
#include "matmul/cpu/pruned/pruned.h"

namespace tropical::cpu {
namespace {

constexpr Machine kOneCore{1, 32};
constexpr Machine kEightCores{8, 32};
constexpr Kernel kKernels[] = {Kernel::kPacked, Kernel::kAlongK, Kernel::kAlongOutputs};

enum class Layout : unsigned char { kRowMajor, kColumnMajor, kBatchInnermost };

Operand operand(Size batches, Size rows, Size columns, Layout layout, bool left) {
  const Size entry = layout == Layout::kBatchInnermost ? batches : 1;
  const Size row_stride = layout == Layout::kColumnMajor ? 1 : columns * entry;
  const Size column_stride = layout == Layout::kColumnMajor ? rows : entry;
  Operand result = left ? Operand{nullptr, rows, row_stride, column_stride, {}}
                        : Operand{nullptr, columns, column_stride, row_stride, {}};
  result.batch.append(batches, layout == Layout::kBatchInnermost ? 1 : rows * columns);
  return result;
}

Product product(Size batches, Size m, Size n, Size k, Layout layout = Layout::kRowMajor) {
  return {.dtype = Dtype::kFloat32,
          .batches = batches,
          .k = k,
          .a = operand(batches, m, k, layout, true),
          .b = operand(batches, k, n, layout, false)};
}

// With and without indices, and on every instruction set.
bool picks(Product product, Kernel kernel, Axis lanes) {
  for (const int vector_bytes : {16, 32, 64}) {
    for (void* const indices : std::initializer_list<void*>{nullptr, &product}) {
      product.indices = {indices, 8};
      const Method method = choose_plan(product, {1, vector_bytes}, {}).method;
      if (method.kernel != kernel || method.lanes != lanes) return false;
    }
  }
  return true;
}

void each_shape_gets_its_kernel() {
  using enum Kernel;
  using enum Axis;
  EXPECT(picks(product(1, 1024, 1024, 1024), kPacked, kColumns));
  EXPECT(picks(product(16, 128, 128, 1 << 17), kPacked, kColumns));
  EXPECT(picks(product(1 << 20, 6, 6, 6), kAlongOutputs, kBatches));
  EXPECT(picks(product(1 << 20, 6, 6, 6, Layout::kBatchInnermost), kAlongOutputs, kBatches));
  EXPECT(picks(product(1, 1 << 24, 4, 4), kAlongOutputs, kRows));
  EXPECT(picks(product(1, 4, 1 << 24, 4), kAlongOutputs, kColumns));
  EXPECT(picks(product(1, 1, 8192, 8192), kAlongOutputs, kColumns));
  EXPECT(picks(product(1, 1, 8192, 8192, Layout::kColumnMajor), kAlongK, kColumns));
  EXPECT(picks(product(1, 8192, 1, 8192), kAlongK, kRows));
  EXPECT(picks(product(1, 8192, 1, 8192, Layout::kColumnMajor), kAlongOutputs, kRows));
  EXPECT(picks(product(4096, 1, 1, 1000), kAlongK, kBatches));
}

void only_a_long_k_with_few_outputs_is_split() {
  EXPECT(choose_plan(product(1, 1, 1, 1 << 24), kEightCores, {}).k.parts() == 8);
  EXPECT(choose_plan(product(1, 64, 64, 1 << 17), kEightCores, {}).k.parts() == 8);
  EXPECT(choose_plan(product(1, 1, 1, 1 << 24), kOneCore, {}).k.parts() == 1);
  EXPECT(choose_plan(product(1, 256, 256, 256), kEightCores, {}).k.parts() == 1);
  EXPECT(choose_plan(product(64, 64, 64, 1 << 17), kEightCores, {}).k.parts() == 1);
}

void threads_are_woken_only_for_enough_work() {
  EXPECT(choose_plan(product(1, 16, 16, 16), kEightCores, {}).workers == 1);
  EXPECT(choose_plan(product(1, 256, 256, 256), kEightCores, {}).workers == 8);
  EXPECT(choose_plan(product(1, 1, 1, 1 << 24), kEightCores, {}).workers == 8);
}

void a_k_past_32_bits_is_split_even_if_forbidden() {
  const Plan plan = choose_plan(product(1, 1, 1, Size{1} << 33), kOneCore, {{}, When::kNever});
  EXPECT(plan.k.longest() <= kMaxDepth);
}

Product in_log(Product product) {
  product.semiring = kLog;
  return product;
}

void log_is_never_packed_and_splits_alike_on_any_machine() {
  EXPECT(choose_plan(in_log(product(1, 512, 512, 512)), kOneCore, {}).method.kernel !=
         Kernel::kPacked);
  EXPECT(choose_plan(in_log(product(1 << 16, 6, 6, 6)), kEightCores, {}).k.parts() == 1);
  const Product dot = in_log(product(1, 1, 1, 1 << 24));
  const Plan plan = choose_plan(dot, kEightCores, {});
  EXPECT(plan.method.kernel == Kernel::kAlongK && plan.workers == 8);
  EXPECT(plan.k.parts() == choose_plan(dot, kOneCore, {}).k.parts());
}

void expect_covers(const Partition& cut, Size length) {
  Size end = 0;
  for (Size number = 0; number < cut.parts(); ++number) {
    const Range part = cut.part(number);
    EXPECT(part.first == end && part.count > 0 && part.count <= cut.longest());
    end += part.count;
  }
  EXPECT(end == length);
}

void expect_fits_buffers(const Plan& plan) {
  Size sides[] = {plan.batches.longest(), plan.rows.longest(), plan.columns.longest()};
  if (plan.method.kernel == Kernel::kPacked) {
    EXPECT(sides[1] <= kMaxBlockRows && sides[2] <= kMaxBlockColumns);
    return;
  }
  EXPECT(sides[0] <= kMaxBlockBatches);
  Size& lanes = sides[static_cast<int>(plan.method.lanes)];
  lanes = round_up(lanes, kMaxLanes);
  EXPECT(sides[0] * sides[1] * sides[2] <= kPatchEntries);
}

void every_kernel_can_be_forced_on_any_product() {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): repeatable.
  const auto size = [&] { return 1 + static_cast<Size>(random() % (1U << random() % 14)); };
  for (int trial = 0; trial < 2000; ++trial) {
    Product own = product(size(), size(), size(), size(), static_cast<Layout>(random() % 3));
    own.dtype = static_cast<Dtype>(random() % 9);
    const Machine machine{static_cast<int>(1 + random() % 20), 16 << random() % 3};
    for (const Kernel kernel : kKernels) {
      for (const When split : {When::kNever, When::kAlways}) {
        const Plan plan = choose_plan(own, machine, {kernel, split});
        EXPECT(plan.method.kernel == kernel);
        EXPECT((plan.k.parts() > 1) == (split == When::kAlways && own.k > 1));
        EXPECT(plan.workers >= 1 && plan.workers <= machine.threads);
        expect_covers(plan.batches, own.batches);
        expect_covers(plan.rows, own.a.lines);
        expect_covers(plan.columns, own.b.lines);
        expect_covers(plan.k, own.k);
        expect_fits_buffers(plan);
      }
    }
    // The partial results of a split take no more memory than the operands.
    const Size parts = choose_plan(own, machine, {}).k.parts();
    const Size bytes = size_of(own.dtype);
    EXPECT(parts == 1 || parts * own.outputs() * (bytes + 4) <=
                             own.batches * (own.a.lines + own.b.lines) * own.k * bytes);
  }
}

std::optional<pruned::PrunedPlan> pruning_of(const Product& product, Machine machine = kOneCore,
                                             Overrides forced = {}, Size bytes = highest<Size>()) {
  return pruned::plan_pruning(product, choose_plan(product, machine, forced), machine.vector_bytes,
                              forced, bytes);
}

void only_large_products_look_at_their_data() {
  for (const Machine machine : {kOneCore, kEightCores, Machine{8, 16}, Machine{8, 64}}) {
    const auto plan = pruning_of(product(1, 2048, 2048, 2048), machine);
    EXPECT(plan && plan->blocks.workers == machine.threads && !plan->ladder.forced);
    EXPECT(!pruning_of(product(1, 128, 128, 128), machine));
    EXPECT(!pruning_of(product(1, 8192, 8192, 16), machine));
    EXPECT(!pruning_of(product(1, 4, 8192, 8192), machine));
    EXPECT(!pruning_of(product(1 << 20, 6, 6, 6), machine));
  }
}

void pruning_heeds_what_is_forced() {
  constexpr Overrides kAlways{.pruning = When::kAlways};
  Product large = product(1, 2048, 2048, 2048);
  EXPECT(!pruning_of(large, kOneCore, {.pruning = When::kNever}));
  EXPECT(!pruning_of(large, kOneCore, {.kernel = Kernel::kPacked}));
  EXPECT(!pruning_of(large, kOneCore, {.split = When::kNever}));
  EXPECT(!pruning_of(large, kOneCore, {}, 1 << 20));
  EXPECT(pruning_of(product(1, 1, 1, 1), kOneCore, kAlways, 0));
  const auto small =
      pruning_of(product(1, 2, 2, 64), kOneCore, {Kernel::kAlongK, {}, When::kAlways});
  EXPECT(small && small->ladder.forced && small->ladder.ranks[pruning::kLevels - 1] == 64 / 8);
  EXPECT(!pruning_of(in_log(large), kOneCore, kAlways));
  large.dtype = Dtype::kInt8;
  EXPECT(!pruning_of(large, kOneCore, kAlways));
}

void a_broadcast_operand_has_its_lists_once() {
  Product shared = product(8, 1024, 1024, 1024);
  shared.b.batch.axes[0].stride = {0};
  EXPECT(pruned::ListBytes(shared, shared.a, 1).lines == 8192);
  EXPECT(pruned::ListBytes(shared, shared.b, 1).lines == 1024);
}

void pruning_takes_no_more_memory_than_the_product() {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): repeatable.
  const auto size = [&] { return 1 + static_cast<Size>(random() % (256U << random() % 7)); };
  int pruned_products = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const Product own = product(1, size(), size(), size(), static_cast<Layout>(random() % 2));
    const Size allowed = size() << 14;
    const Machine machine{static_cast<int>(1 + random() % 20), 16 << random() % 3};
    const auto plan = pruning_of(own, machine, {}, allowed);
    if (!plan) continue;
    ++pruned_products;
    const Size entries = (own.a.lines + own.b.lines) * own.k + own.outputs();
    EXPECT(plan->scratch_bytes(own) <= min(allowed, entries * size_of(own.dtype)));
    expect_covers(plan->blocks.rows, own.a.lines);
    expect_covers(plan->blocks.columns, own.b.lines);
  }
  EXPECT(pruned_products > 50);
}

}  // namespace
}  // namespace tropical::cpu

int main() {
  using namespace tropical::cpu;
  each_shape_gets_its_kernel();
  only_a_long_k_with_few_outputs_is_split();
  threads_are_woken_only_for_enough_work();
  a_k_past_32_bits_is_split_even_if_forbidden();
  log_is_never_packed_and_splits_alike_on_any_machine();
  every_kernel_can_be_forced_on_any_product();
  only_large_products_look_at_their_data();
  pruning_heeds_what_is_forced();
  a_broadcast_operand_has_its_lists_once();
  pruning_takes_no_more_memory_than_the_product();
}
