// Writes the lists of candidates. A block owns a bundle of lines. Each warp first finds one line's
// threshold among the maxima of its groups. Then the warps take turns at the slabs of all lines, in
// the order of the list.
#pragma once

#include "matmul/cuda/pruned/lists.h"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

constexpr int kGroupsInLane = pruning::kGroups / kWarpSize;

__device__ __forceinline__ int sum_of_lanes(int count) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(kWholeWarp, count);
#else
  for (int gap = 1; gap < kWarpSize; gap *= 2) count += __shfl_xor_sync(kWholeWarp, count, gap);
  return count;
#endif
}

__device__ __forceinline__ unsigned sum_up_to_lane(unsigned count) {
#pragma unroll
  for (int gap = 1; gap < kWarpSize; gap *= 2) {
    const unsigned earlier = __shfl_up_sync(kWholeWarp, count, gap);
    if (threadIdx.x % kWarpSize >= gap) count += earlier;
  }
  return count;
}

// The highest score that more than `rank` of a warp's maxima reach. A bound below it is found a bit
// at a time, until no lower maximum reaches that.
template <class Score>
__device__ Score score_at_rank(const Score (&maxima)[kGroupsInLane], int rank) {
  using Key = Unsigned<sizeof(Score)>;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  // Keys order as their scores do. Those beyond either infinity are NaN, which nothing reaches.
  const auto score_of = [](Key key) {
    return bit_cast<Score>(kIsFloat<Score> && key < kSign ? ~key : key ^ kSign);
  };
  Key found = 0;
#pragma unroll 1
  for (Key bit = kSign; bit > 0; bit /= 2) {
    const Score trial = score_of(found | bit);
    int reached = 0;
#pragma unroll
    for (const Score maximum : maxima) reached += maximum >= trial ? 1 : 0;
    reached = sum_of_lanes(reached);
    if (reached > rank) found |= bit;
    if (reached == rank + 1) break;
  }
  if (found == 0) return lowest<Score>();
  Score least = highest<Score>();
#pragma unroll
  for (const Score maximum : maxima)
    least = maximum >= score_of(found) ? min(least, maximum) : least;
#pragma unroll
  for (int gap = 1; gap < kWarpSize; gap *= 2) {
    least = min(least, __shfl_xor_sync(kWholeWarp, least, gap));
  }
  return least;
}

template <class Scoring>
class Selection {
  using T = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  using Bound = pruning::Bound<Scoring>;
  static constexpr int kLines = kBundleLines<T>;
  static constexpr int kRun = kSlabTerms / kWarpSize;  // A lane's share of a slab of one line.

  template <class Entry>
  using Run = Vector<Entry, kRun>;

 public:
  // A line's candidates are its entries above the threshold, before k reaches `end`.
  struct Rule {
    Score threshold;
    int end;
  };
  struct Shared {
    Rule rules[kLines];
    int counts[2][kLines];  // Of each warp's slab. Rounds take turns, which spares a barrier.
  };

  __device__ Selection(const SelectLaunch& launch, pruning::Way way, int side, unsigned number)
      : launch_(launch),
        lists_(launch.lists[side]),
        number_(number),
        in_vectors_(launch.in_vectors[side]),
        sign_(Bound::kHasOffsets && way == pruning::Way::kHighestWithOffsets ? 2 * side - 1 : 0) {
    const Operand& operand = launch.operands[side];
    const auto bundles = static_cast<unsigned>(lists_.bundles_in_matrix);
    const Size first_line = Size{number % bundles} * kLines;
    first_ = operand.matrix<const T>(number / bundles) + operand.offset(first_line, 0);
    line_stride_ = operand.line_stride;
    last_line_ = static_cast<int>(min<Size>(operand.lines - first_line, kLines)) - 1;
  }

  // Fails if the list has no room, as when a line's high entries crowd into few groups.
  __device__ bool write(int rank, int maxima, Shared& shared) const {
    const Score threshold = find_threshold(rank);
    const Rule rule = maxima > 0 && threshold != Bound::no_cut()
                          ? find_first_maxima(threshold, maxima)
                          : Rule{threshold, rank > 0 ? launch_.k : 0};
    if (lane_id() == 0) {
      shared.rules[warp_id()] = rule;
      static_cast<pruning::Cut<Score>*>(lists_.cuts)[Size{number_} * kLines + warp_id()] = {
          Bound::cut_at(threshold, sign_ != 0), Bound::cut_at(rule.threshold, sign_ != 0)};
    }
    __syncthreads();
    return write_list(shared);
  }

 private:
  // Reads one run from each of several places, of which none starts after `last_k`. Entries past
  // the end of a line read as the semiring's zero.
  template <int Count, class Place>
  __device__ void read(Run<Score> (&scores)[Count], int last_k, const Place& place) const {
    const Scoring scoring{launch_.minimizes};
    Run<T> runs[Count];
    if (in_vectors_ && last_k + kRun <= launch_.k) {
#pragma unroll
      for (int i = 0; i < Count; ++i) runs[i] = *reinterpret_cast<const Run<T>*>(at(place(i)));
    } else {
#pragma unroll
      for (int i = 0; i < Count * kRun; ++i) {
        const Entry entry = place(i / kRun);
        runs[i / kRun].entries[i % kRun] =
            entry.k + i % kRun < launch_.k ? at(entry)[i % kRun] : scoring.zero();
      }
    }
#pragma unroll
    for (int i = 0; i < Count * kRun; ++i) {
      scores[i / kRun].entries[i % kRun] = scoring.to_score(runs[i / kRun].entries[i % kRun]);
    }
  }

  struct Entry {
    int line;
    int k;
  };
  __device__ const T* at(Entry entry) const {
    return first_ + min(entry.line, last_line_) * line_stride_ + entry.k;
  }

  // The offsets are padded to whole groups.
  __device__ Run<Score> offsets_at(int k) const {
    if (sign_ == 0) return {};
    return *reinterpret_cast<const Run<Score>*>(static_cast<const Score*>(launch_.offsets) + k);
  }
  __device__ Score ranked(Score score, Score offset) const {
    if (Bound::kIntegerSums && sign_ == 0) return score;
    return Bound::ranked(score, offset * Score(sign_));
  }

  __device__ Score find_threshold(int rank) const {
    constexpr int kRuns = kGroupsInLane / kRun;
    Score maxima[kGroupsInLane];
    for (Score& maximum : maxima) maximum = Bound::zero();
    bool covered = true;
#pragma unroll 1
    for (int k = lane_id() * kRun; k < launch_.k; k += pruning::kGroups) {
      Run<Score> scores[kRuns];
      read(scores, k + (kRuns - 1) * kSlabTerms,
           [&](int i) { return Entry{warp_id(), k + i * kSlabTerms}; });
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const Run<Score> offsets = offsets_at(k + run * kSlabTerms);
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          covered &= Bound::covers(scores[run].entries[i]);
          Score& maximum = maxima[run * kRun + i];
          maximum = larger_number(maximum, ranked(scores[run].entries[i], offsets.entries[i]));
        }
      }
    }
    return __all_sync(kWholeWarp, covered) ? score_at_rank(maxima, rank) : Bound::no_cut();
  }

  // The rule that lists at least `count` of the line's maxima, or all of them.
  __device__ Rule find_first_maxima(Score maximum, int count) const {
    Score below = Bound::zero();
    int end = 0;
#pragma unroll 1
    while (count > 0 && end < launch_.k) {
      const int k = end + lane_id() * kRun;
      Run<Score> scores[1];
      read(scores, k, [&](int /*run*/) { return Entry{warp_id(), k}; });
      int own = 0;
#pragma unroll
      for (const Score score : scores[0].entries) {
        own += score == maximum ? 1 : 0;
        below = score == maximum ? below : max(below, score);
      }
      const int earlier = static_cast<int>(sum_up_to_lane(own)) - own;
      end += kRun * __popc(__ballot_sync(kWholeWarp, earlier < count));
      count -= sum_of_lanes(own);
    }
    return {best_of_lanes<kWarpSize>(Winner<Score>{below, 0}).score, min(end, launch_.k)};
  }

  __device__ bool write_list(Shared& shared) const {
    auto* const list =
        static_cast<Candidate<Score>*>(lists_.candidates) + Size{number_} * launch_.pitch;
    const Bound bound{{launch_.minimizes}};
    const int capacity = launch_.pitch - kListPadding;
    Bundle bundle{};
    int end = 0;
    for (const Rule& rule : shared.rules) end = max(end, rule.end);
#pragma unroll 1
    for (int round = 0; round * kLines * kSlabTerms < end; ++round) {
      const int slab = round * kLines + warp_id();
      const int k = slab * kSlabTerms + lane_id() * kRun;
      Run<Score> scores[kLines];
      read(scores, k, [&](int line) { return Entry{line, k}; });
      const Run<Score> offsets = offsets_at(k);
      const auto is_chosen = [&](int line, int i) {
        const Rule rule = shared.rules[line];
        const Score threshold = k < rule.end ? rule.threshold : Bound::no_cut();
        return ranked(scores[line].entries[i], offsets.entries[i]) > threshold;
      };
      // One scan serves all lines, with a byte for each.
      unsigned own = 0;
      unsigned chosen = 0;
#pragma unroll
      for (int i = 0; i < kLines * kRun; ++i) {
        if (is_chosen(i / kRun, i % kRun)) own += 1U << i / kRun * 8, chosen |= 1U << i;
      }
      const unsigned through = sum_up_to_lane(own);
      const unsigned totals = __shfl_sync(kWholeWarp, through, kWarpSize - 1);
      if (lane_id() == 0) shared.counts[round % 2][warp_id()] = __dp4a(totals, 0x01010101U, 0U);
      __syncthreads();
      int start = 0;
#pragma unroll
      for (int other = 0; other < kLines; ++other) {
        const int count = shared.counts[round % 2][other];
        if (other == warp_id()) start = bundle.candidates;
        if (bundle.candidates == 0) bundle.first_slab = round * kLines + other;
        if (count > 0) bundle.end_slab = round * kLines + other + 1;
        bundle.candidates += count;
      }
      if (bundle.candidates > capacity) return false;
#pragma unroll
      for (int line = 0; line < kLines; start += totals >> 8 * line++ & 0xff) {
        auto* place = list + start + ((through - own) >> 8 * line & 0xff);
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          if (chosen >> (line * kRun + i) & 1)
            *place++ = {bound.listed(scores[line].entries[i]), code_of<T>(slab, line, k + i)};
        }
      }
    }
    if (threadIdx.x > 0) return true;
    list[bundle.candidates] = {0, Candidate<Score>::kEndOfList};
    lists_.bundles[number_] = bundle;
    return true;
  }

  const SelectLaunch& launch_;
  const Lists& lists_;
  unsigned number_;
  bool in_vectors_;
  int sign_;  // Of the offsets.
  const T* first_;
  Size line_stride_;
  int last_line_;
};

template <class Scoring>
__global__ void __launch_bounds__(kBundleLines<typename Scoring::Entry>* kWarpSize, 8)
    select_candidates(const __grid_constant__ SelectLaunch launch) {
  __shared__ typename Selection<Scoring>::Shared shared;
  trigger_dependent_launch();
  wait_for_prerequisite_grids();
  const pruning::Verdict& verdict = launch.control->verdict;
  if (!verdict.prunes) return;
  const int side = blockIdx.x < launch.bundles[0] ? 0 : 1;
  const Selection<Scoring> selection(launch, verdict.way, side,
                                     blockIdx.x - side * launch.bundles[0]);
  const bool lists_maxima = verdict.way == pruning::Way::kFirstMaxima && side == 0;
  const int maxima = lists_maxima ? verdict.candidates : 0;
  // At rank 0 there is no candidate, and the first maxima always have room.
  for (int rank = verdict.rank; !selection.write(rank, maxima, shared); rank /= 2) __syncthreads();
}

}  // namespace tropical::cuda
