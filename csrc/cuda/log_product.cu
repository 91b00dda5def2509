// The log product on the kernels for narrow shapes.
#include "direct/launch.cuh"
#include "kernels.h"
#include "merge_log_splits.cuh"
#include "passes.h"
#include "staged/launch.cuh"

namespace tropical::cuda {
namespace {

template <class T>
void run_narrow(const Pass& pass, const Plan& plan, void* stream) {
  using Fold = LogOfTerms<T>;
  if (plan.kernel == Kernel::kStaged) return launch_fold<Fold>(pass, plan.staged, stream);
  (plan.kernel == Kernel::kStack
       ? launch_patches<Fold, Patch::kStack>
       : launch_patches<Fold, Patch::kStrip>)(describe_direct(pass, plan.direct), stream);
}

}  // namespace

void multiply_log(const Product& product, const Plan& plan, void* normalizers, const Card& card,
                  const Allocate& allocate, void* stream) {
  const Pass pass{product, 0, static_cast<int>(plan.split_k), false, normalizers};
  visit_type(FloatTypes{}, static_cast<int>(product.dtype), [&]<class T>(T) {
    if (pass.splits() == 1) return run_narrow<T>(pass, plan, stream);
    const Size partials = pass.splits() * product.outputs();
    Pass partial = pass;
    partial.product.addend.data = nullptr;
    partial.product.values = allocate(partials * Size{sizeof(T)});
    partial.normalizers = allocate(partials * Size{LogOfTerms<T>::kSharedBytes});
    run_narrow<T>(partial, plan, stream);
    const Teams teams = teams_for_partials(product.outputs(), pass.splits(), card);
    launch_kernel(merge_log_splits<T>, {teams.blocks(product.outputs())}, kTeamBlockThreads, stream,
                  LogMergeLaunch{pass, partial.normalizers, teams});
  });
}

}  // namespace tropical::cuda
