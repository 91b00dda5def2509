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
  const Sharing sharing =
      choose_sharing(layout, size_of(arrays.dtype), TakesSeveralLanes, split, device);
  auto* kernel = reduce_rows<Reduction, Transposed, 1>;
  if constexpr (TakesSeveralLanes) {
    if (sharing.lanes_each > 1) kernel = reduce_rows<Reduction, Transposed, kMostLanesEach>;
  }
  kernel = or_users(kernel, arrays.user, ("sparse::reduce_rows<" + name + ", #, #>").c_str(),
                    Transposed, sharing.lanes_each);

  const Size entries = layout.pattern.entries;
  const Size states = layout.batches * sharing.nodes_below(sharing.levels, entries) * layout.width;
  RowLaunch<typename Reduction::Arrays> launch{
      arrays, layout, sharing, winning_columns,
      allocate(states * structured::most_state_bytes(arrays.dtype))};
  const Size slices = ceil_div(layout.width, sharing.slice_width());
  for (; launch.level <= sharing.levels; ++launch.level) {
    launch.items = launch.level < sharing.levels ? entries >> sharing.entry_bits(launch.level)
                                                 : layout.pattern.rows;
    const Size slice_blocks = ceil_div(launch.items << sharing.team_bits(), kRowThreads);
    // Too many blocks are refused at the launch.
    launch.slice_blocks = BasicDivisor<int>(min(slice_blocks, kMaxBlocks));
    launch.slices = BasicDivisor<int>(min(slices, kMaxBlocks));
    launch_kernel(kernel, {layout.batches * slices * slice_blocks}, kRowThreads, stream, launch);
  }
}

}  // namespace tropical::cuda
