// Carries out a plan, pass by pass.
#include "contract/cuda/merge_splits.cuh"
#include "matmul/cuda/multiply.h"

namespace tropical::cuda {
namespace {

Pass make_pass(const Product& product, const Plan& plan, Size first_k) {
  Pass pass{product.with_terms(first_k, min(plan.pass_k, product.k - first_k)), first_k,
            static_cast<int>(plan.split_k), minimizes(product.semiring)};
  if (first_k > 0) {
    pass.product.addend = {product.values, product.a.lines, product.b.lines, 1, {}};
    pass.product.addend.batch.append(product.batches, product.position(1, 0, 0));
  }
  return pass;
}

void merge(const Splits& splits, const Leftovers& leftovers, const Device& device, void* stream) {
  // The order of scores does not depend on the operation, so only a sum needs the user's.
  const UserTerms& user = splits.whole.user;
  visit_split_product(splits, [&]<class Split>(const Split& split) {
    launch_merge(SplitPass<Split>{split, leftovers}, device, stream,
                 {user.sums ? user.semiring : nullptr},
                 "merge_splits<SplitPass<SplitProduct<UserSum, UserScoring>>>");
  });
}

}  // namespace

Device describe_device(int index) {
  return {device_attribute(cudaDevAttrMultiProcessorCount, index),
          device_attribute(cudaDevAttrComputeCapabilityMajor, index),
          device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index)};
}

void multiply(const Product& product, const Plan& plan, const Device& device, void* scratch,
              void* stream) {
  const ScratchLayout layout(product, plan);
  char* const dense_scratch =
      static_cast<char*>(scratch) + (plan.prunes ? PrunedLayout(product, plan).dense : 0);
  const auto run = [&](const Pass& pass) {
    if (plan.kernel == Kernel::kTiled) {
      return run_tiled(pass, plan.tiled, layout, dense_scratch, stream);
    }
    visit_type(EntryTypes{}, static_cast<int>(product.dtype),
               [&]<class T>(T) { launch_narrow<T>(pass, plan, stream); });
  };
  for (Size first_k = 0; first_k < product.k; first_k += plan.pass_k) {
    Pass pass = make_pass(product, plan, first_k);
    if (plan.prunes) {
      pass.leftovers = run_pruned(pass, plan, {product, plan}, static_cast<char*>(scratch), stream);
    }
    if (pass.splits() == 1) {
      run(pass);
    } else {
      const Splits splits{pass.product, first_k, plan.split_k, pass.splits(),
                          dense_scratch + layout.partials};
      run({splits.into_partials(pass.product, 0), 0, pass.split_k, pass.minimizes, pass.leftovers});
      merge(splits, pass.leftovers, device, stream);
    }
  }
}

}  // namespace tropical::cuda
