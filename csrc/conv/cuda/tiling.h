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

struct ThreadTile {
  int filters;
  int runs;
};

// A sum's state takes up to four times the registers of a maximum.
TT_INLINE constexpr ThreadTile thread_tile(bool of_filters, bool sums) {
  const int count = (of_filters ? 8 : 4) / (sums ? 2 : 1);
  return of_filters ? ThreadTile{count, 1} : ThreadTile{1, count};
}

using IntDivisor = BasicDivisor<int>;

struct Tiling {
  ThreadTile thread;
  // Whether a run's outputs are neighbours, whose windows overlap in registers. If not they lie a
  // block's runs apart, so that neighbouring threads read neighbouring banks.
  bool slides;
  bool is_padded;

  // A block's outputs. Each group of threads takes all its runs, for some of its filters.
  IntDivisor runs;
  IntDivisor rows;
  int images;
  IntDivisor filters;
  IntDivisor group_threads;
  int threads;

  // A slab is some planes, each a channel at one depth, or some rows of the window in one plane.
  int slab_planes;
  int slab_rows;
  IntDivisor staged_vectors;  // Of a row.
  IntDivisor staged_rows;     // Of an image.
  IntDivisor staged_images;
  IntDivisor depth_taps;
  int shared_bytes;

  // How many blocks lie along the filters, columns, rows, depth and groups. The images come last.
  IntDivisor blocks_along[5];
  Size blocks;

  TT_INLINE int pitch() const { return staged_vectors.value() * kRunLength; }
  TT_INLINE int plane_entries() const { return images * staged_rows.value() * pitch(); }
};

}  // namespace tropical::conv
