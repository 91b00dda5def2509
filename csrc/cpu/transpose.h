// Copies between strided entries and adjacent ones. Only their size matters, not their type.
#pragma once

#include "simd.h"

namespace tropical::cpu {
namespace {

struct Extent {
  Size count;
  Size stride;
};

struct Lanes {
  Size count;
  Size stride;
  const Size* offsets = nullptr;  // Replaces the stride, for batches that have no single one.
};

enum class Direction : unsigned char { kGather, kScatter };

constexpr Size kTileBytes = 16;

template <int Side, int First>
constexpr int interleaved(int lane) {
  return First + lane / 2 + lane % 2 * Side;
}

// Transposes a square of 16 bytes a side, given the address of each of its lines.
template <Size Bytes, class Source, class Target>
TT_INLINE void transpose_tile(const Source& source, const Target& target) {
  constexpr int kSide = kTileBytes / Bytes;
  Vector<Signed<Bytes>, kSide> lines[2][kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) lines[0][i] = load<Signed<Bytes>, kSide>(source(i));
  constexpr int kRounds = __builtin_ctz(kSide);
#pragma GCC unroll 4
  for (int round = 0; round < kRounds; ++round) {
    const auto* const from = lines[round % 2];
    auto* const to = lines[1 - round % 2];
#pragma GCC unroll 8
    for (Size i = 0; i < kSide / 2; ++i) {
      to[2 * i] = shuffle<interleaved<kSide, 0>>(from[i], from[i + kSide / 2]);
      to[2 * i + 1] = shuffle<interleaved<kSide, kSide / 2>>(from[i], from[i + kSide / 2]);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) store(target(i), lines[kRounds % 2][i]);
}

template <Size Bytes, Direction Way>
TT_INLINE void copy_bytes(char* strided, char* adjacent) {
  __builtin_memcpy(Way == Direction::kGather ? adjacent : strided,
                   Way == Direction::kGather ? strided : adjacent, Bytes);
}

// A ragged edge is covered by a last tile that overlaps its neighbour.
template <Size Bytes, Direction Way, class LaneStart>
TT_INLINE void copy_across(LaneStart start, Size lanes, Extent runs, char* buffer, Size pitch) {
  constexpr Size kSide = kTileBytes / Bytes;
  if (runs.stride != 1 || runs.count < kSide || lanes < kSide) {
    for (Size run = 0; run < runs.count; ++run) {
#pragma GCC unroll 4
      for (Size lane = 0; lane < lanes; ++lane) {
        copy_bytes<Bytes, Way>(start(lane) + run * runs.stride * Bytes,
                               buffer + (run * pitch + lane) * Bytes);
      }
    }
    return;
  }
  for (Size next_lane = 0; next_lane < lanes; next_lane += kSide) {
    const Size lane = lesser(next_lane, lanes - kSide);
    for (Size next_run = 0; next_run < runs.count; next_run += kSide) {
      const Size run = lesser(next_run, runs.count - kSide);
      const auto strided = [&](Size i) TT_INLINE_LAMBDA { return start(lane + i) + run * Bytes; };
      const auto adjacent = [&](Size i) TT_INLINE_LAMBDA {
        return buffer + ((run + i) * pitch + lane) * Bytes;
      };
      if constexpr (Way == Direction::kGather) {
        transpose_tile<Bytes>(strided, adjacent);
      } else {
        transpose_tile<Bytes>(adjacent, strided);
      }
    }
  }
}

// Entry (lane, run) of the tensor at `corner` is entry run * pitch + lane of the buffer.
template <Size Bytes, Direction Way>
TT_INLINE void copy_runs(char* corner, Lanes lanes, Extent runs, char* buffer, Size pitch) {
  if (Way == Direction::kGather && lanes.offsets != nullptr) {
    const auto start = [=](Size lane)
                           TT_INLINE_LAMBDA { return corner + lanes.offsets[lane] * Bytes; };
    copy_across<Bytes, Way>(start, lanes.count, runs, buffer, pitch);
  } else if (lanes.stride == 1 && lanes.count * Bytes >= TT_VECTOR_BYTES) {
    const Size bytes = lanes.count * Bytes;
    for (Size run = 0; run < runs.count; ++run) {
      for (Size next = 0; next < bytes; next += TT_VECTOR_BYTES) {
        const Size at = lesser<Size>(next, bytes - TT_VECTOR_BYTES);
        copy_bytes<TT_VECTOR_BYTES, Way>(corner + run * runs.stride * Bytes + at,
                                         buffer + run * pitch * Bytes + at);
      }
    }
  } else {
    const auto start = [=](Size lane)
                           TT_INLINE_LAMBDA { return corner + lane * lanes.stride * Bytes; };
    copy_across<Bytes, Way>(start, lanes.count, runs, buffer, pitch);
  }
}

}  // namespace
}  // namespace tropical::cpu
