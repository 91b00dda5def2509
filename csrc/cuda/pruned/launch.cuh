// Launches the pruned kernels for a run-time semiring.
#pragma once

#include "../../dispatch.h"
#include "../launch.cuh"
#include "../launchers.h"
#include "kernel.cuh"
#include "probe.cuh"
#include "select.cuh"

namespace tropical::cuda {

template <class T>
void launch_probe(const ProbeLaunch& launch, void* stream) {
  const Product& product = launch.pass.product;
  visit_scoring<T>(product.semiring, [&]<class Scoring>(Scoring) {
    if constexpr (pruning::kCanPrune<Scoring>) {
      launch_kernel(find_offsets<Scoring>, {round_up(product.k, pruning::kGroups) / kWarpSize},
                    pruning::kAveragedLines * kWarpSize, stream, launch);
      launch_early(probe_outputs<Scoring>, pruning::kProbedOutputs, pruning::kGroups, stream,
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
      launch_early(select_candidates<Scoring>, selection.bundles[0] + selection.bundles[1],
                   kBundleLines<T> * kWarpSize, stream, selection);
      const int bytes =
          greater<int>(sizeof(typename Tile::Exchange),
                       launch.can_stage ? kPrunedStages * slab_bytes(kDtypeOf<T>) : 0);
      allow_shared_bytes(pruned_product<Scoring>, bytes);
      launch_early(pruned_product<Scoring>, tiles, kPrunedThreads, stream, launch, bytes);
    }
  });
}

}  // namespace tropical::cuda

#define TT_INSTANTIATE_PRUNED(T)                                                         \
  namespace tropical::cuda {                                                             \
  template void launch_probe<T>(const ProbeLaunch&, void*);                              \
  template void launch_pruned<T>(const SelectLaunch&, const PrunedLaunch&, Size, void*); \
  }
