// Selects the best of a beam's candidates. They differ, so each finds its place by counting those
// that go before it.
#pragma once

#include <utility>

#include "network/beam.h"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

constexpr int kMostBranchesInBlock = 1024;

// A whole step in one launch, with a block for each output and a thread for each candidate.
template <class T>
__global__ void __launch_bounds__(kMostBranchesInBlock)
    branch_in_block(const __grid_constant__ network::BeamStep given) {
  const network::BeamStep& beam = in_shared_memory(given);
  __shared__ network::Candidate candidates[kMostBranchesInBlock];
  __shared__ Size worst_kept;
  __shared__ int rivals;
  const network::Candidate own = network::Branch<T>(beam, blockIdx.x, threadIdx.x).candidate();
  candidates[threadIdx.x] = own;
  if (threadIdx.x == 0) {
    worst_kept = beam.before.hypotheses < beam.after.hypotheses ? highest<Size>() : lowest<Size>();
    rivals = 0;
  }
  __syncthreads();

  // The best branches of a full beam's hypotheses would fill it, so nothing worse need be ranked.
  Size key = lowest<Size>();
  if (threadIdx.x < beam.before.hypotheses) {
    const int terms = static_cast<int>(beam.step.k.size);
    key = highest<Size>();
    for (int k = 0; k < terms; ++k) key = min(key, candidates[threadIdx.x * terms + k].key);
  }
  const unsigned lanes = kWholeWarp >> max<int>((warp_id() + 1) * kWarpSize - blockDim.x, 0);
  for (int gap = 1; gap < kWarpSize; gap *= 2) {
    const Size other = __shfl_down_sync(lanes, key, gap);
    if (threadIdx.x + gap < blockDim.x) key = max(key, other);
  }
  if (lane_id() == 0 && threadIdx.x < beam.before.hypotheses) atomicMax(&worst_kept, key);
  __syncthreads();
  const bool is_rival = own.key <= worst_kept;
  if (is_rival) candidates[atomicAdd(&rivals, 1)] = own;
  __syncthreads();

  // Neighbouring threads take the rivals, so that few warps go through the list.
  if (threadIdx.x >= rivals) return;
  const network::Candidate taken = candidates[threadIdx.x];
  int rank = 0;
#pragma unroll 8
  for (int other = 0; other < rivals; ++other) rank += candidates[other] < taken ? 1 : 0;
  if (rank < beam.after.hypotheses)
    network::Branch<T>(beam, blockIdx.x, taken.number).advance(rank);
}

// More candidates take a merge sort, whose runs are cut off at the number that is kept. This is one
// pass, from the lists' data to their spare memory, with a call for each candidate that is
// left.
struct Merging {
  network::Candidates lists;
  Size kept;
  Size span;    // The candidates that each sorted run was selected from.
  Size fan_in;  // The runs that become one.

  TT_INLINE Size run_pitch() const { return min(span, kept); }
  TT_INLINE Size runs() const { return ceil_div(lists.count, span); }
  TT_INLINE Size length_of(Size run) const { return min(run_pitch(), lists.count - run * span); }
  TT_INLINE Size calls_per_list() const { return runs() * run_pitch(); }

  TT_INLINE void operator()(Size call) const {
    const auto [output, place] = divide(call, calls_per_list());
    const auto [run, in_run] = divide(place, run_pitch());
    if (in_run >= length_of(run)) return;
    const network::Candidate* const list = lists.data + output * lists.pitch;
    const network::Candidate own = list[place];
    const Size group = run / fan_in;
    const Size end = min((group + 1) * fan_in, runs());
    Size rank = 0;
    if (span == 1) {
#pragma unroll 8
      for (Size other = group * fan_in; other < end; ++other) rank += list[other] < own ? 1 : 0;
    }
    for (Size other = group * fan_in; span > 1 && other < end && rank < kept; ++other) {
      rank +=
          other == run ? in_run : count_before(own, list + other * run_pitch(), length_of(other));
    }
    if (rank < kept)
      lists.spare[output * lists.pitch + group * min(span * fan_in, kept) + rank] = own;
  }

  static TT_INLINE Size count_before(const network::Candidate& own, const network::Candidate* run,
                                     Size length) {
    Size low = 0;
    while (low < length) {
      const Size middle = (low + length) / 2;
      if (run[middle] < own) {
        low = middle + 1;
      } else {
        length = middle;
      }
    }
    return low;
  }
};

// visit(body, count, terms per call) launches a kernel.
template <class Visitor>
void select_best(network::Candidates& lists, Size kept, const Visitor& visit) {
  for (Size span = 1; span < lists.count;) {
    const Merging pass{lists, kept, span, span > 1 ? 8 : 32};
    visit(pass, lists.outputs * pass.calls_per_list(), 1);
    std::swap(lists.data, lists.spare);
    span *= pass.fan_in;
  }
}

}  // namespace tropical::cuda
