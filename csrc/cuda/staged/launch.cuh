// Launches the staged kernel for a run-time semiring.
#pragma once

#include "../../dispatch.h"
#include "../folds/best_term.cuh"
#include "../launchers.h"
#include "../user_kernels.cuh"
#include "kernel.cuh"

namespace tropical::cuda {

template <class Fold>
void launch_fold(const Pass& pass, const StagedPlan& plan, void* stream) {
  const Product& product = pass.product;
  const StagedLaunch launch{pass,
                            plan,
                            Divisor(ceil_div(product.a.lines, plan.rows)),
                            SmallDivisor(plan.rows),
                            SmallDivisor(static_cast<int>(product.b.lines)),
                            SmallDivisor(static_cast<int>(product.k))};
  const auto kernel =
      or_users(staged_product<Fold>, product.user, "staged_product<BestTerm<UserScoring, #>>",
               product.indices.data != nullptr);
  launch_kernel(kernel,
                {ceil_div(product.batches, plan.matrices) * launch.blocks_in_matrix.value()},
                kStagedThreads, stream, launch, plan.shared_bytes);
}

template <class T>
void launch_staged(const Pass& pass, const StagedPlan& plan, void* stream) {
  visit_scoring<T>(pass.product.semiring, [&]<class Scoring>(Scoring) {
    (pass.product.indices.data ? launch_fold<BestTerm<Scoring, true>>
                               : launch_fold<BestTerm<Scoring, false>>)(pass, plan, stream);
  });
}

}  // namespace tropical::cuda
