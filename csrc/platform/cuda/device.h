// What the kernels and their plans know of a GPU, and how its threads form teams.
#pragma once

#include "core/scalar.h"

namespace tropical::cuda {

constexpr int kWarpSize = 32;
constexpr unsigned kWholeWarp = 0xffffffff;
constexpr int kVectorBytes = 16;
constexpr int kSectorBytes = 32;
constexpr int kMostArgumentBytes = 4096;
constexpr Size kMaxBlocks = 0x7fffffff;
constexpr Size kMaxBlocksInY = 0xffff;

template <class T>
constexpr int kVectorWidth = kVectorBytes / sizeof(T);

// The shared memory that stage() in ptx.cuh takes for a stretch of global memory.
TT_INLINE constexpr int staged_bytes(int bytes) {
  return (bytes + 2 * kVectorBytes - 1) & -kVectorBytes;
}

struct Device {
  int multiprocessors;
  int major_version;
  int shared_bytes;  // The most that one block can have.

  // How many blocks with so much shared memory a multiprocessor holds. From Ampere on, the driver
  // keeps 1 KiB of it for each, which shared_bytes leaves out.
  TT_INLINE constexpr int blocks_that_fit(int bytes) const {
    const int reserved = major_version >= 8 ? 1024 : 0;
    return (shared_bytes + reserved) / max(bytes + reserved, 1);
  }
};

Device describe_device(int index);

constexpr int kTeamBlockThreads = 256;

TT_INLINE constexpr int floor_log2(Size x) {
  int bits = 0;
  while (x >> (bits + 1) > 0) ++bits;
  return bits;
}

TT_INLINE constexpr int ceil_log2(Size x) { return x <= 1 ? 0 : floor_log2(x - 1) + 1; }

// A team is the threads that share one item of work, such as the terms of an output.
//
// From its lowest bits up, a thread's number picks one of 2^spread_bits neighbouring items, a
// member of that item's team, and a further group of items.
struct Teams {
  int spread_bits;
  int size_bits;

  TT_INLINE int size() const { return 1 << size_bits; }
  TT_INLINE Size blocks(Size items) const {
    return ceil_div(items, kTeamBlockThreads >> size_bits);
  }

#ifdef __CUDACC__
  __device__ int member() const { return threadIdx.x >> spread_bits & (size() - 1); }
  __device__ Size item() const {
    const unsigned in_block = (threadIdx.x >> (spread_bits + size_bits) << spread_bits) +
                              (threadIdx.x & ((1 << spread_bits) - 1));
    return Size{blockIdx.x} * (kTeamBlockThreads >> size_bits) + in_block;
  }
  // Steps from 1 to size() - 1 reach the threads of the other members. Each member meets them in
  // its own order, which keeps them on different banks of shared memory.
  __device__ int mate(int step) const { return threadIdx.x ^ step << spread_bits; }
#endif
};

// For merging `depth` arrays of partial results, each `items` long.
TT_INLINE Teams teams_for_partials(Size items, Size depth, const Device& device) {
  constexpr Size kPartialsPerMember = 4;
  const Size room = Size{device.multiprocessors} * 4 * kTeamBlockThreads / items;
  const int size_bits =
      floor_log2(min<Size>(min(room, depth / kPartialsPerMember), kTeamBlockThreads));
  return {min(floor_log2(kWarpSize), floor_log2(kTeamBlockThreads) - size_bits), size_bits};
}

}  // namespace tropical::cuda
