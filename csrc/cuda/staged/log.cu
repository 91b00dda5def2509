#include "../kernels.h"
#include "launch.cuh"
#include "log_of_terms.cuh"

namespace tropical::cuda {

void multiply_log(const Product& product, const StagedPlan& plan, void* normalizers, void* stream) {
  const Pass pass{product, 0, static_cast<int>(product.k)};
  visit_type(FloatTypes{}, static_cast<int>(product.dtype),
             [&]<class T>(T) { launch_fold<LogOfTerms<T>>(pass, plan, normalizers, stream); });
}

}  // namespace tropical::cuda
