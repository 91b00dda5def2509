// Launches the pruned kernels for a run-time semiring. It is compiled for each dtype, as TT_ENTRY.
#include "matmul/cuda/multiply.h"
#include "matmul/cuda/pruned/kernel.cuh"
#include "matmul/cuda/pruned/probe.cuh"
#include "matmul/cuda/pruned/select.cuh"
#include "platform/cuda/launch.cuh"

namespace tropical::cuda {

template <class T>
void launch_probe(const ProbeLaunch& launch, void* stream) {
  const Product& product = launch.pass.product;
  visit_scoring<T>(product.semiring, [&]<class Scoring>(Scoring) {
    if constexpr (pruning::kCanPrune<Scoring>) {
      launch_kernel(find_offsets<Scoring>, {round_up(product.k, pruning::kGroups) / kWarpSize},
                    pruning::kAveragedLines * kWarpSize, stream, launch);
      launch_dependent(probe_outputs<Scoring>, pruning::kProbedOutputs, pruning::kGroups, stream,
                       launch);
    }
  });
}

template <class T>
void launch_pruned(const SelectLaunch& selection, const PrunedLaunch& launch, Size tiles,
                   void* stream) {
  visit_scoring<T>(launch.pass.product.semiring, [&]<class Scoring>(Scoring) {
    if constexpr (pruning::kCanPrune<Scoring>) {
      using Tile = PrunedTile<Scoring>;
      static_assert(sizeof(typename Tile::Shared) <= kPrunedStaticBytes);
      launch_dependent(select_candidates<Scoring>, selection.bundles[0] + selection.bundles[1],
                       kBundleLines<T> * kWarpSize, stream, selection);
      const int bytes = max<int>(sizeof(typename Tile::Exchange),
                                 launch.can_stage ? kPrunedStages * slab_bytes(kDtypeOf<T>) : 0);
      allow_shared_bytes(pruned_product<Scoring>, bytes);
      launch_dependent(pruned_product<Scoring>, tiles, kPrunedThreads, stream, launch, bytes);
    }
  });
}

template void launch_probe<TT_ENTRY>(const ProbeLaunch&, void*);
template void launch_pruned<TT_ENTRY>(const SelectLaunch&, const PrunedLaunch&, Size, void*);

}  // namespace tropical::cuda
