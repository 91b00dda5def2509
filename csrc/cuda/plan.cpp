#include "plan.h"

namespace tropical::cuda {
namespace {

Plan choose_dense(const Product& product, const Card& card, const Overrides& overrides) {
  std::optional<Kernel> kernel = overrides.kernel;
  if (!kernel && (overrides.loop || overrides.tile || overrides.packing)) kernel = Kernel::kTiled;
  if (kernel == Kernel::kTiled) return plan_tiled(product, card, overrides);
  if (kernel == Kernel::kStaged) {
    if (const std::optional<Plan> plan = plan_staged(product, card)) return *plan;
    kernel.reset();
  }
  if (kernel) return plan_direct(product, card, *kernel, overrides.split);

  Plan best = plan_direct(product, card, Kernel::kStrip, overrides.split);
  const auto consider = [&](const std::optional<Plan>& rival) {
    if (rival && rival->microseconds < best.microseconds) best = *rival;
  };
  if (overrides.split != When::kAlways) consider(plan_staged(product, card));
  if (product.batches > 1) consider(plan_direct(product, card, Kernel::kStack, overrides.split));
  if (lesser(product.a.lines, product.b.lines) > 1) {
    consider(plan_direct(product, card, Kernel::kSquare, overrides.split));
    consider(plan_tiled(product, card, overrides));
  }
  return best;
}

}  // namespace

Plan choose_plan(const Product& product, const Card& card, const Overrides& overrides) {
  const Plan dense = choose_dense(product, card, overrides);
  const bool steered =
      overrides.kernel || overrides.split || overrides.loop || overrides.tile || overrides.packing;
  return steered && !overrides.pruning ? dense : plan_pruned(product, card, overrides, dense);
}

std::optional<Plan> choose_log_plan(const Product& product, const Card& card,
                                    const Overrides& overrides) {
  const Plan plan = choose_dense(product, card, overrides);
  if (plan.kernel == Kernel::kTiled || plan.pass_k < product.k) return std::nullopt;
  // The sums of a square would not fit in registers, and its exponentials outweigh its loads.
  if (plan.kernel != Kernel::kSquare) return plan;
  return plan_direct(product, card, Kernel::kStrip, overrides.split);
}

}  // namespace tropical::cuda
