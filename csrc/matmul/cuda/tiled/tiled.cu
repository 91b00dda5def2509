// Packs the operands that a plan names, then runs the tiled kernel.
#include "matmul/cuda/multiply.h"
#include "matmul/cuda/tiled/pack.cuh"
#include "platform/cuda/launch.cuh"

namespace tropical::cuda {

Operand packed(Dtype dtype, int semiring, const Operand& operand, PackLaunch launch, void* stream) {
  // Enough to fill any device. More would be slow to exit if the copy proves unneeded.
  constexpr Size kMostBlocksIfUnsure = 1024;
  launch.source = without_broadcast(operand);
  launch.pitch = static_cast<int>(packed_pitch(dtype, launch.k));
  const Size matrices = distinct_matrices(operand);
  launch.patches = matrices * ceil_div(operand.lines, kPackLines) *
                   ceil_div(launch.k, pack_terms(lanes_in_word(dtype)));
  const Size blocks = min(launch.patches, launch.wanted ? kMostBlocksIfUnsure : kMaxBlocks);
  dispatch(dtype, semiring, [&]<class Scoring>(Scoring) {
    const auto kernel = pack<Words<Scoring>>;
    if (launch.wanted) return launch_dependent(kernel, blocks, kPackThreads, stream, launch);
    launch_kernel(kernel, {blocks}, kPackThreads, stream, launch);
  });
  return {launch.target, operand.lines, launch.pitch, 1,
          operand.batch.packed(operand.lines * launch.pitch)};
}

void run_tiled(const Pass& pass, const TiledPlan& plan, const ScratchLayout& layout, char* scratch,
               void* stream) {
  const Product& product = pass.product;
  auto* const extents = reinterpret_cast<Extent*>(scratch + layout.extents);
  if (needs_extents(product.dtype)) fill_with_zeros(extents, 2 * sizeof(Extent), stream);
  TiledLaunch launch{.pass = pass,
                     .a = {plan.a.access},
                     .b = {plan.b.access},
                     .quick_loops = plan.loop == Loop::kHopper,
                     .vector_search = plan.vector_search,
                     .extents = extents,
                     .tail = {plan.tail}};
  const auto pack_into = [&](const Operand& operand, Size offset, bool is_b) {
    return packed(product.dtype, product.semiring, operand,
                  {.target = scratch + offset,
                   .extent = extents + (is_b ? 1 : 0),
                   .k = static_cast<int>(product.k),
                   .swap_pairs = is_b,
                   .minimizes = pass.minimizes,
                   .wanted = pass.leftovers.share},
                  stream);
  };
  if (plan.a.pack) launch.pass.product.a = pack_into(product.a, layout.packed_a, false);
  if (plan.b.pack) launch.pass.product.b = pack_into(product.b, layout.packed_b, true);
  auto* run = launch_tiled<float, kWidestFringe>;
  visit_type(EntryTypes{}, static_cast<int>(product.dtype), [&]<class T>(T) {
    if (plan.fringe == 0) run = launch_tiled<T, 0>;
  });
  run(launch, plan.tile, stream);
  launch.tail.is_this_launch = true;
  if (plan.tail > 0) run(launch, TileShape::kSmall, stream);
}

}  // namespace tropical::cuda
