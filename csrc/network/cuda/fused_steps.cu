// Lays out the shared memory of fused steps, and launches them.
#include "network/cuda/fused_kernel.cuh"
#include "network/cuda/steps.h"
#include "platform/cuda/launch.cuh"

namespace tropical::cuda {
namespace {

// Returns its size.
template <class Arithmetic>
int lay_out_shared_memory(FusedLaunch& launch) {
  const network::FusedSteps& fused = launch.fused;
  int end = 0;
  const auto take = [&](Size bytes) {
    return std::exchange(end, end + round_up(bytes, kVectorBytes));
  };
  take(fused.rows * launch.pitch() * sizeof(typename Arithmetic::Word));
  for (int number = 0; number < fused.count; ++number) {
    const auto& step = fused.steps[number];
    const int factors = step.lines * (step.padded_terms() + Arithmetic::kExtraFactors);
    launch.staged_starts[number] = take(factors * sizeof(typename Arithmetic::Factor));
  }
  launch.lines_start = take(fused.count * sizeof(void*));
  launch.offsets_start = take(2 * kWarpSize * sizeof(Size));
  launch.tables_start = take(network::TileTables::bytes(fused));
  return end;
}

template <class Arithmetic>
void launch_fused(const network::FusedSteps& fused, const Device& device, void* stream) {
  constexpr int kPerWord = sizeof(typename Arithmetic::Word) / sizeof(typename Arithmetic::Entry);
  FusedLaunch launch{fused, kWarpSize};
  while (launch.lanes > 2 && lay_out_shared_memory<Arithmetic>(launch) > device.shared_bytes) {
    launch.lanes /= 2;
  }
  const int bytes = lay_out_shared_memory<Arithmetic>(launch);
  for (auto& step : launch.fused.steps) {
    for (auto& row : step.row_of_term) row *= launch.pitch();
    for (auto& row : step.row_of_new) row *= launch.pitch();
  }
  launch.tiles_across = ceil_div(fused.column_count, launch.lanes * kPerWord);
  launch.tiles = fused.outer.count() * launch.tiles_across;
  const auto& [innermost, stride] = fused.columns.axes[0];
  launch.stores_words = fused.columns.rank > 0 && stride[0] == 1 && innermost % kPerWord == 0;

  const auto kernel =
      or_users(fused_steps<Arithmetic>, fused.reducer.user,
               "fused_steps<ReducingTile<ReducerOf<UserScoring, #>>>", Arithmetic::kWritesIndices);
  allow_shared_bytes(kernel, device.shared_bytes);
  int resident = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, kFusedThreads, bytes));
  launch_kernel(kernel, {min<Size>(launch.tiles, device.multiprocessors * max(resident, 1))},
                kFusedThreads, stream, launch, bytes);
}

}  // namespace

void run(const network::FusedSteps& fused, const Device& device, void* stream) {
  const network::ChosenReducer& reducer = fused.reducer;
  const auto launch = [&]<class Arithmetic>() { launch_fused<Arithmetic>(fused, device, stream); };
  const bool with_indices = fused.has_indices();
  if (reducer.is_bounded && fused.column_count % 2 == 0) {
    with_indices ? launch.operator()<BoundedTile<true>>() : launch.operator()<BoundedTile<false>>();
  } else if (reducer.number == kLog) {
    reducer.dtype == Dtype::kFloat32 ? launch.operator()<LogTile<float>>()
                                     : launch.operator()<LogTile<double>>();
  } else {
    network::visit_step_reducer(reducer, with_indices,
                                [&]<class R>(R) { launch.operator()<ReducingTile<R>>(); });
  }
}

}  // namespace tropical::cuda
