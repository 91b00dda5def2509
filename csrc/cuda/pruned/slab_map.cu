// Describes an operand to Hopper's copy engine.
#include <cuda.h>

#include "../launch.cuh"
#include "../passes.h"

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

}  // namespace

SlabMap map_slabs(Dtype dtype, const Operand& across, Size k) {
  static const auto encode = find_encoder();
  const BatchLayout batch = without_broadcast(across).batch;
  const auto count = [](Size size) { return static_cast<cuuint64_t>(size); };
  const int bytes = size_of(dtype);
  const cuuint64_t sizes[] = {count(across.lines), count(k), count(batch.count())};
  const cuuint64_t strides[] = {
      count(across.k_stride * bytes),
      count((batch.rank > 0 ? batch.strides[0] : k * across.k_stride) * bytes)};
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
  return bit_cast<SlabMap>(map);
}

}  // namespace tropical::cuda
