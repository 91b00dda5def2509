// Queues a pruned pass: the probe, the copies, the selection and the sweeps.
#include <cuda.h>

#include "matmul/cuda/multiply.h"
#include "platform/cuda/launch.cuh"

namespace tropical::cuda {
namespace {

// Asking the runtime spares linking to the driver, which a machine that only builds may lack.
auto find_encoder() {
  constexpr unsigned kFirstVersion = 12000;
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, kFirstVersion,
                                         cudaEnableDefault));
  if (function == nullptr) check(cudaErrorInsufficientDriver);
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

// Describes an operand to TMA, the tensor memory accelerator of Hopper. `across` has its lines
// adjacent, in aligned vectors, and its distinct matrices evenly spaced.
TensorMap encode_tensor_map(Dtype dtype, const Operand& across, Size k) {
  static const auto encode = find_encoder();
  const BatchLayout batch = across.batch.distinct();
  const auto count = [](Size size) { return static_cast<cuuint64_t>(size); };
  const int bytes = size_of(dtype);
  const cuuint64_t sizes[] = {count(across.lines), count(k), count(batch.count())};
  const cuuint64_t strides[] = {
      count(across.k_stride * bytes),
      count((batch.rank > 0 ? batch.stride(0) : k * across.k_stride) * bytes)};
  const cuuint32_t box[] = {static_cast<cuuint32_t>(pruned_side(dtype)), kSlabTerms, 1};
  const cuuint32_t steps[] = {1, 1, 1};
  const CUtensorMapDataType type = bytes == 2   ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                   : bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                                                : CU_TENSOR_MAP_DATA_TYPE_UINT64;
  CUtensorMap map;
  const CUresult status =
      encode(&map, type, 3, across.data, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
             CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) check(cudaErrorInvalidValue);
  return bit_cast<TensorMap>(map);
}

// A copy with `length` adjacent entries in each line. Packing for max_min leaves entries unchanged,
// so the packing kernel serves as a plain copy.
Operand copied(Dtype dtype, const Operand& operand, Size length, PackLaunch launch, void* stream) {
  launch.k = static_cast<int>(length);
  Operand copy = packed(dtype, kMaxMin, operand, launch, stream);
  copy.line_stride *= lanes_in_word(dtype);
  copy.batch = operand.batch.packed(operand.lines * copy.line_stride);
  return copy;
}

}  // namespace

Leftovers run_pruned(Pass pass, const Plan& plan, const PrunedLayout& layout, char* scratch,
                     void* stream) {
  const Product& product = pass.product;
  const Dtype dtype = product.dtype;
  auto* const control = reinterpret_cast<Control*>(scratch + layout.control);
  pass.leftovers = {&control->leftover_share,
                    reinterpret_cast<unsigned char*>(scratch + layout.marks),
                    tile_side(plan.tiled.tile), plan.tiled.tiles_along(product.a),
                    plan.tiled.tiles_along(product.b)};
  visit_type(EntryTypes{}, static_cast<int>(dtype), [&]<class T>(T) {
    launch_probe<T>({control, scratch + layout.offsets, plan.pruned.ladder, pass}, stream);
  });

  const Size down = ceil_div(product.a.lines, pruned_side(dtype));
  const Size across = ceil_div(product.b.lines, pruned_side(dtype));
  PrunedLaunch launch{.control = control,
                      .pitch = layout.pitch,
                      .can_stage = plan.pruned.can_stage,
                      .order = {down, across},
                      .pass = pass};
  SelectLaunch selection{.control = control,
                         .offsets = scratch + layout.offsets,
                         .pitch = layout.pitch,
                         .k = static_cast<int>(product.k),
                         .minimizes = pass.minimizes};
  const auto copy_into = [&](Size offset, const Operand& operand, Size length, const int* wanted) {
    return copied(dtype, operand, length,
                  {.target = scratch + offset,
                   .extent = reinterpret_cast<Extent*>(scratch + layout.extents),
                   .wanted = wanted},
                  stream);
  };
  const int* const prunes = &control->verdict.prunes;
  for (int side = 0; side < 2; ++side) {
    const PrunedLayout::Side& parts = layout.sides[side];
    Operand& operand = side == 0 ? launch.pass.product.a : launch.pass.product.b;
    const Size lines = operand.lines;
    launch.across[side] = operand;
    if (parts.copies_across) {
      const int* const wanted = side == 0 ? &control->sweeps_columns : prunes;
      launch.across[side] =
          transposed(copy_into(parts.across, transposed(operand, product.k), lines, wanted), lines);
    }
    if (launch.can_stage)
      launch.maps[side] = encode_tensor_map(dtype, launch.across[side], product.k);
    if (parts.copies_along_k) operand = copy_into(parts.along_k, operand, product.k, prunes);
    selection.lists[side] = launch.lists[side] = {
        scratch + parts.candidates, reinterpret_cast<Bundle*>(scratch + parts.bundles),
        scratch + parts.cuts, bundles_in_matrix(dtype, operand)};
    selection.operands[side] = without_broadcast(operand);
    selection.in_vectors[side] = lies_in_vectors(operand, dtype);
    selection.bundles[side] = distinct_matrices(operand) * bundles_in_matrix(dtype, operand);
  }
  visit_type(EntryTypes{}, static_cast<int>(dtype), [&]<class T>(T) {
    launch_pruned<T>(selection, launch, product.batches * down * across, stream);
  });
  return pass.leftovers;
}

}  // namespace tropical::cuda
