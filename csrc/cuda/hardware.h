// What the kernels and their plans know of a card.
#pragma once

#include "../scalar.h"

namespace tropical::cuda {

constexpr int kWarpSize = 32;
constexpr unsigned kWholeWarp = 0xffffffff;
constexpr int kVectorBytes = 16;
constexpr int kSectorBytes = 32;
constexpr Size kMaxBlocks = 0x7fffffff;
constexpr Size kMaxBlocksInY = 0xffff;

template <class T>
constexpr int kVectorWidth = kVectorBytes / sizeof(T);

// The shared memory that staging.cuh takes for a stretch of global memory.
TT_INLINE constexpr int staged_bytes(int bytes) {
  return (bytes + 2 * kVectorBytes - 1) & -kVectorBytes;
}

struct Card {
  int multiprocessors;
  int major_version;
  int shared_bytes;  // The most that one block can have.

  // How many blocks with so much shared memory a multiprocessor holds. From Ampere on, the driver
  // keeps 1 KiB of it for each, which shared_bytes leaves out.
  TT_INLINE constexpr int blocks_that_fit(int bytes) const {
    const int reserved = major_version >= 8 ? 1024 : 0;
    return (shared_bytes + reserved) / greater(bytes + reserved, 1);
  }
};

}  // namespace tropical::cuda
