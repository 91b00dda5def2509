// Decides from sizes alone whether a product is worth a look at its data, and lays out its pruning.
#include "matmul/cuda/pruned/layout.h"
#include "matmul/pruning.h"

namespace tropical::cuda {
namespace {

// In microseconds, measured on an H100.
constexpr double kLook = 20;  // Lost on data that turns out not to prune.
constexpr double kAffordableShare = 0.045;

bool can_prune(const Product& product) {
  const Size side = pruned_side(product.dtype);
  const double tiles = real(product.batches) * real(ceil_div(product.a.lines, side)) *
                       real(ceil_div(product.b.lines, side));
  const double lines = real(distinct_lines(product.a)) + real(distinct_lines(product.b));
  return pruning::can_prune(product) && tiles <= kMaxBlocks && lines <= kMostPrunedLines;
}

// In one tile. Integers take two more instructions a term, and 16-bit floats must be rounded.
double per_candidate(Dtype dtype) {
  if (!is_float(dtype)) return 1.7;
  return size_of(dtype) == 2 ? 1.07 : 0.89;
}

// The number of candidates in a line at which pruning takes `microseconds` for a pass of this K.
double affordable_candidates(const Product& product, const Device& device, Size k,
                             double microseconds) {
  constexpr double kTile = 25;
  constexpr double kSlab = 1.35;
  constexpr double kPassesOverOperands = 4;
  const Size side = pruned_side(product.dtype);
  const Size tiles =
      product.batches * ceil_div(product.a.lines, side) * ceil_div(product.b.lines, side);
  const double entries = real(distinct_lines(product.a) + distinct_lines(product.b)) * real(k);
  const double preparing =
      2 * kLook + time_to_move(kPassesOverOperands * entries * size_of(product.dtype), device);
  const double per_tile =
      (microseconds - preparing) / real(ceil_div(tiles, device.multiprocessors));
  return (per_tile - kTile - real(ceil_div(k, kSlabTerms)) * kSlab) / per_candidate(product.dtype);
}

Plan with_pruning(const Product& product, const Device& device, const Overrides& overrides,
                  Size passes, double dense_microseconds) {
  Plan plan = plan_tiled(product, device, overrides, ceil_div(product.k, passes));
  const bool forced = overrides.pruning == When::kAlways;
  const double most = affordable_candidates(
      product, device, plan.pass_k, pruning::kShareOfDense * dense_microseconds / real(passes));
  plan.prunes = true;
  plan.pruned = {
      pruning::make_ladder(plan.pass_k, most, forced), most,
      device.major_version >= 9 &&
          device.shared_bytes >= kPrunedStages * slab_bytes(product.dtype) + kPrunedStaticBytes};
  return plan;
}

}  // namespace

Plan plan_pruned(const Product& product, const Device& device, const Overrides& overrides,
                 const Plan& dense) {
  const Size passes = ceil_div(product.k, kLongestPrunedPass);
  if (overrides.pruning == When::kAlways && can_prune(product)) {
    return with_pruning(product, device, overrides, passes, dense.microseconds);
  }
  if (overrides.pruning || dense.kernel != Kernel::kTiled ||
      kLook * real(passes) > kAffordableShare * dense.microseconds || !can_prune(product)) {
    return dense;
  }
  // Where the lists outgrow the results, shorter passes leave them room beside the copies.
  for (const Size count : {passes, passes + 1}) {
    const Plan plan = with_pruning(product, device, overrides, count, dense.microseconds);
    if (!pruning::is_worth_a_look(plan.pass_k, plan.pruned.affordable_candidates)) break;
    if (real(scratch_bytes(product, plan)) <= product_bytes(product)) return plan;
  }
  return dense;
}

}  // namespace tropical::cuda
