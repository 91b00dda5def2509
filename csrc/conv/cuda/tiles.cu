// Launches the tiled kernel.
#include "conv/cuda/conv.h"
#include "conv/cuda/tiles.cuh"
#include "conv/cuda/tiling_plan.h"
#include "platform/cuda/launch.cuh"
#include "structured/choice.h"

namespace tropical::cuda {
namespace {

template <class Reducer, bool OfFilters>
auto* tiled_kernel() {
  constexpr conv::ThreadTile kTile =
      conv::thread_tile(OfFilters, !Reducer::kIdempotent, sizeof(typename Reducer::Value));
  return conv::convolve_tiles<Reducer, kTile.filters, kTile.runs>;
}

}  // namespace

bool convolve_in_tiles(const conv::Product& product, std::optional<When> forced,
                       const Device& device, void* stream) {
  const structured::ProductArrays& arrays = product.arrays;
  const auto tiling =
      choose_tiling(product.convolution, arrays.sums(), widened_size(arrays.dtype), forced, device);
  if (!tiling) return false;

  const auto [filters, runs] = tiling->thread;
  void (*kernel)(conv::TileLaunch) = nullptr;
  structured::visit_reducer_of(arrays, [&, of_filters = filters > 1]<class Reducer>(Reducer) {
    kernel = of_filters ? tiled_kernel<Reducer, true>() : tiled_kernel<Reducer, false>();
  });
  const std::string name = "conv::convolve_tiles<" + user_reducer_name(arrays) + ", #, #>";
  kernel = or_users(kernel, arrays.user, name.c_str(), filters, runs);
  // Always the device's limit, so that one host thread cannot lower it under another's launch.
  if (tiling->shared_bytes > conv::kUsualSharedBytes)
    allow_shared_bytes(kernel, device.shared_bytes);
  launch_kernel(kernel, {tiling->blocks}, tiling->threads, stream,
                {arrays, product.convolution, *tiling}, tiling->shared_bytes);
  return true;
}

}  // namespace tropical::cuda
