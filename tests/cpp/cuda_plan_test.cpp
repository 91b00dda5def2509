// The choice of CUDA kernel, which needs no device.
#include <cmath>
#include <random>

#include "expect.h"
#include "matmul/cuda/backward.h"
#include "matmul/cuda/plan.h"
#include "matmul/cuda/pruned/layout.h"

namespace {

using namespace tropical;
using namespace tropical::cuda;

constexpr Device kH100{132, 9, 227 * 1024};
constexpr Device kT4{40, 7, 64 * 1024};
constexpr Device kA100{108, 8, 163 * 1024};
constexpr Device kRtx4090{128, 8, 99 * 1024};
constexpr Device kB200{148, 10, 227 * 1024};
constexpr Device kRtx5090{170, 12, 99 * 1024};
constexpr Device kDevices[] = {kH100, kT4, kA100, kRtx4090, kB200, kRtx5090};
alignas(kVectorBytes) char memory[1];

Product contiguous(Size batches, Size m, Size n, Size k, Dtype dtype = Dtype::kFloat32) {
  const auto stride = [](Size size, Size step) { return size == 1 ? 0 : step; };
  Product product{.dtype = dtype,
                  .batches = batches,
                  .k = k,
                  .a = {memory, m, stride(m, k), stride(k, 1), {}},
                  .b = {memory, n, stride(n, 1), stride(k, n), {}}};
  product.a.batch.append(batches, m * k);
  product.b.batch.append(batches, k * n);
  return product;
}

Product indexed(Product product) {
  product.indices = {memory, sizeof(Size)};
  return product;
}

Product batch_innermost(Product product) {
  for (Operand* operand : {&product.a, &product.b}) {
    operand->line_stride *= product.batches;
    operand->k_stride *= product.batches;
    operand->batch.axes[0].stride = {1};
  }
  return product;
}

Scatter gradient_of(const Product& product, bool left, bool deterministic = false) {
  const Operand& own = left ? product.a : product.b;
  return {.dtype = product.dtype,
          .k = product.k,
          .indices = {memory, sizeof(short)},
          .gradient = own,
          .own = own,
          .other = left ? product.b : product.a,
          .own_is_left = left,
          .deterministic = deterministic,
          .batches = split_by_broadcast(own.batch)};
}

Plan plan_of(const Product& product) { return choose_plan(product, kH100, {}); }

void large_matrices_are_tiled() {
  for (const Dtype dtype : {Dtype::kFloat32, Dtype::kFloat64, Dtype::kBFloat16, Dtype::kBool}) {
    const Plan plan = plan_of(contiguous(1, 3000, 3000, 3000, dtype));
    EXPECT(plan.kernel == Kernel::kTiled && plan.splits() == 1);
  }
  EXPECT(plan_of(contiguous(5000, 30, 30, 30)).tiled.tile == TileShape::kSmall);
  EXPECT(!plan_of(indexed(contiguous(8, 100'000, 64, 48))).tiled.b.pack);
}

void a_few_lines_past_a_tile_become_its_fringe() {
  for (const Size past : {1, 4}) {
    const Product product = contiguous(100, 192 + past, 320 + past, 300);
    const Plan plan = plan_of(product);
    EXPECT(plan.kernel == Kernel::kTiled && plan.tiled.tiles(product) == Size{100} * 3 * 5);
  }
  EXPECT(plan_of(contiguous(100, 192, 320, 49)).tiled.fringe > 0);
  EXPECT(plan_of(contiguous(100, 197, 320, 320)).tiled.fringe == 0);
  EXPECT(plan_of(contiguous(100, 193, 321, 321, Dtype::kFloat64)).tiled.fringe == 0);
}

void a_few_tiles_past_an_even_share_become_the_tail() {
  const Overrides whole_tiles{.split = When::kNever, .tile = TileShape::kDeep};
  const auto tail = [&](Size tiles, Size k, Dtype dtype = Dtype::kFloat32, Device device = kH100) {
    return choose_plan(contiguous(tiles, 64, 64, k, dtype), device, whole_tiles).tiled.tail;
  };
  const Size shared_evenly = 5 * Size{kH100.multiprocessors};
  EXPECT(tail(shared_evenly + 7, 1000) == 7);
  EXPECT(tail(shared_evenly, 1000) == 0 && tail(shared_evenly - 7, 1000) == 0);
  EXPECT(tail(7, 1000) == 0 && tail(shared_evenly + 7, 100) == 0);
  EXPECT(tail(shared_evenly + 7, 1000, Dtype::kFloat64) == 0);
  EXPECT(tail(shared_evenly + 7, 1000, Dtype::kFloat32,
              {kH100.multiprocessors, 8, kA100.shared_bytes}) == 0);
}

void each_device_gets_its_own_loop_and_waves() {
  const Product values = contiguous(1, 4096, 4096, 4096);
  const auto loop = [&](const Device& device) { return plan_tiled(values, device, {}).tiled.loop; };
  EXPECT(loop(kH100) == Loop::kHopper && loop(kT4) == Loop::kHopper);
  for (const Device& device : {kA100, kRtx4090, kB200, kRtx5090})
    EXPECT(loop(device) == Loop::kPortable);

  const auto resident = [&](const Device& device) {
    return std::pair(resident_blocks(values, device, TileShape::kDeep),
                     resident_blocks(indexed(values), device, TileShape::kDeep));
  };
  for (const Device& device : {kA100, kH100, kB200})
    EXPECT(resident(device) == std::pair(4LL, 3LL));
  for (const Device& device : {kRtx4090, kRtx5090}) EXPECT(resident(device) == std::pair(2LL, 2LL));
  EXPECT(resident(kT4) == std::pair(1LL, 1LL));
  EXPECT(plan_tiled(values, kT4, {}).tiled.tile == TileShape::kShallow);
  EXPECT(plan_tiled(values, kRtx5090, {}).tiled.tile == TileShape::kDeep);
}

void a_full_device_gets_a_plan_with_less_scratch() {
  for (const Dtype dtype : {Dtype::kFloat32, Dtype::kFloat16, Dtype::kInt64}) {
    const Product product = indexed(contiguous(1, 4096, 4096, 4096, dtype));
    EXPECT(choose_plan_within(product, kH100, 1 << 24).kernel == Kernel::kTiled);
  }
}

void short_dense_lines_are_staged() {
  EXPECT(plan_of(contiguous(500'000, 5, 5, 5)).staged.matrices > 1);
  const Plan tall = plan_of(contiguous(1, 10'000'000, 3, 5));
  EXPECT(tall.kernel == Kernel::kStaged && tall.staged.rows > 1);
  EXPECT(plan_of(batch_innermost(contiguous(500'000, 5, 5, 5))).staged.b.copy ==
         Copy::kRunsOfBatches);
  Product transposed = contiguous(1, 10'000'000, 3, 5);
  transposed.a = {memory, transposed.a.lines, 1, transposed.a.lines, {}};
  EXPECT(plan_of(transposed).staged.a.copy == Copy::kRunsOfLines);
  EXPECT(!plan_staged(contiguous(1, 4, 1'000'000, 4), kH100));
}

void warps_follow_the_memory() {
  EXPECT(plan_of(batch_innermost(contiguous(50'000, 3, 3, 300))).direct.order == Order::kByBatches);
  const Plan matrix_vector = plan_of(contiguous(1, 10'000, 1, 10'000));
  EXPECT(matrix_vector.kernel == Kernel::kStrip && matrix_vector.direct.teams.spread_bits == 0);
  const Plan vector_matrix = plan_of(contiguous(1, 1, 10'000, 10'000));
  EXPECT(vector_matrix.direct.long_side == Axis::kColumns);
  EXPECT(1 << vector_matrix.direct.teams.spread_bits >= kWarpSize);
}

void a_long_k_is_split() {
  EXPECT(plan_of(contiguous(1, 1, 1, 10'000'000)).splits() > kH100.multiprocessors);
  const Plan plan = plan_of(contiguous(2, 128, 128, 100'000));
  EXPECT(plan.kernel == Kernel::kTiled && plan.splits() > 10);
  EXPECT(plan_of(contiguous(1, 1, 1, Size{1} << 35)).pass_k == kLongestPass);
}

void overlapping_entries_are_not_packed_many_times() {
  Product windows = contiguous(1, 1 << 22, 64, 4096, Dtype::kFloat16);
  for (const Size step : {0, 1}) {
    windows.a.line_stride = step;
    EXPECT(ScratchLayout(windows, plan_of(windows)).bytes < 3 * windows.outputs());
  }
}

void overrides_are_obeyed() {
  const Product product = contiguous(7, 9, 11, 500);
  for (const Kernel kernel :
       {Kernel::kTiled, Kernel::kStrip, Kernel::kSquare, Kernel::kStack, Kernel::kStaged}) {
    EXPECT(choose_plan(product, kH100, {.kernel = kernel}).kernel == kernel);
  }
  EXPECT(choose_plan(product, kH100, {.split = When::kAlways}).splits() > 1);
  EXPECT(choose_plan(contiguous(1, 1, 1, 1 << 24), kH100, {.split = When::kNever}).splits() == 1);
  EXPECT(choose_plan(product, kH100, {.tile = TileShape::kDeep}).kernel == Kernel::kTiled);
}

void only_large_products_are_pruned() {
  for (const Size side : {2048, 4097, 20'000}) {
    const Product product = indexed(contiguous(1, side, side, side));
    const Plan plan = plan_of(product);
    EXPECT(plan.prunes && plan.pruned.can_stage && plan.pass_k == side);
    EXPECT(!choose_plan(product, kH100, {.pruning = When::kNever}).prunes);
    EXPECT(!choose_plan(product, kH100, {.loop = Loop::kPortable}).prunes);
  }
  const Plan on_turing = choose_plan(contiguous(1, 4096, 4096, 4096), kT4, {});
  EXPECT(on_turing.prunes && !on_turing.pruned.can_stage);
  for (const Product& product :
       {contiguous(1, 1024, 1024, 1024), contiguous(1, 30'000, 30'000, 32),
        contiguous(16, 128, 128, 1 << 17), contiguous(1, 4096, 4096, 4096, Dtype::kInt8)}) {
    EXPECT(!plan_of(product).prunes);
  }
  EXPECT(choose_plan(contiguous(1, 1, 1, 1), kH100, {.pruning = When::kAlways}).prunes);
}

void gradients_are_summed_as_near_as_they_fit() {
  const auto summing = [](Size m, Size k, bool deterministic) {
    return choose_plan(gradient_of(contiguous(1, m, m, k), true, deterministic), kH100).summing;
  };
  EXPECT(summing(1000, 8, false) == Summing::kPrivate &&
         summing(1000, 8, true) == Summing::kPrivate);
  EXPECT(summing(1000, 1000, false) == Summing::kShared);
  EXPECT(summing(1000, 1000, true) == Summing::kByLine);
  EXPECT(summing(1000, 100'000, false) == Summing::kByOutput);
  EXPECT(choose_plan(gradient_of(contiguous(1, 1'000'000, 3, 3), false), kH100).parts > 1);
  const Product tiny = contiguous(100'000, 5, 5, 5);
  EXPECT(matrices_for_both(gradient_of(tiny, true), gradient_of(tiny, false), kH100) > 1);
}

void check_forward(const Product& product, const Device& device) {
  const Plan plan = choose_plan(product, device, {});
  EXPECT(std::isfinite(plan.microseconds) && plan.splits() <= kMaxBlocksInY);
  EXPECT(static_cast<double>(scratch_bytes(product, plan)) <= product_bytes(product));
  for (const Size most : {Size{0}, scratch_bytes(product, plan) / 2}) {
    EXPECT(scratch_bytes(product, choose_plan_within(product, device, most)) <= most);
  }
  EXPECT(!plan.prunes || (plan.kernel == Kernel::kTiled && plan.pass_k <= kLongestPrunedPass));
  if (plan.kernel == Kernel::kStaged) {
    EXPECT(plan.staged.shared_bytes <= 48 * 1024);
    EXPECT(product.b.lines * plan.staged.rows * plan.staged.matrices <= kSmallDivisorLimit);
  } else if (plan.kernel != Kernel::kTiled) {
    const DirectPlan& direct = plan.direct;
    const auto covered = [&](Axis axis, Size teams) {
      return teams * direct.side(axis) * (axis == direct.round_axis ? direct.rounds : 1);
    };
    EXPECT(covered(Axis::kBatches, direct.batch_teams) >= product.batches);
    EXPECT(covered(Axis::kRows, direct.row_teams) >= product.a.lines);
    EXPECT(covered(Axis::kColumns, direct.column_teams) >= product.b.lines);
    EXPECT(direct.teams.size() << direct.teams.spread_bits <= kTeamBlockThreads);
  }
}

void check_backward(const Product& product, const Scatter& scatter, const Device& device) {
  const ScatterPlan plan = choose_plan(scatter, device);
  EXPECT(plan.parts * plan.part_length >= scatter.senders() && plan.parts <= kMaxBlocksInY);
  const double gradient_bytes = operand_bytes(product, scatter.own);
  EXPECT(static_cast<double>(scratch_bytes(scatter, plan)) <=
         product_bytes(product) + gradient_bytes);
  const Group& group = plan.group;
  EXPECT(group.shared_bytes <= device.shared_bytes);
  EXPECT(group.matrices * group.lines << group.team_bits <= group.threads);
}

void every_plan_is_sound() {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  const auto size = [&] {
    return static_cast<Size>(
        std::exp2(std::uniform_real_distribution(0.0, random() % 2 == 0 ? 6.0 : 22.0)(random)));
  };
  for (int trial = 0; trial < 20'000; ++trial) {
    const Size sizes[] = {size(), size(), size(), size()};
    if (floor_log2(sizes[0] * sizes[1]) + floor_log2(sizes[2] * sizes[3]) > 38) continue;
    Product product =
        contiguous(sizes[0], sizes[1], sizes[2], sizes[3], static_cast<Dtype>(random() % 9));
    if (random() % 2 == 0) product = indexed(product);
    const Device& device = kDevices[random() % std::size(kDevices)];
    check_forward(random() % 4 == 0 && product.batches > 1 ? batch_innermost(product) : product,
                  device);
    if (!is_float(product.dtype)) continue;
    check_backward(product, gradient_of(product, random() % 2 == 0, random() % 2 == 0), device);
  }
}

void divisors_divide() {
  for (const Size value : {Size{1}, Size{3}, Size{64}, Size{641}, (Size{1} << 40) + 1}) {
    for (const Size number : {Size{0}, value - 1, value, 7 * value - 1, Size{0x7fffffffffffffff}}) {
      const auto [quotient, remainder] = Divisor(value).divide(number);
      EXPECT(quotient == number / value && remainder == number % value);
    }
  }
  for (int value = 1; value <= kSmallDivisorLimit; ++value) {
    const int multiple = kSmallDivisorLimit / value * value;
    for (const int number : {multiple - 1, multiple, kSmallDivisorLimit}) {
      EXPECT(SmallDivisor(value).divide(number).quotient == number / value);
    }
  }
}

}  // namespace

int main() {
  large_matrices_are_tiled();
  a_few_tiles_past_an_even_share_become_the_tail();
  a_few_lines_past_a_tile_become_its_fringe();
  each_device_gets_its_own_loop_and_waves();
  a_full_device_gets_a_plan_with_less_scratch();
  short_dense_lines_are_staged();
  warps_follow_the_memory();
  a_long_k_is_split();
  overlapping_entries_are_not_packed_many_times();
  overrides_are_obeyed();
  only_large_products_are_pruned();
  gradients_are_summed_as_near_as_they_fit();
  every_plan_is_sound();
  divisors_divide();
}
