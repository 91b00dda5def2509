// The backward kernel of a convolution, and the sums of weights where it has no winners.
#include "conv/cuda/conv.h"
#include "conv/windows.h"
#include "conv/winners.h"
#include "platform/cuda/ptx.cuh"
#include "structured/cuda/boxes.cuh"

namespace tropical::cuda {
namespace {

constexpr int kScatterThreads = 256;
constexpr int kInFlight = 4;

template <class Integer>
struct WindowScatter {
  conv::Winners<Integer> winners;
  BasicDivisor<int> channels;  // Of the output.
  BasicDivisor<int> filters;
  int block_outputs;
  // Many outputs add to each weight, so a block first sums in shared memory, and lanes that have
  // different copies of the sums do not collide. 0 if not even one copy fits.
  int copies;
};

// A block takes some outputs of one channel. S is the type of the amounts.
template <class S, class Integer>
__global__ void __launch_bounds__(kScatterThreads, sizeof(Integer) == 4 ? 6 : 2)
    scatter_through_windows(const __grid_constant__ WindowScatter<Integer> launch) {
  extern __shared__ __align__(8) unsigned char weight_sums[];
  S* const sums = reinterpret_cast<S*>(weight_sums);
  const auto& [winners, channels, filters, block_outputs, copies] = launch;
  const auto& [arrays, convolution, a_strides, b_strides] = winners.scatter();
  const int terms = winners.terms();
  for (int i = threadIdx.x; i < terms * copies; i += kScatterThreads) sums[i] = 0;
  __syncthreads();

  const auto [part, channel] = channels.divide(blockIdx.x);
  const int group = filters.divide(channel).quotient;
  const Integer begin = Integer{part} * block_outputs;
  const int count = min<Size>(convolution.images * convolution.positions() - begin, block_outputs);
#pragma unroll 1
  for (int first = threadIdx.x; first < count; first += kInFlight * kScatterThreads) {
    typename conv::Winners<Integer>::Offset windows[kInFlight];
    int k[kInFlight];
    S to_input[kInFlight];
    S to_weight[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const conv::Point output =
          winners.output(channel, begin + min(first + i * kScatterThreads, count - 1));
      windows[i] = winners.window_of(output, group);
      k[i] = winners.k_of(output);
      if (arrays.a.amounts) to_input[i] = winners.template amount_for_input<S>(output);
      if (arrays.b.amounts) to_weight[i] = winners.template amount_for_weight<S>(output);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kScatterThreads >= count || k[i] == kNoWinner) continue;
      if (arrays.a.amounts)
        winners.add_to_input(windows[i] + winners.within_window(k[i]), to_input[i]);
      if (copies > 0) {
        atomicAdd(sums + k[i] * copies + (threadIdx.x & (copies - 1)), to_weight[i]);
      } else if (arrays.b.amounts) {
        arrays.b.add(Size{channel} * terms + k[i], to_weight[i]);
      }
    }
  }

  __syncthreads();
  for (int k = threadIdx.x; k < (copies > 0 ? terms : 0); k += kScatterThreads) {
    double sum = 0;
    for (int copy = 0; copy < copies; ++copy) sum += sums[k * copies + ((copy + k) & (copies - 1))];
    if (sum != 0) arrays.b.add(Size{channel} * terms + k, sum);
  }
}

template <class S, class Integer>
void launch_scatter(const conv::Scatter& scatter, const Device& device, void* stream) {
  constexpr Size kMostSharedBytes = 48 << 10;
  constexpr Size kBytesOfCopies = 32 << 10;
  constexpr Size kBlocksPerMultiprocessor = 6;
  constexpr Size kMostBlockOutputs = 4096;
  const conv::Convolution& c = scatter.convolution;
  const Size sums_bytes = c.terms() * Size{sizeof(S)};
  const bool sums_in_shared = scatter.arrays.b.amounts != nullptr && sums_bytes <= kMostSharedBytes;
  const int copies =
      sums_in_shared ? 1 << floor_log2(min<Size>(kBytesOfCopies / sums_bytes, kWarpSize)) : 0;

  const Size share = c.outputs() / (device.multiprocessors * kBlocksPerMultiprocessor);
  const Size block_outputs =
      round_up(min(max<Size>(share, 1), kMostBlockOutputs), kInFlight * kScatterThreads);
  const Size channels = c.groups * c.filters;
  // Too many channels make too many blocks, which the launch refuses.
  const auto divisor = [](Size value) { return BasicDivisor<int>(min(value, kMaxBlocks)); };
  launch_kernel(scatter_through_windows<S, Integer>,
                {channels * ceil_div(c.images * c.positions(), block_outputs)}, kScatterThreads,
                stream,
                {conv::Winners<Integer>(scatter), divisor(channels), divisor(c.filters),
                 static_cast<int>(block_outputs), copies},
                static_cast<int>(copies * sums_bytes));
}

}  // namespace

void run(const conv::Scatter& scatter, const Device& device, void* stream) {
  const conv::Convolution& c = scatter.convolution;
  Size farthest = max(c.outputs(), c.last_input().offset(c.input_strides));
  for (const conv::Point& strides :
       {c.output_strides, scatter.a_amount_strides, scatter.b_amount_strides}) {
    farthest = max(farthest, c.last_output().offset(strides));
  }
  if (scatter.arrays.amounts_are_double)
    return launch_scatter<double, Size>(scatter, device, stream);
  (farthest <= highest<int>() ? launch_scatter<float, int>
                              : launch_scatter<float, Size>)(scatter, device, stream);
}

void run(const conv::WeightSums& sums, const Device& device, const Allocate& allocate,
         void* stream) {
  visit_windows(sums, [&]<bool OntoOutputs>(const auto& arrays, const auto& windows) {
    sum_over_boxes<OntoOutputs>(arrays, windows, device, allocate, stream);
  });
}

}  // namespace tropical::cuda
