// Two small kernels that sample the data to decide whether pruning pays: see matmul/pruning.h.
#pragma once

#include "matmul/cuda/pruned/lists.h"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

// A warp reads one of the averaged lines of each operand, and a lane one k. This kernel runs first,
// so it also clears what the later ones count and mark.
template <class Scoring>
__global__ void __launch_bounds__(pruning::kAveragedLines* kWarpSize)
    find_offsets(const __grid_constant__ ProbeLaunch launch) {
  using T = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  trigger_dependent_launch();
  const Product& product = launch.pass.product;
  const Leftovers& leftovers = launch.pass.leftovers;
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread < kWarpSize) launch.control->tallies[thread] = 0;
  for (Size tile = thread; tile < product.batches * leftovers.down * leftovers.across;
       tile += gridDim.x * blockDim.x) {
    leftovers.marks[tile] = 0;
  }
  if constexpr (pruning::Bound<Scoring>::kHasOffsets) {
    __shared__ Score scores[2][pruning::kAveragedLines][kWarpSize];
    const Scoring scoring{launch.pass.minimizes};
    const int lane = threadIdx.x % kWarpSize;
    const int number = threadIdx.x / kWarpSize;
    const Size k = blockIdx.x * kWarpSize + lane;
    const auto read = [&](const Operand& operand) {
      const T* const line = pruning::averaged_line<T>(product, operand, number);
      return scoring.to_score(load_read_only(line + operand.offset(0, min(k, product.k - 1))));
    };
    scores[0][number][lane] = read(product.a);
    scores[1][number][lane] = read(product.b);
    __syncthreads();
    if (number > 0) return;
    pruning::Mean<Scoring> means[2] = {};
#pragma unroll 4
    for (int line = 0; line < pruning::kAveragedLines; ++line) {
      means[0].add(scores[0][line][lane]);
      means[1].add(scores[1][line][lane]);
    }
    static_cast<Score*>(launch.offsets)[k] = pruning::Mean<Scoring>::offset(means[0], means[1]);
  }
}

// Sorts each series across the block, from the highest down: a bitonic network.
template <class Score, int Series>
__device__ void sort_in_block(Score (&own)[Series], Score (&shared)[Series][pruning::kGroups]) {
  const auto publish = [&] {
    __syncthreads();
    unrolled<Series>([&](int series) { shared[series][threadIdx.x] = own[series]; });
    __syncthreads();
  };
#pragma unroll 1
  for (int run = 2; run <= pruning::kGroups; run *= 2) {
    const auto keep = [&](int gap, const auto& other) {
      const bool takes_higher = ((threadIdx.x & run) == 0) == ((threadIdx.x & gap) == 0);
      unrolled<Series>([&](int series) {
        const Score rival = other(series);
        if ((rival > own[series]) == takes_higher) own[series] = rival;
      });
    };
#pragma unroll 1
    for (int gap = run / 2; gap >= kWarpSize; gap /= 2) {
      publish();
      keep(gap, [&](int series) { return shared[series][threadIdx.x ^ gap]; });
    }
#pragma unroll 1
    for (int gap = min(run, kWarpSize) / 2; gap > 0; gap /= 2) {
      keep(gap, [&](int series) { return __shfl_xor_sync(kWholeWarp, own[series], gap); });
    }
  }
  publish();
}

// Each lane has the failures at one level: half of the warp without offsets, and half with them.
__device__ __forceinline__ void give_verdict(Control& control, const pruning::Ladder& ladder,
                                             int failures) {
  pruning::Way way{0, __shfl_sync(kWholeWarp, failures, pruning::kLevels - 1, pruning::kLevels)};
  way.level = pruning::level_above(threadIdx.x % pruning::kLevels, failures, way.failures_at_last);
  for (int gap = 1; gap < pruning::kLevels; gap *= 2) {
    way.level = max(way.level, __shfl_xor_sync(kWholeWarp, way.level, gap));
  }
  const pruning::Way offset{__shfl_sync(kWholeWarp, way.level, pruning::kLevels),
                            __shfl_sync(kWholeWarp, way.failures_at_last, pruning::kLevels)};
  if (threadIdx.x > 0) return;
  const pruning::Verdict verdict = pruning::decide(way, offset, ladder);
  control.verdict = verdict;
  control.leftover_share = verdict.prunes ? Leftovers::kNone : Leftovers::kAll;
}

// A block takes one output, and a thread one group of its terms. The last block gives the verdict.
template <class Scoring>
__global__ void __launch_bounds__(pruning::kGroups)
    probe_outputs(const __grid_constant__ ProbeLaunch launch) {
  using Bound = pruning::Bound<Scoring>;
  using Score = typename Scoring::Score;
  constexpr int kWays = Bound::kHasOffsets ? 2 : 1;
  __shared__ Score sorted[2 * kWays][pruning::kGroups];
  __shared__ Score best_of_warp[pruning::kGroups / kWarpSize];
  trigger_dependent_launch();
  const Product& product = launch.pass.product;
  const Scoring scoring{launch.pass.minimizes};
  const pruning::ProbedOutput<Scoring> output(product, scoring, blockIdx.x);

  Score maxima[2 * kWays];
  for (Score& maximum : maxima) maximum = Bound::zero();
  Score best = Bound::zero();
  bool covered = true;
  constexpr int kLoadsInFlight = 4;
#pragma unroll 1
  for (int first = 0; first < product.k; first += kLoadsInFlight * pruning::kGroups) {
    const auto k_at = [&](int i) { return first + i * pruning::kGroups + threadIdx.x; };
    typename Scoring::Entry entries[kLoadsInFlight][2];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const Size k = min<Size>(k_at(i), product.k - 1);
      entries[i][0] = output.a[product.a.offset(0, k)];
      entries[i][1] = output.b[product.b.offset(0, k)];
    }
    wait_for_prerequisite_grids();  // For the offsets, while the first entries are on their way.
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const bool counts = k_at(i) < product.k;
      const Score x = counts ? scoring.to_score(entries[i][0]) : Bound::zero();
      const Score y = counts ? scoring.to_score(entries[i][1]) : Bound::zero();
      const Score offset =
          Bound::kHasOffsets && counts ? static_cast<const Score*>(launch.offsets)[k_at(i)] : 0;
      covered &= Bound::covers(x) & Bound::covers(y);
      best = max(best, scoring.term(x, y));
#pragma unroll
      for (int way = 0; way < kWays; ++way) {
        maxima[2 * way] = max(maxima[2 * way], way == 0 ? x : Bound::ranked(x, -offset));
        maxima[2 * way + 1] = max(maxima[2 * way + 1], way == 0 ? y : Bound::ranked(y, offset));
      }
    }
  }
  best = best_of_lanes<kWarpSize>(Winner<Score>{best, 0}).score;
  if (threadIdx.x % kWarpSize == 0) best_of_warp[threadIdx.x / kWarpSize] = best;
  covered = __syncthreads_and(covered);
  sort_in_block(maxima, sorted);
  if (threadIdx.x >= kWarpSize) return;

  static_assert(2 * pruning::kLevels == kWarpSize);
  Control& control = *launch.control;
  for (const Score rival : best_of_warp) best = max(best, rival);
  const int way = threadIdx.x / pruning::kLevels;
  const int level = threadIdx.x % pruning::kLevels;
  const auto cut = [&](int side) {
    return Bound::cut_at(sorted[2 * (way % kWays) + side][launch.ladder.ranks[level]], way % kWays);
  };
  const bool settled = covered && Bound{scoring}.settles(best, output.addend, cut(0), cut(1));
  // One word counts both the finished probes and their failures, so no fence is needed.
  constexpr int kProbe = 1 << 16;
  constexpr int kAllProbes = pruning::kProbedOutputs * kProbe;
  const int own = kProbe + (settled ? 0 : 1);
  int tally = atomicAdd(&control.tallies[threadIdx.x], own) + own;
  if (__shfl_sync(kWholeWarp, tally, 0) < kAllProbes) return;
  while (tally < kAllProbes) tally = atomicAdd(&control.tallies[threadIdx.x], 0);
  give_verdict(control, launch.ladder, tally - kAllProbes);
}

}  // namespace tropical::cuda
