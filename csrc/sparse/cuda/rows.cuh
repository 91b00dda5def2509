// Launches reduce_rows for each level, and then for the rows.
#pragma once

#include "platform/cuda/launch.cuh"
#include "sparse/cuda/row_kernel.cuh"
#include "sparse/cuda/sharing_plan.h"
#include "structured/choice.h"

namespace tropical::cuda {

// `name` is that of the reduction in a user's semiring.
template <class Reduction, bool Transposed, bool TakesSeveralLanes>
void launch_rows(const typename Reduction::Arrays& arrays, const sparse::Layout& layout,
                 Size* winning_columns, const std::string& name, std::optional<When> split,
                 const Device& device, const Allocate& allocate, void* stream) {
  using namespace sparse;
  const Size address = reinterpret_cast<Size>(arrays.b) / size_of(arrays.dtype);
  const bool has_vectors =
      (address | layout.width | layout.dense_pitch | layout.dense_stride) % kMostLanesEach == 0;
  const Sharing sharing =
      choose_sharing(layout, size_of(arrays.dtype),
                     TakesSeveralLanes && has_vectors ? kMostLanesEach : 1, split, device);
  auto* kernel = reduce_rows<Reduction, Transposed, 1>;
  if constexpr (TakesSeveralLanes) {
    if (sharing.lanes_each > 1) kernel = reduce_rows<Reduction, Transposed, kMostLanesEach>;
  }
  kernel = or_users(kernel, arrays.user, ("sparse::reduce_rows<" + name + ", #, #>").c_str(),
                    Transposed, sharing.lanes_each);

  const Size states = layout.batches * sharing.first_nodes[sharing.levels] * layout.width;
  RowLaunch<typename Reduction::Arrays> launch{
      arrays, layout, sharing, winning_columns,
      allocate(states * structured::most_state_bytes(arrays.dtype))};
  const Size slices = ceil_div(layout.width, sharing.slice_width());
  for (int level = 0; level <= sharing.levels; ++level) {
    launch.level = level;
    launch.items = sharing.items(level, layout.pattern);
    launch.item_bits = item_bits_for(layout, sharing, level, device);
    const Size slice_blocks = ceil_div(launch.items, kRowThreads >> launch.item_bits);
    launch.slice_blocks = BasicDivisor<int>(slice_blocks);
    launch.slices = BasicDivisor<int>(min(slices, kMaxBlocks));  // The launch refuses more.
    const Size blocks = layout.batches * slices * slice_blocks;
    // Only the items that have nodes inside wait for the level before.
    level == 0 ? launch_kernel(kernel, {blocks}, kRowThreads, stream, launch)
               : launch_dependent(kernel, blocks, kRowThreads, stream, launch);
  }
}

}  // namespace tropical::cuda
