// Packs the operands that a plan names, then runs the tiled kernel.
#include "../../dispatch.h"
#include "../launch.cuh"
#include "../launchers.h"
#include "../passes.h"
#include "pack.cuh"

namespace tropical::cuda {
namespace {

// Packs `operand` into `launch.target`, and describes the copy in words.
Operand packed(const Pass& pass, const Operand& operand, PackLaunch launch, void* stream) {
  const Product& product = pass.product;
  launch.source = operand;
  launch.source.batch = {};
  launch.k = static_cast<int>(product.k);
  launch.pitch = static_cast<int>(packed_pitch(product.dtype, product.k));
  launch.minimizes = pass.minimizes;
  Operand copy{launch.target, operand.lines, launch.pitch, 1, {}};
  Size matrices = 1;
  for (int dim = 0; dim < operand.batch.rank; ++dim) {
    const Size size = operand.batch.sizes[dim];
    const bool broadcast = operand.batch.strides[dim] == 0;
    copy.batch.append(size, broadcast ? 0 : matrices * operand.lines * launch.pitch);
    if (broadcast) continue;
    launch.source.batch.append(size, operand.batch.strides[dim]);
    matrices *= size;
  }
  launch.patches = matrices * ceil_div(operand.lines, kPackLines) *
                   ceil_div(product.k, pack_terms(lanes_in_word(product.dtype)));
  dispatch(product, [&]<class Scoring>(Scoring) {
    launch_kernel(pack<Words<Scoring>>, {lesser(launch.patches, kMaxBlocks)}, kPackThreads, stream,
                  launch);
  });
  return copy;
}

}  // namespace

void run_tiled(const Pass& pass, const TiledPlan& plan, const ScratchLayout& layout, char* scratch,
               void* stream) {
  const Product& product = pass.product;
  auto* const extents = reinterpret_cast<Extent*>(scratch + layout.extents);
  if (needs_extents(product.dtype)) fill_with_zeros(extents, 2 * sizeof(Extent), stream);
  TiledLaunch launch{.pass = pass,
                     .a_access = plan.a.access,
                     .b_access = plan.b.access,
                     .quick_loops = plan.loop == Loop::kHopper,
                     .vector_search = plan.vector_search,
                     .extents = extents};
  if (plan.a.pack) {
    launch.pass.product.a =
        packed(pass, product.a, {.target = scratch + layout.packed_a, .extent = extents}, stream);
  }
  if (plan.b.pack) {
    launch.pass.product.b = packed(
        pass, product.b,
        {.target = scratch + layout.packed_b, .extent = extents + 1, .swap_pairs = true}, stream);
  }
  if (plan.rim > 0) return launch_rimmed(launch, plan.tile, stream);
  visit_type(EntryTypes{}, static_cast<int>(product.dtype), [&]<class T>(T) {
    const auto run = product.indices.data ? launch_tiled<T, true> : launch_tiled<T, false>;
    run(launch, plan.tile, stream);
  });
}

}  // namespace tropical::cuda
