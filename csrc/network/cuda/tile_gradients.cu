// The kernels for tile_gradients.h. A block takes one split for one state of the kept labels.
#include <algorithm>

#include "network/cuda/steps.h"
#include "network/cuda/tile_arithmetic.cuh"
#include "platform/cuda/launch.cuh"

namespace tropical::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / kWarpSize;

struct GradientLaunch {
  network::TileGradients job;
  int kept;
  int units_across;  // The columns.
  int units_of_block;
  Size units;
  Size splits;
  double* partials;  // Of shape (splits, *the small input).
};

// Lane i gets the sum over the warp of amounts[i * K / 32], in about K shuffles.
template <int K, class S>
__device__ __forceinline__ S sum_each(S (&amounts)[K]) {
  int gap = kWarpSize / 2;
#pragma unroll
  for (int half = K / 2; half > 0; half /= 2, gap /= 2) {
    const bool takes_upper = (lane_id() & gap) != 0;
#pragma unroll
    for (int k = 0; k < K / 2; ++k) {
      if (k >= half) continue;
      const S sent = takes_upper ? amounts[k] : amounts[k + half];
      amounts[k] =
          (takes_upper ? amounts[k + half] : amounts[k]) + __shfl_xor_sync(kWholeWarp, sent, gap);
    }
  }
  for (; gap > 0; gap /= 2) amounts[0] += __shfl_xor_sync(kWholeWarp, amounts[0], gap);
  return amounts[0];
}

// Replaces each x by its term's share of the amount.
template <class S>
__device__ __noinline__ void share_term_by_term(S* x, const S* y, int terms, S amount) {
  const network::FewTerms<S> output = term_by_term(x, y, terms);
  const S share = output.share_of(amount);
  for (int k = 0; k < terms; ++k) {
    x[k] = share == 0 ? 0 : network::relative_weight(x[k], y[k], output.most) * share;
  }
}

template <class S, int K>
__global__ void __launch_bounds__(kThreads)
    tile_gradients(const __grid_constant__ GradientLaunch launch) {
  constexpr int kPitch = K + kVectorWidth<S>;
  extern __shared__ __align__(kVectorBytes) double sums[];  // (warps, new_rows, K)
  const network::TileGradients& job = launch.job;
  const int terms = job.terms;
  const auto [split, kept] = divide(blockIdx.x, launch.kept);
  S* const staged = reinterpret_cast<S*>(sums + kWarps * job.new_rows * K);
  const S* const lines = static_cast<const S*>(job.small) + Size{kept} * job.block_entries();
  for (int i = threadIdx.x; i < kWarps * job.new_rows * K; i += kThreads) sums[i] = 0;
  if (const int n = threadIdx.x; n < job.new_rows) {
    stage_factors<false>(lines + n * terms, terms, staged + n * kPitch);
  }
  __syncthreads();

  const auto origin = job.kept.locate(kept);
  const Size end = min((split + Size{1}) * launch.units_of_block, launch.units);
  for (Size unit = Size{split} * launch.units_of_block + warp_id(); unit < end; unit += kWarps) {
    const auto [other, across] = divide(unit, launch.units_across);
    const int wanted = static_cast<int>(across) * kWarpSize + lane_id();
    const int column = min(wanted, job.column_count - 1);
    const auto at = job.others.locate(static_cast<unsigned>(other), origin);
    const S* const given = static_cast<const S*>(job.given) + at[1] + job.columns.locate(column)[0];
    S entries[K];
    unrolled<K>([&](int k) {
      entries[k] =
          static_cast<const S*>(job.large)[at[0] + column + min(k, terms - 1) * job.term_stride];
    });
    const FactoredEntries<S, K, false> x(entries);
    S totals[K] = {};
    S next = given[0];
#pragma unroll 1
    for (int n = 0; n < job.new_rows; ++n) {
      const S amount = wanted == column ? next : 0;
      next = given[job.offset_of_new[min(n + 1, job.new_rows - 1)]];
      const S sum = x.times(staged + n * kPitch);
      S shares[K] = {};
      if (amount != 0 && sum >= network::Factoring<S>::kLeastSum) {
        const S scale = 1 / sum;
        unrolled<K>(
            [&](int k) { shares[k] = x.factors[k] * scale * staged[n * kPitch + k] * amount; });
      } else if (amount != 0) {
        auto own = x.copy();
        share_term_by_term(own.entries, lines + n * terms, terms, amount);
        unrolled<K>([&](int k) { shares[k] = own.entries[k]; });
      }
      unrolled<K>([&](int k) { totals[k] += shares[k]; });
      const S total = sum_each(shares);
      if (lane_id() % (kWarpSize / K) == 0) {
        sums[(warp_id() * job.new_rows + n) * K + lane_id() / (kWarpSize / K)] += total;
      }
    }
    unrolled<K>([&](int k) {
      if (k < terms && wanted == column)
        static_cast<S*>(job.of_large)[at[0] + column + k * job.term_stride] = totals[k];
    });
  }

  __syncthreads();
  for (int i = threadIdx.x; i < job.block_entries(); i += kThreads) {
    double total = 0;
    unrolled<kWarps>(
        [&](int warp) { total += sums[(warp * job.new_rows + i / terms) * K + i % terms]; });
    launch.partials[Size{blockIdx.x} * job.block_entries() + i] = total;
  }
}

// A warp for each entry of the small input.
template <class S>
__global__ void __launch_bounds__(kThreads)
    add_splits(const __grid_constant__ GradientLaunch launch) {
  const Size entries = Size{launch.kept} * launch.job.block_entries();
  const Size entry = Size{blockIdx.x} * kWarps + warp_id();
  if (entry >= entries) return;
  double total[1] = {};
#pragma unroll 4
  for (Size split = lane_id(); split < launch.splits; split += kWarpSize) {
    total[0] += launch.partials[split * entries + entry];
  }
  const double sum = sum_each(total);
  if (lane_id() == 0) static_cast<S*>(launch.job.of_small)[entry] = static_cast<S>(sum);
}

template <class S>
void launch_gradients(const GradientLaunch& launch, void* stream) {
  const int terms = network::FusedSteps::padded(launch.job.terms);
  const auto kernel = terms == 2   ? tile_gradients<S, 2>
                      : terms == 4 ? tile_gradients<S, 4>
                      : terms == 8 ? tile_gradients<S, 8>
                                   : tile_gradients<S, 16>;
  const Size bytes_of_line = kWarps * terms * sizeof(double) + (terms + kVectorWidth<S>)*sizeof(S);
  launch_kernel(kernel, {launch.splits * launch.kept}, kThreads, stream, launch,
                launch.job.new_rows * bytes_of_line);
  launch_kernel(add_splits<S>, {ceil_div(Size{launch.kept} * launch.job.block_entries(), kWarps)},
                kThreads, stream, launch);
}

}  // namespace

void run(const network::TileGradients& job, const Allocate& allocate, void* stream) {
  // It does not depend on the device, so that all devices add in one order.
  constexpr Size kEnoughWarps = 1 << 13;
  GradientLaunch launch{job, static_cast<int>(job.kept.count()),
                        static_cast<int>(ceil_div(job.column_count, kWarpSize))};
  launch.units = job.others.count() * launch.units_across;
  launch.units_of_block = kWarps * std::clamp<Size>(launch.units * launch.kept / kEnoughWarps, 1,
                                                    job.kMostUnitsOfThread);
  launch.splits = ceil_div(launch.units, launch.units_of_block);
  launch.partials = static_cast<double*>(
      allocate(launch.splits * launch.kept * job.block_entries() * sizeof(double)));
  job.dtype == Dtype::kFloat32 ? launch_gradients<float>(launch, stream)
                               : launch_gradients<double>(launch, stream);
}

}  // namespace tropical::cuda
