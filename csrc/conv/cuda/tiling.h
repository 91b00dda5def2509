// How the tiled kernel shares out a convolution.
//
// A run is four outputs of one row. A thread takes several runs of one filter, or one run of
// several filters. A block stages a slab of the input under its runs, and of its filters' weights.
#pragma once

#include "conv/convolution.h"
#include "platform/cuda/device.h"

namespace tropical::conv {

constexpr int kRunLength = 4;
constexpr int kTileThreads = 256;
constexpr int kUsualSharedBytes = 48 << 10;  // A kernel has to ask for more.

struct ThreadTile {
  int filters;
  int runs;
};

// Sums and wide scores take more registers.
TT_INLINE constexpr ThreadTile thread_tile(bool of_filters, bool sums, Size score_bytes) {
  const int count = (of_filters ? 8 : 4) / (sums || score_bytes > 4 ? 2 : 1);
  return of_filters ? ThreadTile{count, 1} : ThreadTile{1, count};
}

using IntDivisor = BasicDivisor<int>;

struct Tiling {
  ThreadTile thread;
  // Whether a run's outputs are neighbours, whose windows overlap in registers. If not they lie a
  // block's runs apart, so that neighbouring threads read neighbouring banks.
  bool slides;
  bool stores_vectors;
  bool is_padded;
  int terms;
  int rows_between_votes;  // Of the window, before a warp asks again if its scores have one sign.

  // A block's outputs. Each group of threads takes all its runs, for some of its filters.
  SmallDivisor runs{1};
  SmallDivisor rows{1};
  int images;
  int filters;
  SmallDivisor group_threads{1};
  int threads;

  // A slab is some planes, each a channel at one depth, or some rows of the window in one plane.
  int slab_planes;
  int slab_rows;
  SmallDivisor slab_terms{1};
  SmallDivisor staged_vectors{1};  // Of a row.
  SmallDivisor staged_rows{1};     // Of an image.
  SmallDivisor staged_images{1};
  IntDivisor depth_taps;
  int weight_pitch;  // From one term's staged weights to the next's.
  int shared_bytes;

  // How many blocks lie along the filters, columns, rows, depth and groups. The images come last.
  IntDivisor blocks_along[5];
  Size blocks;

  TT_INLINE int pitch() const { return staged_vectors.value() * kRunLength; }
  TT_INLINE int plane_entries() const { return images * staged_rows.value() * pitch(); }
};

}  // namespace tropical::conv
