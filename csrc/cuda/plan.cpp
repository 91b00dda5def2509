#include "plan.h"

#include "scratch.h"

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

Plan choose_plan_within(const Product& product, const Card& card, Size most_bytes) {
  constexpr Size kShortestPass = 128;
  const auto fits = [&](const Plan& plan) {
    return ScratchLayout(product, plan).bytes <= most_bytes;
  };
  const Plan dense = choose_dense(product, card, {});
  if (fits(dense)) return dense;
  // Shorter passes pack less at a time. But each would round a user's sum to the dtype.
  for (Size pass = dense.pass_k; dense.kernel == Kernel::kTiled && pass >= kShortestPass;
       pass /= 2) {
    const Plan plan =
        plan_tiled(product, card, {.split = When::kNever, .packing = When::kNever}, pass);
    if (fits(plan)) return plan;
    if (product.user.sums) break;
  }
  return plan_direct(product, card,
                     dense.kernel == Kernel::kTiled ? Kernel::kSquare : Kernel::kStrip,
                     When::kNever);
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
