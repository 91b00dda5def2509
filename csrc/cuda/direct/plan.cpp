// Lays the direct kernel's threads over a product, so that a warp reads neighbouring memory and the
// card is full.
#include "../plan.h"

#include <algorithm>

#include "../estimates.h"
#include "../scratch.h"

namespace tropical::cuda {
namespace {

// Thresholds measured on an H100.
constexpr Size kMostRounds = 8;
constexpr Size kTermsThatRepayPlace = 64;
constexpr Size kTermsPerMember = 4;
constexpr Size kFewestTermsInSplit = 16;
constexpr Size kLongK = 2048;
constexpr int kBatchRunBits = 3;

Size resident_threads(const Card& card, bool square) {
  return Size{card.multiprocessors} * kTeamBlockThreads * (square ? 2 : 4);
}

bool batches_are_adjacent(const Product& product, const Operand& operand) {
  const Size stride = batch_stride(operand);
  return stride != 0 && operand.batch.sizes[0] >= kPatchSide &&
         (operand.lines == 1 || stride < operand.line_stride) &&
         (product.k == 1 || stride < operand.k_stride);
}

// A strip runs down the rows, which leaves the columns to neighbouring threads, unless too many of
// its outputs would then lie past the edge.
Axis choose_long_side(const Product& product) {
  const auto waste = [](Size lines) {
    return static_cast<double>(round_up(lines, kPatchSide)) / static_cast<double>(lines);
  };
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
    plan.run_bits = lesser(kBatchRunBits, floor_log2(larger.batch.sizes[0]));
    return kWarpSize / lesser<Size>(plan.all_teams(), kWarpSize);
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
  return kWarpSize / lesser<Size>(neighbours, kWarpSize);
}

Teams choose_teams(const Product& product, const DirectPlan& plan, Size lanes_along_k, Size room) {
  // Merging a team's results takes each member as many steps as the team has members.
  const int affordable_bits =
      lesser(floor_log2(product.k / kTermsPerMember), floor_log2(product.k) / 2);
  const int warp_bits = floor_log2(kWarpSize);
  const int lane_bits = lesser(floor_log2(lanes_along_k), affordable_bits);
  // Going down a long K, two warps side by side read memory in better runs than one.
  const int wider = lane_bits == 0 && product.k >= kLongK ? 1 : 0;
  const int spread_bits = lesser(warp_bits - lane_bits + wider, ceil_log2(plan.all_teams()));
  const int to_fill_card = lesser(floor_log2(room), floor_log2(product.k / kTermsPerMember));
  const int room_in_block = floor_log2(kTeamBlockThreads) - spread_bits;
  return {spread_bits, std::clamp(greater(lane_bits, to_fill_card), 0, room_in_block)};
}

// Batches can be stepped through at a constant stride only along their outermost dimension.
Size outermost_batches(const Product& product) {
  Size size = product.batches;
  for (const Operand* operand : {&product.a, &product.b, &product.addend}) {
    if (operand->batch.rank > 0) size = lesser(size, operand->batch.sizes[operand->batch.rank - 1]);
  }
  return size;
}

void choose_rounds(const Product& product, Size wanted, DirectPlan& plan) {
  const Size inner_batches = product.batches / outermost_batches(product);
  const Size outermost = plan.batch_teams / inner_batches;
  const Size longest = greater(outermost, greater(plan.row_teams, plan.column_teams));
  plan.round_axis = longest == outermost        ? Axis::kBatches
                    : longest == plan.row_teams ? Axis::kRows
                                                : Axis::kColumns;
  // An axis keeps enough teams for a warp's accesses to stay together.
  const Size teams = ceil_div(longest, greater<Size>(lesser(wanted, longest / kWarpSize), 1));
  plan.rounds = static_cast<int>(ceil_div(longest, teams));
  if (plan.rounds == 1) return;
  // Whole warps, so that every round starts on a cache line.
  const Size aligned = round_up(teams, teams > 8 * Size{kWarpSize} ? kWarpSize : 1);
  if (plan.round_axis == Axis::kBatches) plan.batch_teams = aligned * inner_batches;
  if (plan.round_axis == Axis::kRows) plan.row_teams = aligned;
  if (plan.round_axis == Axis::kColumns) plan.column_teams = aligned;
}

}  // namespace

Plan plan_direct(const Product& product, const Card& card, Kernel kernel,
                 std::optional<When> split) {
  Plan plan{.kernel = kernel, .pass_k = lesser(product.k, kLongestPass)};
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
  const Size resident = resident_threads(card, kernel == Kernel::kSquare);
  direct.teams = choose_teams(product, direct, lanes_along_k, resident / direct.all_teams());
  const Size threads = direct.teams.blocks(direct.all_teams()) * kTeamBlockThreads;
  const Size terms = ceil_div(plan.pass_k, direct.teams.size());
  const Size splits = lesser(resident / threads, terms / kFewestTermsInSplit);
  plan.split_k = split_length(product, plan.pass_k, splits, direct.teams.size(), split);

  const Size wanted_rounds = lesser<Size>(kTermsThatRepayPlace / terms, threads / (2 * resident));
  // A square has enough outputs to repay finding its place.
  choose_rounds(product, kernel == Kernel::kSquare ? 1 : lesser<Size>(wanted_rounds, kMostRounds),
                direct);
  plan.microseconds = estimate_direct(product, card, plan);
  return plan;
}

}  // namespace tropical::cuda
