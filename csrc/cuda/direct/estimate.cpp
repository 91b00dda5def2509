// The time of the direct kernel, from what one warp does.
#include <algorithm>
#include <array>

#include "../estimates.h"

namespace tropical::cuda {
namespace {

constexpr double kCacheLineBytes = 128;
constexpr double kPlace = 29;
constexpr double kLoad = 0.58;
constexpr double kCacheLine = 0.097;
constexpr Cost kTerm{0.49, 0.78};
constexpr double kPatch = 6.6;
constexpr Cost kStore{3.2, 3};
constexpr Cost kStoredSector{0.075, 0.49};
constexpr double kMeeting = 20;
constexpr double kComparingMate = 2.1;
// Scalar loads fall short of the memory's full speed, the more so if a team reads less than a
// sector.
constexpr double kTraffic = 1.1;
constexpr double kSplinteredTraffic = 1.5;
// In microseconds: a thread's own waits, which show when the card is not full.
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
      const Size taken = lesser(wanted, left);
      left = ceil_div(left, taken);
      return taken;
    };
    k = take(lesser(plan.teams.size(), greater(kWarpSize >> plan.teams.spread_bits, 1)));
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

}  // namespace

double estimate_direct(const Product& product, const Card& card, const Plan& plan) {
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
  const double terms = real(ceil_div(lesser(plan.split_k, product.k), direct.teams.size()));
  const double work = warps * (kPlace + direct.rounds * (terms * per_term + per_patch));
  const bool splintered = lanes.k > 1 && real(lanes.k) * entry < kSectorBytes && lanes.batches > 1;
  const double bytes =
      in_pass(product_bytes(product), product, plan) * (splintered ? kSplinteredTraffic : kTraffic);
  const double waiting = direct.rounds * (terms * kWaitForTerm + outputs * kWaitForStore);
  return time_of_passes(time_of_launch(work, bytes, card) + waiting, product, card, plan);
}

}  // namespace tropical::cuda
