// The candidates of an operand in global memory, and what the host tells the pruned kernels.
#pragma once

#include "matmul/cuda/pass.h"
#include "matmul/cuda/tiled/tile.h"
#include "matmul/pruning.h"
#include "platform/cuda/device.h"

namespace tropical::cuda {

constexpr int kPrunedThreads = kWarpSize * kWarpSize;
constexpr int kSlabTerms = 128;
constexpr int kPrunedStages = 3;
constexpr int kLongestPrunedPass = 1 << 16;
constexpr int kPrunedStaticBytes = 24 << 10;  // Of shared memory, beside the slabs.

// A warp owns a bundle of this many lines, and each of its lanes as many of the other operand.
TT_INLINE constexpr int bundle_lines(Dtype dtype) { return size_of(dtype) > 4 ? 2 : 4; }
TT_INLINE constexpr int pruned_side(Dtype dtype) { return bundle_lines(dtype) * kWarpSize; }
TT_INLINE constexpr int slab_bytes(Dtype dtype) {
  return kSlabTerms * pruned_side(dtype) * size_of(dtype);
}

template <class T>
constexpr int kBundleLines = bundle_lines(kDtypeOf<T>);

// A bundle has one list, sorted by slab, then by line, then by k. Codes rise in that order.
template <class Score>
struct alignas(2 * sizeof(Score)) Candidate {
  static constexpr int kEndOfList = 0x7ffffffe;

  Score score;
  int code;
};

template <class T>
TT_INLINE int code_of(int slab, int line, int k) {
  return (slab * kBundleLines<T> + line) * kLongestPrunedPass + k;
}
TT_INLINE int k_of(int code) { return code & (kLongestPrunedPass - 1); }

struct Bundle {
  int candidates;
  int first_slab;
  int end_slab;
};

struct Lists {
  void* candidates;  // Each bundle has `pitch` places.
  Bundle* bundles;
  void* cuts;  // Of whole bundles: lines past the edge repeat the last one.
  int bundles_in_matrix;
};

// Room for the end marker of a list, and for a warp's reading ahead past it.
constexpr int kListPadding = 2 * kWarpSize + 1;

struct Control {
  unsigned
      tallies[pruning::kLevels];  // Of the probes: a byte for each way, and one that counts them.
  pruning::Verdict verdict;
  int sweeps_columns;
  int leftover_share;
};

struct ProbeLaunch {
  Control* control;
  void* offsets;
  pruning::Ladder ladder;
  Pass pass;
};

struct SelectLaunch {
  const Control* control;
  const void* offsets;
  int pitch;
  int k;
  bool minimizes;
  bool in_vectors[2];
  Lists lists[2];
  Size bundles[2];
  Operand operands[2];  // With k adjacent, and without their broadcast dimensions.
};

// An opaque CUtensorMap, which describes an operand to TMA. NVRTC lacks the driver's header.
struct alignas(64) TensorMap {
  unsigned long long words[16];
};

struct PrunedLaunch {
  TensorMap maps[2];  // Of `across`, if the device can stage slabs.
  const Control* control;
  int pitch;
  int zero;  // Unknown to the compiler, which must keep an array that it indexes in memory.
  bool can_stage;
  TileOrder order;
  Lists lists[2];
  Pass pass;          // Its operands have k adjacent.
  Operand across[2];  // The same operands with their lines adjacent, in aligned vectors.
};

}  // namespace tropical::cuda
