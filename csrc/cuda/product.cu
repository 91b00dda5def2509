// Carries out a plan: packs the operands that it names, then runs the tiled kernel.
#include "../dispatch.h"
#include "kernels.h"
#include "launch.cuh"
#include "pack.cuh"

namespace tropical::cuda {
namespace {

// Packs `operand` into `target`, and describes the copy.
template <class T>
Operand packed(const Product& product, const Operand& operand, bool swap_pairs, T* target,
               void* stream) {
  const Size pitch = packed_pitch(product);
  Operand copy{target, operand.lines, pitch, 1, {}};
  PackLaunch launch{.source = operand, .target = target, .k = product.k, .swap_pairs = swap_pairs};
  launch.source.batch = {};
  Size matrices = 1;
  for (int dim = 0; dim < operand.batch.rank; ++dim) {
    const Size size = operand.batch.sizes[dim];
    const bool broadcast = operand.batch.strides[dim] == 0;
    copy.batch.append(size, broadcast ? 0 : matrices * operand.lines * pitch);
    if (broadcast) continue;
    launch.source.batch.append(size, operand.batch.strides[dim]);
    matrices *= size;
  }
  launch.patches = matrices * ceil_div(operand.lines, kPatch) * ceil_div(product.k, kPatch);
  launch_kernel(pack<T>, launch.patches, kPackThreads, stream, launch);
  return copy;
}

}  // namespace

Card describe_card(int device) {
  Card card{};
  check(cudaDeviceGetAttribute(&card.multiprocessors, cudaDevAttrMultiProcessorCount, device));
  check(cudaDeviceGetAttribute(&card.major_version, cudaDevAttrComputeCapabilityMajor, device));
  check(
      cudaDeviceGetAttribute(&card.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  return card;
}

void multiply(const Product& product, const Plan& plan, void* scratch, void* stream) {
  TiledLaunch launch{.product = product,
                     .a_access = plan.a.access,
                     .b_access = plan.b.access,
                     .integer_loops = plan.loop == Loop::kHopper,
                     .vector_search = plan.vector_search};
  visit_dtype(product.dtype, [&](auto scalar) {
    using T = decltype(scalar);
    T* unused = static_cast<T*>(scratch);
    if (plan.a.pack) {
      launch.product.a = packed(product, product.a, false, unused, stream);
      unused += packed_entries(product, product.a);
    }
    if (plan.b.pack) launch.product.b = packed(product, product.b, true, unused, stream);
    const auto run = product.indices.data ? launch_tiled<T, true> : launch_tiled<T, false>;
    run(launch, plan.tile, stream);
  });
}

}  // namespace tropical::cuda
