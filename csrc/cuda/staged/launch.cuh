// Launches the staged kernel for a run-time semiring.
#pragma once

#include "../../dispatch.h"
#include "../launch.cuh"
#include "../launchers.h"
#include "kernel.cuh"

namespace tropical::cuda {

template <class T>
void launch_staged(const Pass& pass, const StagedPlan& plan, void* stream) {
  const Product& product = pass.product;
  const StagedLaunch launch{pass,
                            plan,
                            Divisor(ceil_div(product.a.lines, plan.rows)),
                            SmallDivisor(plan.rows),
                            SmallDivisor(static_cast<int>(product.b.lines)),
                            SmallDivisor(static_cast<int>(product.k))};
  visit_scoring<T>(product.semiring, [&]<class Scoring>(Scoring) {
    launch_kernel(
        product.indices.data ? staged_product<Scoring, true> : staged_product<Scoring, false>,
        {ceil_div(product.batches, plan.matrices) * launch.blocks_in_matrix.value()},
        kStagedThreads, stream, launch, plan.shared_bytes);
  });
}

}  // namespace tropical::cuda
