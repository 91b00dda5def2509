// The kernels of fused steps, their gradients and small jobs. See platform/cpu/isa.h.
#include "network/cpu/fused_kernel.h"
#include "network/cpu/gradient_kernel.h"
#include "network/cpu/small_kernel.h"

namespace tropical::cpu {

template <Isa>
TileKernel* tile_kernel(const network::ChosenReducer& reducer, bool with_indices) {
  if (reducer.is_bounded) {
    return with_indices ? fuse_tile<BoundedTile<true>> : fuse_tile<BoundedTile<false>>;
  }
  if (reducer.number == kLog) {
    return reducer.dtype == Dtype::kFloat32 ? fuse_tile<LogTile<float>>
                                            : fuse_tile<LogTile<double>>;
  }
  TileKernel* kernel = nullptr;
  network::visit_step_reducer(reducer, with_indices, [&]<class R>(R own) {
    if constexpr (requires { own.scoring; }) {
      using Operation = typename decltype(own.scoring)::Operation;
      kernel = fuse_tile<ScoringTile<Operation, typename R::Entry, kHasIndex<R>>>;
    } else {
      kernel = fuse_tile<NamedTile<R>>;
    }
  });
  return kernel;
}

template <Isa>
GradientKernel* gradient_kernel(Dtype dtype) {
  return dtype == Dtype::kFloat32 ? sum_gradient_split<float> : sum_gradient_split<double>;
}

template <Isa>
SmallKernel* small_log_kernel(Dtype dtype) {
  return dtype == Dtype::kFloat32 ? run_small_log<float> : run_small_log<double>;
}

template TileKernel* tile_kernel<Isa::TT_ISA>(const network::ChosenReducer&, bool);
template GradientKernel* gradient_kernel<Isa::TT_ISA>(Dtype);
template SmallKernel* small_log_kernel<Isa::TT_ISA>(Dtype);

}  // namespace tropical::cpu
