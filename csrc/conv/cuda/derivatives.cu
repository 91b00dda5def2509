// The backward kernel of a convolution, and the sums of weights where it has no winners.
#include <cstdlib>
#include "conv/cuda/conv.h"
#include "conv/windows.h"
#include "conv/winners.h"
#include "matmul/product.h"
#include "platform/cuda/ptx.cuh"
#include "structured/cuda/boxes.cuh"

namespace tropical::cuda {
namespace {

constexpr int kScatterThreads = 256;
constexpr int kInFlight = 4;

struct WindowScatter {
  conv::Winners winners;
  Divisor channels;  // Of the output.
  Size block_outputs;
  // Many outputs add to each weight, so a block first sums in shared memory, and lanes that have
  // different copies of the sums do not collide. 0 if not even one copy fits.
  int copies;
};

// A block takes some outputs of one channel. S is the type of the amounts.
template <class S>
__global__ void __launch_bounds__(kScatterThreads)
    scatter_through_windows(const __grid_constant__ WindowScatter launch) {
  extern __shared__ __align__(8) unsigned char weight_sums[];
  S* const sums = reinterpret_cast<S*>(weight_sums);
  const auto& [winners, channels, block_outputs, copies] = launch;
  const auto& [arrays, convolution, a_strides, b_strides] = winners.scatter();
  const int terms = winners.terms();
  for (int i = threadIdx.x; i < terms * copies; i += kScatterThreads) sums[i] = 0;
  __syncthreads();

  const auto [part, channel] = channels.divide(blockIdx.x);
  const Size group = channel / convolution.filters;
  const Size end = min((part + 1) * block_outputs, convolution.images * convolution.positions());
#pragma unroll 1
  for (Size first = part * block_outputs + threadIdx.x; first < end;
       first += kInFlight * kScatterThreads) {
    conv::Point outputs[kInFlight];
    int k[kInFlight];
    S to_input[kInFlight];
    S to_weight[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      outputs[i] = winners.output(channel, min(first + i * kScatterThreads, end - 1));
      k[i] = winners.k_of(outputs[i]);
      if (arrays.a.amounts) to_input[i] = winners.amount_for_input<S>(outputs[i]);
      if (arrays.b.amounts) to_weight[i] = winners.amount_for_weight<S>(outputs[i]);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kScatterThreads >= end || k[i] == kNoWinner) continue;
      if (arrays.a.amounts) winners.add_to_input(outputs[i], group, k[i], to_input[i]);
      if (copies > 0) {
        atomicAdd(sums + k[i] * copies + (threadIdx.x & (copies - 1)), to_weight[i]);
      } else if (arrays.b.amounts) {
        arrays.b.add(channel * terms + k[i], to_weight[i]);
      }
    }
  }

  __syncthreads();
  for (int k = threadIdx.x; k < (copies > 0 ? terms : 0); k += kScatterThreads) {
    double sum = 0;
    for (int copy = 0; copy < copies; ++copy) sum += sums[k * copies + ((copy + k) & (copies - 1))];
    if (sum != 0) arrays.b.add(channel * terms + k, sum);
  }
}

}  // namespace

void run(const conv::Scatter& scatter, const Device& device, void* stream) {
  constexpr Size kSharedBytes = 48 << 10;
  const Size kSharedBytesOfCopies =
      (std::getenv("TT_COPIES") ? std::atoi(std::getenv("TT_COPIES")) : 16) << 10;  // TUNE
  const Size kBlocksPerMultiprocessor =
      std::getenv("TT_BLOCKS") ? std::atoi(std::getenv("TT_BLOCKS")) : 16;  // TUNE
  const conv::Convolution& c = scatter.convolution;
  const Size sums_bytes = c.terms() * (scatter.arrays.amounts_are_double ? 8 : 4);
  const bool sums_in_shared = scatter.arrays.b.amounts != nullptr && sums_bytes <= kSharedBytes;
  const int copies =
      sums_in_shared ? 1 << floor_log2(min<Size>(kSharedBytesOfCopies / sums_bytes, kWarpSize)) : 0;

  constexpr Size kStep = kInFlight * kScatterThreads;
  const Size share = c.outputs() / (device.multiprocessors * kBlocksPerMultiprocessor);
  const Size block_outputs = round_up(min(max<Size>(share, 1), kLongestRunningSum), kStep);
  const Size channels = c.groups * c.filters;
  launch_kernel(scatter.arrays.amounts_are_double ? scatter_through_windows<double>
                                                  : scatter_through_windows<float>,
                {channels * ceil_div(c.images * c.positions(), block_outputs)}, kScatterThreads,
                stream, {conv::Winners(scatter), Divisor(channels), block_outputs, copies},
                static_cast<int>(copies * sums_bytes));
}

void run(const conv::WeightSums& sums, const Device& device, const Allocate& allocate,
         void* stream) {
  visit_windows(sums, [&]<bool OntoOutputs>(const auto& arrays, const auto& windows) {
    sum_over_boxes<OntoOutputs>(arrays, windows, device, allocate, stream);
  });
}

}  // namespace tropical::cuda
