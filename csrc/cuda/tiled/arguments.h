// What the host tells the tiled kernel and its packing about a launch.
#pragma once

#include "../pass.h"
#include "order.h"
#include "panels.h"

namespace tropical::cuda {

// The patch that one block packs.
constexpr int kPackLines = 64;
TT_INLINE constexpr int pack_terms(int lanes) { return lanes > 2 ? 256 : 64 * lanes; }

// The range of a packed operand's scores: see extent.cuh.
struct Extent {
  unsigned long long least;
  unsigned long long most;
  unsigned long long special;
};

struct PackLaunch {
  Operand source;  // Without its broadcast dimensions.
  void* target;
  Extent* extent;  // Starts as zeros.
  int k;
  int pitch;  // In words.
  Size patches;
  bool swap_pairs;
  bool minimizes;
  const int* wanted;  // If this points to 0, nothing is packed.
};

TT_INLINE constexpr bool needs_extents(Dtype dtype) {
  return dtype == Dtype::kFloat64 || (!is_float(dtype) && dtype != Dtype::kBool);
}

// A few tiles more than the multiprocessors can share evenly would keep most of them waiting for a
// whole tile's time. So a second launch takes those in quarters, as small tiles, beside the first.
// That one starts in the ordinary way, so the inputs of both are ready.
struct Tail {
  unsigned tiles;  // The last ones in the order. May be 0.
  unsigned first_tile;
  bool is_this_launch;
  int shared_percent;  // Kernels share a multiprocessor only if they divide its cache alike.
};

struct TiledLaunch {
  Pass pass;
  Panels a;
  Panels b;
  bool quick_loops;
  bool vector_search;     // Both operands can be read in vectors, at 32-bit offsets inside a tile.
  const Extent* extents;  // Of a, then of b.
  int one = 1;
  TileOrder order;
  Size first_batch;  // A product may have more tiles than a grid has blocks.
  Tail tail;
};

}  // namespace tropical::cuda
