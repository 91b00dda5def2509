// Copies an operand into lines of words that the tiled kernel can read as vectors: contiguous,
// padded to a whole vector by repeating the last entry and, for `b`, with each pair of words
// swapped.
//
// A block moves one patch through shared memory, so that reads and writes both coalesce whichever
// way the operand lies.
#pragma once

#include "matmul/cuda/tiled/words.cuh"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

constexpr int kPackThreads = 256;

template <class Words>
__global__ void __launch_bounds__(kPackThreads) pack(const __grid_constant__ PackLaunch launch) {
  using Entry = typename Words::Entry;
  using Lane = typename Words::Lane;
  using Word = typename Words::Word;
  constexpr int kTerms = pack_terms(Words::kLanes);
  constexpr int kLoadsInFlight = 16;
  // One word of padding puts a column of the patch in different banks.
  __shared__ alignas(Word) Lane patch[kPackLines][kTerms + sizeof(Word) / sizeof(Lane)];

  if (launch.wanted != nullptr) {
    trigger_dependent_launch();
    wait_for_prerequisite_grids();
    if (*launch.wanted == 0) return;
  }
  const Operand& source = launch.source;
  const typename Words::Scoring scoring{!Words::kInPlace && launch.minimizes};
  const Size down = ceil_div(source.lines, kPackLines);
  const Size across = ceil_div(launch.k, kTerms);
  const bool along_k = source.k_stride <= source.line_stride;
  ExtentFinder<Words> finder;

  for (Size number = blockIdx.x; number < launch.patches; number += gridDim.x) {
    const Size band = number / across;
    const Size batch = band / down;
    const int first_k = (number - band * across) * kTerms;
    const Size first_line = (band - batch * down) * kPackLines;
    const int last_k = min(launch.k - first_k, kTerms) - 1;
    const int last_line = static_cast<int>(min<Size>(source.lines - first_line, kPackLines)) - 1;

    // A thread keeps to one place in the direction in which entries are adjacent, and strides along
    // the other.
    const int near = along_k ? threadIdx.x % kTerms : threadIdx.x % kPackLines;
    const int far_step = along_k ? kPackThreads / kTerms : kPackThreads / kPackLines;
    const int last_far = along_k ? last_line : last_k;
    const Size far_stride = along_k ? source.line_stride : source.k_stride;
    const Entry* first =
        source.matrix<const Entry>(batch) + source.offset(first_line, first_k) +
        (along_k ? source.offset(0, min(near, last_k)) : source.offset(min(near, last_line), 0));
    int far = along_k ? threadIdx.x / kTerms : threadIdx.x / kPackLines;
    Lane* slot = along_k ? &patch[far][near] : &patch[near][far];
    const int slot_step = along_k ? far_step * (patch[1] - patch[0]) : far_step;
#pragma unroll 1
    for (int done = 0; done < kPackLines * kTerms; done += kLoadsInFlight * kPackThreads) {
      Entry entries[kLoadsInFlight];
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i, far += far_step) {
        entries[i] = load_read_only(first + min(far, last_far) * far_stride);
      }
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i, slot += slot_step) {
        const auto score = scoring.to_score(entries[i]);
        if constexpr (kNeedsExtents<Words>) finder.see(score);
        *slot = Words::to_lane(score);
      }
    }
    __syncthreads();

    constexpr int kWords = kTerms / Words::kLanes;
    const int word = threadIdx.x % kWords;
    const int column = first_k / Words::kLanes + word;
    Word* const target = static_cast<Word*>(launch.target) +
                         (batch * source.lines + first_line) * launch.pitch + column;
#pragma unroll 4
    for (int line = threadIdx.x / kWords; line <= last_line && column < launch.pitch;
         line += kPackThreads / kWords) {
      target[Size{line} * launch.pitch] =
          Words::join(&patch[line][(word ^ launch.swap_pairs) * Words::kLanes]);
    }
    __syncthreads();
  }
  if constexpr (kNeedsExtents<Words>) finder.report(*launch.extent);
}

}  // namespace tropical::cuda
