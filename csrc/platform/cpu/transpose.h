// Copies between strided entries and adjacent ones. Only their size matters, not their type.
#pragma once

#include "platform/cpu/simd.h"

namespace tropical::cpu {
namespace {

struct Extent {
  Size count;
  Size stride;
};

// The entries that end up side by side in a buffer, as a vector's lanes.
struct Lanes {
  Size count;
  Size stride;
  const Size* offsets = nullptr;  // Replaces the stride, for batches that have no single one.
};

enum class Direction : unsigned char { kGather, kScatter };

// Transposes work on squares of 16 bytes a side. From AVX2 on, a tile is two, along the lanes.
template <Size Bytes>
constexpr int kSide = 16 / Bytes;
template <Size Bytes>
constexpr int kTileLanes = TT_VECTOR_BYTES > 16 && Bytes >= 4 ? 2 * kSide<Bytes> : kSide<Bytes>;

// The shuffle of x86's unpack instructions, which interleave within each 16 bytes.
template <Size Bytes, int First>
constexpr int interleaved(int lane) {
  const int within = lane % kSide<Bytes>;
  return lane - within + First + within / 2 + lane % 2 * kTileLanes<Bytes>;
}

// Line i of each square of a tile.
template <class Line, class Strided>
TT_INLINE Line load_squares(const Strided& strided, Size i) {
  const auto first = load<Size, 2>(strided(i));
#ifdef __AVX2__
  if constexpr (sizeof(Line) == 32) {
    return Line(_mm256_set_m128i(load<Size, 2>(strided(i + kSide<sizeof Line{}[0]>)), first));
  } else
#endif
    return Line(first);
}

template <class Line, class Strided>
TT_INLINE void store_squares(const Strided& strided, Size i, Line line) {
#ifdef __AVX2__
  if constexpr (sizeof(Line) == 32) {
    store(strided(i), _mm256_castsi256_si128(__m256i(line)));
    store(strided(i + kSide<sizeof line[0]>), _mm256_extracti128_si256(__m256i(line), 1));
  } else
#endif
    store(strided(i), line);
}

// `strided` gives the address of each lane's entries, and `adjacent` that of each run's.
template <Size Bytes, Direction Way, class Strided, class Adjacent>
TT_INLINE void transpose_tile(const Strided& strided, const Adjacent& adjacent) {
  constexpr int kLines = kSide<Bytes>;
  using Line = Vector<Signed<Bytes>, kTileLanes<Bytes>>;
  Line lines[2][kLines];
#pragma GCC unroll 16
  for (int i = 0; i < kLines; ++i) {
    if constexpr (Way == Direction::kScatter) {
      lines[0][i] = load<Signed<Bytes>, kTileLanes<Bytes>>(adjacent(i));
    } else {
      lines[0][i] = load_squares<Line>(strided, i);
    }
  }
  constexpr int kRounds = __builtin_ctz(kLines);
#pragma GCC unroll 4
  for (int round = 0; round < kRounds; ++round) {
    const Line* const from = lines[round % 2];
    Line* const to = lines[1 - round % 2];
#pragma GCC unroll 8
    for (Size i = 0; i < kLines / 2; ++i) {
      to[2 * i] = shuffle<interleaved<Bytes, 0>>(from[i], from[i + kLines / 2]);
      to[2 * i + 1] = shuffle<interleaved<Bytes, kLines / 2>>(from[i], from[i + kLines / 2]);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kLines; ++i) {
    if constexpr (Way == Direction::kGather) {
      store(adjacent(i), lines[kRounds % 2][i]);
    } else {
      store_squares(strided, i, lines[kRounds % 2][i]);
    }
  }
}

template <Size Bytes, Direction Way>
TT_INLINE void copy_bytes(char* strided, char* adjacent) {
  __builtin_memcpy(Way == Direction::kGather ? adjacent : strided,
                   Way == Direction::kGather ? strided : adjacent, Bytes);
}

// A ragged edge is covered by a last tile that overlaps its neighbour.
template <Size Bytes, Direction Way, class LaneStart>
TT_INLINE void copy_across(LaneStart start, Size lanes, Extent runs, char* buffer, Size pitch) {
  constexpr Size kRuns = kSide<Bytes>;
  constexpr Size kWidth = kTileLanes<Bytes>;
  if (runs.stride != 1 || runs.count < kRuns || lanes < kWidth) {
    for (Size run = 0; run < runs.count; ++run) {
#pragma GCC unroll 4
      for (Size lane = 0; lane < lanes; ++lane) {
        copy_bytes<Bytes, Way>(start(lane) + run * runs.stride * Bytes,
                               buffer + (run * pitch + lane) * Bytes);
      }
    }
    return;
  }
  for (Size next_lane = 0; next_lane < lanes; next_lane += kWidth) {
    const Size lane = min(next_lane, lanes - kWidth);
    for (Size next_run = 0; next_run < runs.count; next_run += kRuns) {
      const Size run = min(next_run, runs.count - kRuns);
      const auto strided = [&](Size i) TT_INLINE_LAMBDA { return start(lane + i) + run * Bytes; };
      const auto adjacent = [&](Size i) TT_INLINE_LAMBDA {
        return buffer + ((run + i) * pitch + lane) * Bytes;
      };
      transpose_tile<Bytes, Way>(strided, adjacent);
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
        const Size at = min<Size>(next, bytes - TT_VECTOR_BYTES);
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
