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
  if (thread < pruning::kLevels) launch.control->tallies[thread] = 0;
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

// The whole warp must call this. Each of its halves has a lane for each level.
__device__ __forceinline__ void give_verdict(Control& control, const pruning::Ladder& ladder,
                                             unsigned tally) {
  pruning::Trial trials[pruning::kWays];
  unrolled<pruning::kWays>([&](int number) {
    const auto way = static_cast<pruning::Way>(number);
    const int failures = tally >> 8 * number & 0xff;
    const int at_last = __shfl_sync(kWholeWarp, failures, pruning::kLevels - 1);
    int level = pruning::level_above(way, threadIdx.x % pruning::kLevels, failures, at_last);
    for (int gap = 1; gap < pruning::kLevels; gap *= 2) {
      level = max(level, __shfl_xor_sync(kWholeWarp, level, gap));
    }
    trials[number] = {way, level, at_last};
  });
  if (threadIdx.x > 0) return;
  const pruning::Verdict verdict = pruning::decide(trials, ladder);
  control.verdict = verdict;
  control.sweeps_columns = verdict.prunes && verdict.way != pruning::Way::kFirstMaxima;
  control.leftover_share = verdict.prunes ? Leftovers::kNone : Leftovers::kAll;
}

// How many of its maxima a row must list to reach `best`, which is the term of both lines' maxima.
// It is more than any list holds if a lower entry could reach it too. The whole block must call it.
template <class Scoring, class Score>
__device__ int maxima_needed(const Product& product, Scoring scoring,
                             const pruning::ProbedOutput<Scoring>& output, Score best, Score of_a,
                             Score of_b) {
  __shared__ int winner;
  if (threadIdx.x == 0) winner = highest<int>();
  __syncthreads();
  int needed = 0;
#pragma unroll 1
  for (int k = threadIdx.x;; k += pruning::kGroups) {
    const Size place = min<Size>(k, product.k - 1);
    const Score x = scoring.to_score(output.a[product.a.offset(0, place)]);
    const Score y = scoring.to_score(output.b[product.b.offset(0, place)]);
    const bool reaches = scoring.term(x, y) >= best || k >= product.k;
    if (reaches) atomicMin(&winner, k);
    if (__syncthreads_or(x < of_a && scoring.term(x, of_b) >= best)) return highest<int>();
    needed += __syncthreads_count(x == of_a && k <= winner);
    if (__syncthreads_or(reaches)) return needed;
  }
}

// A block takes one output, and a thread one group of its terms. The last block gives the verdict.
template <class Scoring>
__global__ void __launch_bounds__(pruning::kGroups)
    probe_outputs(const __grid_constant__ ProbeLaunch launch) {
  using Bound = pruning::Bound<Scoring>;
  using Score = typename Scoring::Score;
  constexpr int kRankings = Bound::kHasOffsets ? 2 : 1;  // Without offsets, and with them.
  __shared__ Score sorted[2 * kRankings][pruning::kGroups];
  __shared__ Score best_of_warp[pruning::kGroups / kWarpSize];
  trigger_dependent_launch();
  const Product& product = launch.pass.product;
  const Scoring scoring{launch.pass.minimizes};
  const pruning::ProbedOutput<Scoring> output(product, scoring, blockIdx.x);

  Score maxima[2 * kRankings];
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
      for (int pair = 0; pair < 2 * kRankings; pair += 2) {
        maxima[pair] = max(maxima[pair], pair == 0 ? x : Bound::ranked(x, -offset));
        maxima[pair + 1] = max(maxima[pair + 1], pair == 0 ? y : Bound::ranked(y, offset));
      }
    }
  }
  best = best_of_lanes<kWarpSize>(Winner<Score>{best, 0}).score;
  if (threadIdx.x % kWarpSize == 0) best_of_warp[threadIdx.x / kWarpSize] = best;
  covered = __syncthreads_and(covered);
  sort_in_block(maxima, sorted);
  for (const Score rival : best_of_warp) best = max(best, rival);
  const Score of_a = sorted[0][0];
  const Score of_b = sorted[1][0];
  const int needed = covered && best >= scoring.term(of_a, of_b)
                         ? maxima_needed(product, scoring, output, best, of_a, of_b)
                         : highest<int>();
  if (threadIdx.x >= kWarpSize) return;

  const int level = threadIdx.x % pruning::kLevels;
  const auto fails = [&](Score found, pruning::Cut<Score> a, Score b_cut) {
    return covered && Bound{scoring}.settles(found, output.addend, a, b_cut) ? 0U : 1U;
  };
  const auto fails_at_rank = [&](int ranking) {
    const auto cut = [&](int side) {
      return Bound::cut_at(sorted[2 * ranking + side][launch.ladder.ranks[level]], ranking > 0);
    };
    return fails(best, {cut(0), cut(0)}, cut(1));
  };
  const Score listed = needed <= launch.ladder.candidates[level] ? best : Bound::zero();
  // One word counts both the finished probes and their failures, so no fence is needed.
  constexpr unsigned kProbe = 1 << 8 * pruning::kWays;
  constexpr unsigned kAllProbes = pruning::kProbedOutputs * kProbe;
  const unsigned own = kProbe | fails_at_rank(0) | fails_at_rank(kRankings - 1) << 8 |
                       fails(listed, {of_a, Bound::zero()}, of_b) << 16;
  unsigned* const counter = &launch.control->tallies[level];
  unsigned tally = threadIdx.x < pruning::kLevels ? atomicAdd(counter, own) + own : 0;
  if (__shfl_sync(kWholeWarp, tally, 0) < kAllProbes) return;
  while (tally < kAllProbes) tally = atomicAdd(counter, 0);
  give_verdict(*launch.control, launch.ladder, tally);
}

}  // namespace tropical::cuda
