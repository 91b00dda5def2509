// Lays out each kernel for a product, and takes the one with the lowest estimated time.
#include "matmul/cuda/plan.h"

namespace tropical::cuda {
namespace {

Plan choose_dense(const Product& product, const Device& device, const Overrides& overrides) {
  std::optional<Kernel> kernel = overrides.kernel;
  if (!kernel && (overrides.loop || overrides.tile || overrides.packing)) kernel = Kernel::kTiled;
  if (kernel == Kernel::kTiled) return plan_tiled(product, device, overrides);
  if (kernel == Kernel::kStaged) {
    if (const std::optional<Plan> plan = plan_staged(product, device)) return *plan;
    kernel.reset();
  }
  if (kernel) return plan_direct(product, device, *kernel, overrides.split);

  Plan best = plan_direct(product, device, Kernel::kStrip, overrides.split);
  const auto consider = [&](const std::optional<Plan>& rival) {
    if (rival && rival->microseconds < best.microseconds) best = *rival;
  };
  if (overrides.split != When::kAlways) consider(plan_staged(product, device));
  if (product.batches > 1) consider(plan_direct(product, device, Kernel::kStack, overrides.split));
  if (min(product.a.lines, product.b.lines) > 1) {
    consider(plan_direct(product, device, Kernel::kSquare, overrides.split));
    consider(plan_tiled(product, device, overrides));
  }
  return best;
}

}  // namespace

Plan choose_plan(const Product& product, const Device& device, const Overrides& overrides) {
  const Plan dense = choose_dense(product, device, overrides);
  const bool steered =
      overrides.kernel || overrides.split || overrides.loop || overrides.tile || overrides.packing;
  return steered && !overrides.pruning ? dense : plan_pruned(product, device, overrides, dense);
}

Plan choose_plan_within(const Product& product, const Device& device, Size most_bytes) {
  constexpr Size kShortestPass = 128;
  const auto fits = [&](const Plan& plan) {
    return ScratchLayout(product, plan).bytes <= most_bytes;
  };
  const Plan dense = choose_dense(product, device, {});
  if (fits(dense)) return dense;
  // Shorter passes pack less at a time. A user's sum gets no more, since each rounds it.
  for (Size pass = dense.pass_k; dense.kernel == Kernel::kTiled && pass >= kShortestPass;
       pass /= 2) {
    const Plan plan =
        plan_tiled(product, device, {.split = When::kNever, .packing = When::kNever}, pass);
    if (fits(plan)) return plan;
    if (product.user.sums) break;
  }
  return plan_direct(product, device,
                     dense.kernel == Kernel::kTiled ? Kernel::kSquare : Kernel::kStrip,
                     When::kNever);
}

std::optional<Plan> choose_log_plan(const Product& product, const Device& device,
                                    const Overrides& overrides) {
  const Plan plan = choose_dense(product, device, overrides);
  if (plan.kernel == Kernel::kTiled || plan.pass_k < product.k) return std::nullopt;
  // The sums of a square would not fit in registers, and its exponentials outweigh its loads.
  if (plan.kernel != Kernel::kSquare) return plan;
  return plan_direct(product, device, Kernel::kStrip, overrides.split);
}

}  // namespace tropical::cuda
