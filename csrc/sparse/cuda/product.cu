#include "sparse/cuda/rows.cuh"
#include "sparse/cuda/sparse.h"

namespace tropical::cuda {

void run(const sparse::Product& product, std::optional<When> split, const Device& device,
         const Allocate& allocate, void* stream) {
  structured::visit_reduction(
      product.arrays, [&]<class Reduction>(std::type_identity<Reduction>, const std::string& name) {
        // Only these dtypes repay the time to compile a second kernel.
        constexpr bool kTakesSeveralLanes = sizeof(typename Reduction::Left) == 4;
        launch_rows<Reduction, false, kTakesSeveralLanes>(product.arrays, product.layout,
                                                          product.winning_columns, name, split,
                                                          device, allocate, stream);
      });
}

}  // namespace tropical::cuda
