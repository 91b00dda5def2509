// Lays the direct kernel's threads over a product, so that a warp reads neighbouring memory and the
// device is full, and estimates its time from what one warp does.
#include <algorithm>
#include <array>

#include "matmul/cuda/multiply.h"

namespace tropical::cuda {
namespace {

constexpr double kCacheLineBytes = 128;
// The work of one warp, in the units of plan.h.
constexpr double kPlace = 29;
constexpr double kLoad = 0.58;
constexpr double kCacheLine = 0.097;
constexpr Cost kTerm{0.49, 0.78};
constexpr double kPatch = 6.6;
constexpr Cost kStore{3.2, 3};
constexpr Cost kStoredSector{0.075, 0.49};
constexpr double kMeeting = 20;
constexpr double kComparingMate = 2.1;
// Scalar loads miss the full memory bandwidth, the more so if a team reads less than a sector.
constexpr double kTraffic = 1.1;
constexpr double kSplinteredTraffic = 1.5;
// In microseconds: a thread's own waits, which show when the device is not full.
constexpr double kWaitForTerm = 0.11;
constexpr double kWaitForStore = 0.058;

// How a warp of the direct kernel is laid out.
struct Lanes {
  Size k;
  Size columns;
  Size rows;
  Size batches;

  explicit Lanes(const DirectPlan& plan) {
    Size left = kWarpSize;
    const auto take = [&](Size wanted) {
      const Size taken = min(wanted, left);
      left = ceil_div(left, taken);
      return taken;
    };
    k = take(min(plan.teams.size(), max(kWarpSize >> plan.teams.spread_bits, 1)));
    const Size run = take(1 << plan.run_bits);
    const bool by_columns = plan.order == Order::kByColumns;
    const Size inner = take(by_columns ? plan.row_teams : plan.column_teams);
    const Size outer = take(by_columns ? plan.column_teams : plan.row_teams);
    columns = by_columns ? run * outer : inner;
    rows = by_columns ? inner : outer;
    batches = take(plan.batch_teams) * (by_columns ? 1 : run);
  }
};

// The pieces of memory that a warp touches, given a stride and a count for each of three axes.
double pieces_touched(std::array<std::pair<Size, Size>, 3> axes, double entry_bytes,
                      double piece_bytes) {
  std::ranges::sort(axes);
  double runs = 1;
  double run_bytes = entry_bytes;
  for (const auto& [stride, count] : axes) {
    const double step = real(stride) * entry_bytes;
    if (step <= std::max(run_bytes, piece_bytes)) {
      run_bytes += real(count - 1) * step;
    } else {
      runs *= real(count);
    }
  }
  return runs * std::ceil(run_bytes / piece_bytes);
}

double estimate_direct(const Product& product, const Device& device, const Plan& plan) {
  const DirectPlan& direct = plan.direct;
  const Lanes lanes(direct);
  const double entry = size_of(product.dtype);
  const auto reading = [&](const Operand& operand, Size lines, Axis axis) {
    const double cache_lines = pieces_touched({{{operand.k_stride, lanes.k},
                                                {operand.line_stride, lines},
                                                {batch_stride(operand), lanes.batches}}},
                                              entry, kCacheLineBytes);
    return direct.side(axis) * direct.side(Axis::kBatches) * (kLoad + cache_lines * kCacheLine);
  };
  const double outputs = direct.patch == Patch::kSquare ? kPatchSide * kPatchSide : kPatchSide;
  const double per_term = reading(product.a, lanes.rows, Axis::kRows) +
                          reading(product.b, lanes.columns, Axis::kColumns) +
                          outputs * term_weight(product.dtype) * kTerm.in(product);

  const double sectors = pieces_touched({{{1, lanes.columns},
                                          {product.b.lines, lanes.rows},
                                          {product.position(1, 0, 0), lanes.batches}}},
                                        entry, kSectorBytes);
  const double team = direct.teams.size();
  const double per_patch = kPatch +
                           outputs * (kStore.in(product) + sectors * kStoredSector.in(product)) +
                           (team > 1 ? kMeeting + std::max(outputs, team) * kComparingMate : 0);

  const double warps = real(direct.all_teams() * plan.splits()) * team / kWarpSize;
  const double terms = real(ceil_div(min(plan.split_k, product.k), direct.teams.size()));
  const double work = warps * (kPlace + direct.rounds * (terms * per_term + per_patch));
  const bool splintered = lanes.k > 1 && real(lanes.k) * entry < kSectorBytes && lanes.batches > 1;
  const double bytes =
      in_pass(product_bytes(product), product, plan) * (splintered ? kSplinteredTraffic : kTraffic);
  const double waiting = direct.rounds * (terms * kWaitForTerm + outputs * kWaitForStore);
  return time_of_passes(time_of_launch(work, bytes, device) + waiting, product, device, plan);
}

// Thresholds measured on an H100.
constexpr Size kMostRounds = 8;
constexpr Size kTermsThatRepayPlace = 64;
constexpr Size kTermsPerMember = 4;
constexpr Size kFewestTermsInSplit = 16;
constexpr Size kLongK = 2048;
constexpr int kBatchRunBits = 3;

Size resident_threads(const Device& device, bool square) {
  return Size{device.multiprocessors} * kTeamBlockThreads * (square ? 2 : 4);
}

bool batches_are_adjacent(const Product& product, const Operand& operand) {
  const Size stride = batch_stride(operand);
  return stride != 0 && operand.batch.size(0) >= kPatchSide &&
         (operand.lines == 1 || stride < operand.line_stride) &&
         (product.k == 1 || stride < operand.k_stride);
}

// A strip runs down the rows, which leaves the columns to neighbouring threads, unless too many of
// its outputs would then lie past the edge.
Axis choose_long_side(const Product& product) {
  const auto waste = [](Size lines) { return real(round_up(lines, kPatchSide)) / real(lines); };
  constexpr Size kWideEnough = Size{kWarpSize} * kPatchSide;
  const bool wide = product.b.lines >= kWideEnough && product.b.lines > product.a.lines;
  const double allowance = wide ? 0.9 : 1.3;
  return waste(product.a.lines) <= allowance * waste(product.b.lines) ? Axis::kRows
                                                                      : Axis::kColumns;
}

// Sets the order of the threads, and returns how many of a warp's lanes should follow k.
Size arrange_warp(const Product& product, DirectPlan& plan) {
  const bool b_is_larger = distinct_lines(product.b) > distinct_lines(product.a);
  const Operand& larger = b_is_larger ? product.b : product.a;
  // That order scatters the writes, so it is for products that mostly read.
  if (batches_are_adjacent(product, larger) &&
      2 * operand_bytes(product, larger) > result_bytes(product)) {
    plan.order = Order::kByBatches;
    plan.run_bits = min(kBatchRunBits, floor_log2(larger.batch.size(0)));
    return kWarpSize / min<Size>(plan.all_teams(), kWarpSize);
  }
  const bool along_k = larger.lines == 1 || larger.k_stride < larger.line_stride;
  const bool shares_columns = along_k && product.k > kWarpSize;
  // Runs of columns split memory sectors between blocks, so they must save real reading.
  const bool rereading_costs =
      plan.column_teams > kTeamBlockThreads && 2 * product.k > product.a.lines;
  if (b_is_larger && plan.row_teams > 1 && (shares_columns || rereading_costs)) {
    plan.order = Order::kByColumns;
    plan.run_bits = shares_columns ? 0 : floor_log2(kWarpSize);
  }
  // The teams that read the same line, or lines that lie side by side.
  const Size neighbours = !along_k      ? plan.row_teams * plan.column_teams
                          : b_is_larger ? plan.row_teams
                                        : plan.column_teams;
  return kWarpSize / min<Size>(neighbours, kWarpSize);
}

Teams choose_teams(const Product& product, const DirectPlan& plan, Size lanes_along_k, Size room) {
  // Merging a team's results takes each member as many steps as the team has members.
  const int affordable_bits =
      min(floor_log2(product.k / kTermsPerMember), floor_log2(product.k) / 2);
  const int warp_bits = floor_log2(kWarpSize);
  const int lane_bits = min(floor_log2(lanes_along_k), affordable_bits);
  // Going down a long K, two warps side by side read memory in better runs than one.
  const int wider = lane_bits == 0 && product.k >= kLongK ? 1 : 0;
  const int spread_bits = min(warp_bits - lane_bits + wider, ceil_log2(plan.all_teams()));
  const int to_fill_device = min(floor_log2(room), floor_log2(product.k / kTermsPerMember));
  const int room_in_block = floor_log2(kTeamBlockThreads) - spread_bits;
  return {spread_bits, std::clamp(max(lane_bits, to_fill_device), 0, room_in_block)};
}

// Batches can be stepped through at a constant stride only along their outermost dimension.
Size outermost_batches(const Product& product) {
  Size size = product.batches;
  for (const Operand* operand : {&product.a, &product.b, &product.addend}) {
    if (operand->batch.rank > 0) size = min(size, operand->batch.size(operand->batch.rank - 1));
  }
  return size;
}

void choose_rounds(const Product& product, Size wanted, DirectPlan& plan) {
  const Size inner_batches = product.batches / outermost_batches(product);
  const Size outermost = plan.batch_teams / inner_batches;
  const Size longest = max(outermost, max(plan.row_teams, plan.column_teams));
  plan.round_axis = longest == outermost        ? Axis::kBatches
                    : longest == plan.row_teams ? Axis::kRows
                                                : Axis::kColumns;
  // An axis keeps enough teams for a warp's accesses to stay together.
  const Size teams = ceil_div(longest, max<Size>(min(wanted, longest / kWarpSize), 1));
  plan.rounds = static_cast<int>(ceil_div(longest, teams));
  if (plan.rounds == 1) return;
  // Whole warps, so that every round starts on a cache line.
  const Size aligned = round_up(teams, teams > 8 * Size{kWarpSize} ? kWarpSize : 1);
  if (plan.round_axis == Axis::kBatches) plan.batch_teams = aligned * inner_batches;
  if (plan.round_axis == Axis::kRows) plan.row_teams = aligned;
  if (plan.round_axis == Axis::kColumns) plan.column_teams = aligned;
}

Share share(Size length, Size teams) { return {static_cast<int>(length / teams), length % teams}; }

Step step_along(const Product& product, const DirectPlan& plan, Axis axis, Size places) {
  const Size batches = axis == Axis::kBatches ? places * plan.batch_teams : 0;
  const Size rows = axis == Axis::kRows ? places * plan.row_teams : 0;
  const Size columns = axis == Axis::kColumns ? places * plan.column_teams : 0;
  const Size a = product.a.batch.offset(batches) + product.a.offset(rows, 0);
  const Size b = product.b.batch.offset(batches) + product.b.offset(columns, 0);
  const bool x_is_a = plan.long_side != Axis::kColumns;
  return {x_is_a ? a : b, x_is_a ? b : a,
          product.addend.batch.offset(batches) + product.addend.offset(rows, columns),
          product.position(batches, rows, columns)};
}

}  // namespace

Plan plan_direct(const Product& product, const Device& device, Kernel kernel,
                 std::optional<When> split) {
  Plan plan{.kernel = kernel, .pass_k = min(product.k, kLongestPass)};
  DirectPlan& direct = plan.direct;
  direct.patch = static_cast<Patch>(static_cast<int>(kernel) - static_cast<int>(Kernel::kStrip));
  direct.long_side = kernel == Kernel::kStrip    ? choose_long_side(product)
                     : kernel == Kernel::kSquare ? Axis::kRows
                                                 : Axis::kBatches;
  const Size outermost = outermost_batches(product);
  direct.batch_teams =
      ceil_div(outermost, direct.side(Axis::kBatches)) * (product.batches / outermost);
  direct.row_teams = ceil_div(product.a.lines, direct.side(Axis::kRows));
  direct.column_teams = ceil_div(product.b.lines, direct.side(Axis::kColumns));

  const Size lanes_along_k = arrange_warp(product, direct);
  const Size resident = resident_threads(device, kernel == Kernel::kSquare);
  direct.teams = choose_teams(product, direct, lanes_along_k, resident / direct.all_teams());
  const Size threads = direct.teams.blocks(direct.all_teams()) * kTeamBlockThreads;
  const Size terms = ceil_div(plan.pass_k, direct.teams.size());
  const Size splits = min(resident / threads, terms / kFewestTermsInSplit);
  plan.split_k = split_length(product, plan.pass_k, splits, direct.teams.size(), split);

  const Size wanted_rounds = min<Size>(kTermsThatRepayPlace / terms, threads / (2 * resident));
  // A square has enough outputs to repay finding its place.
  choose_rounds(product, kernel == Kernel::kSquare ? 1 : min<Size>(wanted_rounds, kMostRounds),
                direct);
  plan.microseconds = estimate_direct(product, device, plan);
  return plan;
}

DirectLaunch describe_direct(const Pass& pass, const DirectPlan& plan) {
  const Product& product = pass.product;
  const bool x_is_a = plan.long_side != Axis::kColumns;
  const bool by_columns = plan.order == Order::kByColumns;
  const auto in_round = [&](Axis axis) { return axis == plan.round_axis ? plan.side(axis) : 0; };
  return {.pass = pass,
          .plan = plan,
          .inner = Divisor(by_columns ? plan.row_teams : plan.column_teams),
          .outer = Divisor(by_columns ? ceil_div(plan.column_teams, 1 << plan.run_bits)
                                      : plan.row_teams),
          .batches = share(product.batches, plan.batch_teams),
          .rows = share(product.a.lines, plan.row_teams),
          .columns = share(product.b.lines, plan.column_teams),
          .along = step_along(product, plan, plan.long_side, 1),
          .across = step_along(product, plan, Axis::kColumns, 1),
          .round = step_along(product, plan, plan.round_axis, plan.side(plan.round_axis)),
          .in_round = arrange(plan.long_side, in_round(Axis::kBatches), in_round(Axis::kRows),
                              in_round(Axis::kColumns)),
          .x_k_step = plan.teams.size() * (x_is_a ? product.a : product.b).k_stride,
          .y_k_step = plan.teams.size() * (x_is_a ? product.b : product.a).k_stride};
}

}  // namespace tropical::cuda
